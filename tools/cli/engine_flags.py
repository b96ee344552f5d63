"""The flags of an engine build, in our spelling and in trtexec's."""

import argparse
import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from enginesmith.common.base.errors import InputError
from enginesmith.trt import options
from enginesmith.trt.options import EngineOptions, Profile, Shape

_ENDS = ("min", "opt", "max")
_UNITS = {"": 10**6, "B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9}
_UNITS |= {f"{prefix}{rest}": 1024**n for n, prefix in enumerate("KMG", 1) for rest in ("", "IB")}


class _InOrder(argparse.Action):
    """Keeps the shape flags in the order typed, which says what profile each belongs to."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        namespace.shapes = [*namespace.shapes, (self.const, values)]


def _shapes(text: str) -> dict[str, Shape]:
    """`NAME:1x3,OTHER:1x8`; a name may hold colons and be quoted."""
    found = {}
    for item in text.split(","):
        if not (match := re.fullmatch(r"'?(.+?)'?:(\d+(?:x\d+)*)", item.strip(), re.ASCII)):
            raise argparse.ArgumentTypeError(f"{item!r} is not NAME:1x3x224x224")
        found[match[1]] = tuple(map(int, match[2].split("x")))
    return found


SHAPES: dict[str, Any] = {"type": _shapes, "metavar": "NAME:1x3x224x224,..."}
_IN_ORDER: dict[str, Any] = {"action": _InOrder, "dest": "shapes", "default": []}


def add_axis(add: Callable[..., object], where: str) -> None:
    text = f"the range of a dynamic axis, by its name or as INPUT[INDEX], {where}"
    add("--axis", const="axis", type=_axis, metavar="NAME=MIN:BEST:MAX", help=text, **_IN_ORDER)


def ranges(args: argparse.Namespace) -> dict[str, tuple[int, int, int]]:
    """Those of a command that has `--axis` and no profiles."""
    names = [name for _, (name, _) in args.shapes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"--axis {twice[0]} is given twice; only an engine has several profiles.")
    return dict(value for _, value in args.shapes)


def add_backend(add: Callable[..., object]) -> None:
    text = "auto is full TensorRT where it can run, and otherwise TensorRT-RTX"
    add("--backend", choices=options.BACKENDS, default="auto", help=text)


def add_engine(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("engine").add_argument
    add_backend(add)
    for end, meaning in zip(_ENDS, ("smallest", "usual", "largest"), strict=True):
        text = f"the {meaning} input shapes; repeat the three for more profiles"
        add(f"--{end}-shapes", f"--{end}Shapes", const=end, help=text, **SHAPES, **_IN_ORDER)
    add("--profile", const="profile", type=int, metavar="N", help="begin profile N", **_IN_ORDER)
    add_axis(add, "in this profile, or before any --profile in all")
    add("--workspace", type=_size, metavar="SIZE", help="scratch memory limit, such as 2GiB")
    level: dict[str, Any] = {"type": int, "choices": range(6), "help": "higher builds for longer"}
    add("--optimization-level", "--builderOptimizationLevel", **level)
    add("--timing-cache", "--timingCacheFile", type=Path, help="reuse and update kernel timings")
    add("--tf32", action="store_true", help="let FP32 products round their inputs to 10 bits")
    later = "load under later TensorRT versions"
    add("--version-compatible", "--versionCompatible", action="store_true", help=later)
    add("--hardware-compatibility", choices=options.HARDWARE_LEVELS, help="run on other GPUs too")
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--rtx-target", type=int, choices=options.RTX_TARGETS, help="GPUs for TensorRT-RTX", **many)
    add("--max-memory", type=_size, metavar="SIZE", help="fail above this, such as 500MB")


def engine_options(args: argparse.Namespace) -> EngineOptions:
    """Most fields have a flag of their own name."""
    fields = {field.name for field in dataclasses.fields(EngineOptions)}
    common, groups = _grouped(args.shapes)
    own = tuple(group.get("axis", {}) for group in groups)
    return EngineOptions(
        profiles=tuple(map(_profile, groups)),
        axes=common,
        profile_axes=own if any(own) else (),
        rtx_targets=tuple(dict.fromkeys(args.rtx_target)),
        **{name: value for name, value in vars(args).items() if name in fields},
    )


def _grouped(typed: Sequence[tuple[str, Any]]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The ranges that all profiles have, and each profile's flags.

    A profile begins with `--profile`, or with a flag that the last one has already.
    """
    names = [value[0] for kind, value in typed if kind == "axis"]
    common: dict[str, Any] = {}
    groups: list[dict[str, Any]] = []
    is_numbered = False
    for kind, value in typed:
        if kind == "profile":
            if value != len(groups):
                raise InputError(f"--profile {value} stands where profile {len(groups)} begins.")
            is_numbered = True
            groups.append({})
        elif kind != "axis":
            groups += [{}] if not groups or kind in groups[-1] else []
            groups[-1][kind] = value
        elif not is_numbered and (names.count(value[0]) == 1 or "profile" in dict(typed)):
            common.update([value])
        else:
            groups += [{}] if not groups or value[0] in groups[-1].get(kind, ()) else []
            groups[-1].setdefault(kind, {}).update([value])
    return common, groups


def _profile(group: dict[str, Any]) -> Profile:
    profile = {}
    for name in dict.fromkeys(name for end in _ENDS for name in group.get(end, ())):
        low, best, high = (group.get(end, {}).get(name) for end in _ENDS)
        if best is None or (low is None) != (high is None):
            raise InputError(f"Give {name!r} all three shapes, or --opt-shapes alone.")
        profile[name] = (low or best, best, high or best)
    return profile


def _axis(text: str) -> tuple[str, tuple[int, int, int]]:
    if not (match := re.fullmatch(r"(.+)=(\d+):(\d+):(\d+)", text, re.ASCII)):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=MIN:BEST:MAX")
    return match[1], (int(match[2]), int(match[3]), int(match[4]))


def _size(text: str) -> int:
    """Bytes. A bare number is megabytes; K, M and G alone are binary, as in trtexec."""
    match = re.fullmatch(r"(\d+\.?\d*) ?([A-Z]*)", text.upper(), re.ASCII)
    size = round(float(match[1]) * _UNITS.get(match[2], 0)) if match else 0
    if not size:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 2GiB")
    return size
