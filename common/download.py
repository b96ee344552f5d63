"""Downloads a checkpoint from a plain web server, once."""

import hashlib
import http.client
import os
import shutil
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path, PurePosixPath

from enginesmith.common import progress
from enginesmith.common.errors import InputError, StageError
from enginesmith.common.limits import MAX_CHECKPOINT_BYTES
from enginesmith.common.staging import staged

_CHUNK = 2**22
_PATIENCE_SECONDS = 60


class _BrokenError(Exception):
    pass


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def downloaded(url: str) -> Path:
    """The file in the user's cache, where it gets its name only once it is whole."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "enginesmith")
    folder = cache / "downloads" / hashlib.sha256(url.encode()).hexdigest()[:16]
    name = PurePosixPath(urllib.parse.urlsplit(url).path).name or "checkpoint.pt"
    if not (folder / name).is_file():
        with staged(folder) as staging:
            try:
                _fetch(url, staging.folder / name)
            except _BrokenError as error:
                raise InputError(
                    f"Cannot download {url}: {error}. Nothing was cached. Try again, or download "
                    "it another way and give its path."
                ) from error
            except OSError as error:
                raise StageError(
                    f"Cannot write the download to {folder}: {error.strerror}. Make room there, "
                    "or set XDG_CACHE_HOME."
                ) from error
            staging.publish([name])
    return folder / name


def _fetch(url: str, target: Path) -> None:
    try:
        response = urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _BrokenError(error) from error
    size = response.length or 0
    steps, free = -(-size // _CHUNK) or None, shutil.disk_usage(target.parent).free
    with response, target.open("wb") as file, progress.task(f"Downloading {url}", steps) as advance:
        if free < size <= MAX_CHECKPOINT_BYTES:
            raise OSError(0, f"it needs {size / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f}")
        while max(size, file.tell()) <= MAX_CHECKPOINT_BYTES and (chunk := _read(response)):
            file.write(chunk)
            advance()
        received = file.tell()
    if max(size, received) > MAX_CHECKPOINT_BYTES:
        raise _BrokenError(f"it is over the limit of {MAX_CHECKPOINT_BYTES / 1e9:.0f} GB")
    if received < size:
        raise _BrokenError(f"the connection broke after {received:,} of {size:,} bytes")
    if not _is_checkpoint(target):
        raise _BrokenError("what came is not a whole checkpoint; is there a proxy's login page?")


def _read(response: http.client.HTTPResponse) -> bytes:
    try:
        return response.read(_CHUNK)
    except (OSError, http.client.HTTPException) as error:
        raise _BrokenError(f"the connection broke ({type(error).__name__})") from error


def _is_checkpoint(path: Path) -> bool:
    if path.suffix.lower() != ".safetensors":
        return zipfile.is_zipfile(path)
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy"):
            return True
    except SafetensorError:
        return False
