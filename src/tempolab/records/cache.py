"""A directory of entries, each named by a digest of everything that it depends on."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from tempolab.records.files import write_text


def compute_digest(*parts: object) -> str:
    """Returns 32 hexadecimal digits of the SHA-256 of `parts`, which must be JSON-serializable."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Cache:
    """An on-disk cache in `directory`, or by default in the user's cache directory."""

    def __init__(self, directory: str | Path | None = None) -> None:
        self.directory = Path(directory) if directory else user_cache_path("tempolab")

    def get_entry_path(self, kind: str, suffix: str, *key: object) -> Path:
        """Returns the path, which may not exist, of the entry for `key` in the subdirectory `kind`."""
        return self.directory / kind / f"{compute_digest(*key)}{suffix}"

    def compute_content_digest(self, path: Path) -> str:
        """Returns the SHA-256 of the file `path`, which is cached until the file's metadata changes."""
        status = path.stat()
        key = (str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        entry_path = self.get_entry_path("digests", ".txt", key)
        with suppress(OSError, ValueError):
            cached_digest = entry_path.read_text()
            if len(bytes.fromhex(cached_digest)) == hashlib.sha256().digest_size:
                return cached_digest
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        write_text(entry_path, digest)
        return digest

    def evict_entries(self, kind: str, max_bytes: float) -> None:
        """Deletes the least recently used entries of `kind` until the rest total at most `max_bytes`."""
        with suppress(FileNotFoundError):  # Another job may be evicting concurrently.
            entries = [(path.stat(), path) for path in (self.directory / kind).iterdir()]
            total_bytes = 0
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                total_bytes += status.st_size
                if total_bytes > max_bytes and path.suffix != ".partial":
                    path.unlink()
