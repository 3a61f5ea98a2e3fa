"""One module per stored file type. Appending a step to its `MIGRATIONS` raises that type's format number."""

from collections.abc import Callable
from typing import Any

StoredRecord = dict[str, Any]
Migration = Callable[[StoredRecord], StoredRecord]
