"""What identifies a file."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class FileRecord:
    sha256: str
    bytes: int
    role: str = field(default="", compare=False)  # In its set; docs/reference.md lists them.

    @classmethod
    def of(cls, path: Path, role: str = "") -> "FileRecord":
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
            return cls(digest.hexdigest(), file.tell(), role)


def sha256_of(path: Path) -> str | None:
    """None if there is no such file."""
    return FileRecord.of(path).sha256 if path.is_file() else None


def origin_of(path: Path) -> str:
    """Names a source file without its folder, which would differ from machine to machine."""
    return f"{path.name}, SHA-256 {FileRecord.of(path).sha256}"
