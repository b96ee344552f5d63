"""Reads a pickled module as inert records: no class that the file names is imported or run."""

import pickle
import pickletools
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from enginesmith.common.base.errors import InputError

# NVIDIA's files name the same classes under two packages.
_ALIAS, _PACKAGE = "foundation_stereo_ori.", "core."
# Settings and their type annotations, which are data to us.
_DATA = {
    "argparse.Namespace",
    "builtins.bool",
    "builtins.dict",
    "builtins.float",
    "builtins.int",
    "builtins.list",
    "builtins.object",
    "builtins.str",
    "numpy.dtype",
    "omegaconf.base.ContainerMetadata",
    "omegaconf.base.Metadata",
    "omegaconf.dictconfig.DictConfig",
    "omegaconf.listconfig.ListConfig",
    "typing.Any",
    *(f"omegaconf.nodes.{kind}Node" for kind in ("Any", "Boolean", "Float", "Integer", "String")),
}


class Record:
    """What the pickle says of one object: its class's name, its arguments and its attributes."""

    kind = ""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    @property
    def children(self) -> dict[str, "Record | None"]:
        """A module's submodules, in order."""
        return dict(self.state["_modules"])

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, wherever `nn.Module` keeps it."""
        for home in (self.state, *(self.state.get(k, {}) for k in _MODULE_HOMES)):
            if name in home:
                return home[name]
        return default

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            raise ValueError(f"a {self.kind} has no {name!r}")
        return value


_MODULE_HOMES = ("_modules", "_parameters", "_buffers")


def read_records(path: Path, module_kinds: Collection[str]) -> Any:
    """Unpickles a `torch.save` archive whose modules are all among `module_kinds`."""
    try:
        with zipfile.ZipFile(path) as archive:
            # PyTorch does not verify the checksums, and damaged weights would load.
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            _require_readable_protocol(archive)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins = [(_stand_in(name, module_kinds, path), name) for name in sorted(names)]
        with torch.serialization.safe_globals(list(stand_ins)):
            return torch.load(path, map_location="cpu", weights_only=True)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Download it again.") from error
    except InputError:
        raise
    except Exception as error:  # A malformed pickle can fail with almost any type.
        cause = error.__context__ if isinstance(error, pickle.UnpicklingError) else None
        raise InputError(
            f"{path} cannot be read as a PyTorch checkpoint: {str(cause or error)[:300]}"
        ) from error


def plain(value: Any) -> Any:
    """Settings as dicts, lists and scalars."""
    if isinstance(value, Record):
        if value.kind == "argparse.Namespace":
            return plain(value.state)
        return plain(value.get("_content", value.get("_val")))
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, bool | int | float | str | None) else str(value)


def _require_readable_protocol(archive: zipfile.ZipFile) -> None:
    pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
    if not pickles:
        raise ValueError("the archive was not written by torch.save")
    _, protocol, _ = next(pickletools.genops(archive.read(pickles[0])))
    if protocol != torch.serialization.DEFAULT_PROTOCOL:
        raise ValueError(f"it has pickle protocol {protocol}; save it with torch.save's default")


def _stand_in(name: str, module_kinds: Collection[str], path: Path) -> Callable[..., Any]:
    kind = _PACKAGE + name.removeprefix(_ALIAS) if name.startswith(_ALIAS) else name
    if kind in ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"):
        return lambda dtype, data: np.frombuffer(data, dtype.state[1] + dtype.arguments[0]).item()
    if kind == "collections.defaultdict":
        return lambda *_factory: {}
    if kind not in _DATA and kind not in module_kinds:
        raise InputError(
            f"{path} names {name}, which is no part of Fast-FoundationStereo that enginesmith "
            "knows. Nothing in the file was run. Use a checkpoint of that network, saved whole."
        )
    return type("StandIn", (Record,), {"kind": kind})
