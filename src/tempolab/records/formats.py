"""The format number of each stored file type, and the migration of older files on reading."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tempolab.errors import UserError, require
from tempolab.records.files import write_json
from tempolab.records.migrations import (
    Migration,
    StoredRecord,
    checkpoint,
    failure,
    fitted_model,
    job,
    result,
)


@dataclass(frozen=True)
class FileFormat:
    """One file type. `migrations[n - 1]` converts a record from format n to format n + 1."""

    migrations: Sequence[Migration]

    @property
    def number(self) -> int:
        """The format that this version writes."""
        return len(self.migrations) + 1

    def migrate_record(self, record: object, path: Path) -> StoredRecord:
        """Returns `record`, which was read from `path`, in the current format."""
        if not isinstance(record, dict) or type(record.get("format")) is not int or record["format"] < 1:
            raise UserError(f"{path} was not written by tempolab.")
        stored_number = record["format"]
        require(
            stored_number <= self.number,
            f"{path} has format {stored_number}, which is newer than this tempolab. Upgrade it.",
        )
        migrated: StoredRecord = record
        try:
            for migration in self.migrations[stored_number - 1 :]:
                migrated = migration(migrated)
        except KeyError as error:
            raise UserError(f"{path} is damaged, or is another type of file: it lacks {error}.") from error
        return migrated | {"format": self.number}

    def add_format_number(self, content: Mapping[str, Any]) -> StoredRecord:
        """Returns `content` with the current format number as its first entry."""
        return {"format": self.number} | {key: value for key, value in content.items() if key != "format"}

    def read_json(self, path: Path) -> StoredRecord:
        """Reads a JSON file of this type, and returns it in the current format."""
        try:
            record = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot read {path}: {error}") from error
        return self.migrate_record(record, path)

    def write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        """Writes `content` atomically, with the current format number."""
        write_json(path, self.add_format_number(content))


CHECKPOINT_FORMAT = FileFormat(checkpoint.MIGRATIONS)
RESULT_FORMAT = FileFormat(result.MIGRATIONS)
FAILURE_FORMAT = FileFormat(failure.MIGRATIONS)
FITTED_MODEL_FORMAT = FileFormat(fitted_model.MIGRATIONS)
JOB_FORMAT = FileFormat(job.MIGRATIONS)
