"""Downloads a checkpoint from a plain web server, once."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import urlsplit

import httpx2
from safetensors import SafetensorError, safe_open

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.limits import MAX_CHECKPOINT_BYTES

_CHUNK = 2**22
_PATIENCE_SECONDS = 60


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def downloaded(url: str) -> Path:
    """The file in the user's cache, where it gets its name only once it is whole."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "enginesmith")
    folder = cache / "downloads" / hashlib.sha256(url.encode()).hexdigest()[:16]
    target = folder / (PurePosixPath(urlsplit(url).path).name or "checkpoint.pt")
    if target.is_file():
        return target
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            with (part := Path(scratch, target.name)).open("wb") as file:
                _fetch(url, file, shutil.disk_usage(folder).free)
            if not _is_checkpoint(part):
                raise ValueError("what came is not a whole checkpoint; is it a login page?")
            return part.rename(target)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot download {url}: {cause}. Nothing was cached. Try "
            "again, or download it another way and give its path."
        ) from error
    except OSError as error:
        raise StageError(
            f"Cannot write the download to {folder}: {error.strerror}. Make room there, or set "
            "XDG_CACHE_HOME."
        ) from error


def _fetch(url: str, file: IO[bytes], free: int) -> None:
    with httpx2.stream("GET", url, follow_redirects=True, timeout=_PATIENCE_SECONDS) as response:
        size = int(response.raise_for_status().headers.get("Content-Length", 0))
        if free < size <= MAX_CHECKPOINT_BYTES:
            raise OSError(0, f"it needs {size / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f}")
        chunks = response.iter_bytes(_CHUNK)
        with progress.task(f"Downloading {url}", -(-size // _CHUNK) or None) as advance:
            while max(size, file.tell()) <= MAX_CHECKPOINT_BYTES:
                if not file.write(next(chunks, b"")):
                    return
                advance()
    raise ValueError(f"it is over the limit of {MAX_CHECKPOINT_BYTES / 1e9:.0f} GB")


def _is_checkpoint(path: Path) -> bool:
    if path.suffix.lower() != ".safetensors":
        return zipfile.is_zipfile(path)
    try:
        with safe_open(path, "numpy"):
            return True
    except SafetensorError:
        return False
