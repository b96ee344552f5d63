"""Puts a version of a model into a Triton repository, at once, and harms nothing that is there."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from enginesmith.common.base.digests import FileRecord, sha256_of
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.fields import parsed
from enginesmith.common.delivery.staging import staged
from enginesmith.common.inputs.json_file import read_json_object, require_format, write_json
from enginesmith.runtime.triton.config import Served, config_text

_FORMAT, _VERSION = "enginesmith.bundle", 1
_RECORD, _CONFIG = "enginesmith.bundle.json", "config.pbtxt"


@dataclass(frozen=True)
class _Record:
    """What was written into a model's folder. Nothing else there is ours to replace."""

    stem: str = ""  # That the model's name was made from, unless the user chose it
    served: str = ""  # The name under which the server looks for each version's file
    config: str = ""
    files: dict[str, str] = field(default_factory=dict)  # Path to SHA-256


def write_version(
    repository: Path, served: Served, version: int, files: Mapping[str, Path | bytes], stem: str
) -> Served:
    """`files` go into the version's folder. `stem` is what the name was made from, if anything."""
    folder = repository / served.name
    known = _read(folder)
    if stem and known.stem not in ("", stem):
        raise InputError(f"{folder} holds the model {known.stem!r}. Choose another --name.")
    if others := [p.name for p in folder.glob("*/") if p.name.isdigit() and int(p.name) != version]:
        served, files = _like_the_others(served, files, known, folder, min(others))
    text = config_text(served)
    new = {f"{version}/{name}": source for name, source in files.items()}
    if text != known.config or not (folder / _CONFIG).exists():  # The user may have tuned it.
        new[_CONFIG] = text.encode()
    dropped = [name for name in known.files if name.startswith(f"{version}/") and name not in new]
    kept = {name: digest for name, digest in known.files.items() if name not in dropped}
    with staged(_beside(repository)) as staging:
        inside = os.path.relpath(folder.resolve(), staging.destination.resolve())
        for name, source in new.items():
            staging.write(f"{inside}/{name}", source)
        digests = {name: FileRecord.of(staging.folder / inside / name).sha256 for name in new}
        record = _Record(stem or known.stem, served.file, text, kept | digests)
        content = {"format": _FORMAT, "version": _VERSION, **vars(record)}
        write_json(staging.folder / inside / _RECORD, content)
        with staging.exclusive():
            if _read(folder) != known:
                raise StageError(f"Another run has just written to {folder}. Try again.")
            for name, digest in digests.items():
                _require_ours(folder / name, {digest, known.files.get(name)})
            stale = [f"{inside}/{n}" for n in dropped if sha256_of(folder / n) == known.files[n]]
            staging.publish([f"{inside}/{name}" for name in (*new, _RECORD)], stale)
    return served


def _like_the_others(
    served: Served, files: Mapping[str, Path | bytes], known: _Record, folder: Path, other: str
) -> tuple[Served, Mapping[str, Path | bytes]]:
    """All versions share one configuration, which names one file."""
    alike, source = replace(served, file=known.served), files[served.file]
    if config_text(alike) != known.config or files.get(known.served, source) != source:
        raise InputError(
            f"Version {other} in {folder} needs another {_CONFIG} than this set, or was not "
            "written by this command. Versions share their tensors, back end and settings. Choose "
            "another --name, or remove that version."
        )
    return alike, {**files, known.served: source}


def _beside(repository: Path) -> Path:
    """Where to stage. The server takes each folder in a repository for a model."""
    real = Path(os.path.realpath(repository))
    near = next(folder for folder in real.parents if folder.exists()) if real.parents else real
    is_mount = real.exists() and (real.is_mount() or real.stat().st_dev != near.stat().st_dev)
    return real if is_mount or real.is_file() or not os.access(near, os.W_OK) else near


def _read(folder: Path) -> _Record:
    if not (path := folder / _RECORD).exists():
        return _Record()
    require_format(content := read_json_object(path), path, _FORMAT, _VERSION)
    record = parsed(_Record, content, path)
    if any(".." in Path(name).parts or "/" in record.served for name in record.files):
        raise InputError(f"{path} lists a file that is not beside it.")
    return record


def _require_ours(path: Path, digests: set[str | None]) -> None:
    if os.path.lexists(path) and sha256_of(path) not in digests - {None}:
        raise InputError(
            f"{path} was not written by this command, or has been changed since, and would be "
            "replaced. Move it away, or choose another --name. Nothing was written."
        )
