"""A record of the files, columns and labels that the table reader used."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class TableAccount:
    """Provenance of a set of trials.

    Attributes:
        files_read: The number of data rows in each file that was read.
        files_skipped: The reason for each file that holds no trials.
        columns: The column, or other source, of each role.
        merged_labels: By role, each label that had several spellings, with all of them.
    """

    files_read: dict[str, int] = field(default_factory=dict)
    files_skipped: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    merged_labels: dict[str, dict[str, list[str]]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
