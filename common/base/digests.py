"""What identifies a file."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileRecord:
    sha256: str
    bytes: int

    @classmethod
    def of(cls, path: Path) -> "FileRecord":
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)


def origin_of(path: Path) -> str:
    """Names a source file without its folder, which would differ from machine to machine."""
    return f"{path.name}, SHA-256 {FileRecord.of(path).sha256}"
