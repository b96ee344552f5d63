"""Finds a checkpoint, tells what kind it is, and reads it."""

import re
from pathlib import Path

from enginesmith.common.base.digests import origin_of
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.limits import require_checkpoint_size
from enginesmith.common.inputs.hub import download, is_repository_name, repository_files
from enginesmith.models.stereo.checkpoint.nvidia import read_nvidia
from enginesmith.models.stereo.checkpoint.stored import Checkpoint, read_stored

STARTER = Path(__file__).parents[1] / "weights" / "starter.safetensors"
MAX_BYTES = 4 * 2**30  # The published checkpoints are under 100 MB.
_WEIGHTS = re.compile(r"\.(pth|pt|safetensors)$", re.IGNORECASE)


def load_checkpoint(source: str) -> tuple[Checkpoint, str]:
    """The checkpoint in a file, a folder or a hub repository, and its origin for the report.

    A repository is `OWNER/NAME`, or `OWNER/NAME:PATH` to choose among its files.
    """
    path = Path(source)
    repository, _, inside = source.partition(":")
    if path.is_dir():
        path = path / _the_only([p.name for p in path.iterdir()], source, f"{source}/FILE")
    elif not path.exists() and is_repository_name(repository) and not _WEIGHTS.search(repository):
        inside = inside or _the_only(repository_files(repository), source, f"{source}:FILE")
        if inside.lower().endswith(".safetensors"):
            download(repository, str(Path(inside).with_suffix(".json")))
        path = download(repository, inside)
        return _read(path), f"huggingface.co/{repository}, {origin_of(path)}"
    return _read(path), origin_of(path)


def _the_only(names: list[str], source: str, how_to_choose: str) -> str:
    found = sorted(filter(_WEIGHTS.search, names))
    if not found:
        raise InputError(f"{source} holds no .pth or .safetensors checkpoint.")
    if len(found) > 1:
        raise InputError(
            f"{source} holds several checkpoints ({', '.join(found)}). Choose one: {how_to_choose}"
        )
    return found[0]


def _read(path: Path) -> Checkpoint:
    require_checkpoint_size(path, MAX_BYTES)
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    if head.startswith(b"version https://git-lfs."):
        raise InputError(f"{path} is a Git LFS pointer, not the checkpoint. Run `git lfs pull`.")
    if head.startswith(b"PK"):
        return read_nvidia(path)
    if head[8:9] == b"{":
        return read_stored(path)
    kind = "a bare pickle, which could run code" if head.startswith(b"\x80") else "something else"
    raise InputError(
        f"{path} is not a checkpoint: a torch.save archive or a safetensors file is needed, and "
        f"it is {kind if head else 'empty'}. Nothing in it was run."
    )
