"""The flags of an engine build, in our spelling and in trtexec's."""

import argparse
import dataclasses
import re
from collections.abc import Sequence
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


def add_backend(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument(
        "--backend",
        choices=options.BACKENDS,
        default="auto",
        help="auto is full TensorRT where it can run, and otherwise TensorRT-RTX",
    )


def add_engine(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("engine")
    add_backend(group)
    add = group.add_argument
    in_order: dict[str, Any] = {"action": _InOrder, "dest": "shapes", "default": []}
    for end, meaning in zip(_ENDS, ("smallest", "usual", "largest"), strict=True):
        add(
            f"--{end}-shapes",
            f"--{end}Shapes",
            const=end,
            type=shapes,
            metavar="NAME:1x3x224x224,...",
            help=f"the {meaning} input shapes; repeat the three for more profiles",
            **in_order,
        )
    add("--profile", const="profile", type=int, metavar="N", help="begin profile N", **in_order)
    each: dict[str, Any] = {"action": "append", "default": []}
    add("--axis", type=_axis, metavar="NAME=MIN:BEST:MAX", help="a dynamic axis's range", **each)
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
    return EngineOptions(
        profiles=_profiles(args.shapes),
        axes=dict(args.axis),
        rtx_targets=tuple(dict.fromkeys(args.rtx_target)),
        **{name: value for name, value in vars(args).items() if name in fields},
    )


def shapes(text: str) -> dict[str, Shape]:
    """`NAME:1x3,OTHER:1x8`; a name may hold colons and be quoted."""
    found = {}
    for item in text.split(","):
        if not (match := re.fullmatch(r"'?(.+?)'?:(\d+(?:x\d+)*)", item.strip(), re.ASCII)):
            raise argparse.ArgumentTypeError(f"{item!r} is not NAME:1x3x224x224")
        found[match[1]] = tuple(map(int, match[2].split("x")))
    return found


def _profiles(typed: Sequence[tuple[str, Any]]) -> tuple[Profile, ...]:
    groups: list[dict[str, dict[str, Shape]]] = []
    for end, value in typed:
        if end == "profile" and value != len(groups):
            raise InputError(f"--profile {value} stands where profile {len(groups)} begins.")
        if end == "profile" or not groups or end in groups[-1]:
            groups.append({})
        if end != "profile":
            groups[-1][end] = value
    profiles = []
    for group in groups:
        profile = {}
        for name in dict.fromkeys(name for named in group.values() for name in named):
            low, best, high = (group.get(end, {}).get(name) for end in _ENDS)
            if best is None or (low is None) != (high is None):
                raise InputError(f"Give {name!r} all three shapes, or --opt-shapes alone.")
            profile[name] = (low or best, best, high or best)
        profiles.append(profile)
    return tuple(profiles)


def _axis(text: str) -> tuple[str, tuple[int, int, int]]:
    if not (match := re.fullmatch(r"(.+)=(\d+):(\d+):(\d+)", text, re.ASCII)):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=MIN:BEST:MAX")
    return match[1], (int(match[2]), int(match[3]), int(match[4]))


def _size(text: str) -> int:
    """Bytes. A bare number is megabytes; K, M and G alone are binary, as in trtexec."""
    match = re.fullmatch(r"(\d+\.?\d*) ?([A-Z]*)", text.upper(), re.ASCII)
    if (
        not match
        or match[2] not in _UNITS
        or not (size := round(float(match[1]) * _UNITS[match[2]]))
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 2GiB")
    return size
