"""What a user can choose about an engine, and which back end has which choice."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.fields import UserPath, validate

Shape = tuple[int, ...]
Profile = Mapping[str, tuple[Shape, Shape, Shape]]  # Input to its smallest, best and largest shape

BACKENDS = ("auto", "tensorrt", "trtexec", "rtx")
RTX_TARGETS = (75, 80, 86, 89, 120, 121)
RTX_DEFAULT_TARGETS = RTX_TARGETS[1:]  # Turing would slow the others, so it has to be asked for.
HARDWARE_LEVELS = ("ampere+", "same-compute-capability")

# RTX takes a timing cache and a hardware level without using them, and its wheel lacks the lean
# runtime that a version-compatible engine embeds.
_NOT_IN_RTX = ("timing_cache", "version_compatible", "hardware_compatibility")
# The fields whose flag has another name
_FLAGS = {
    "profiles": "opt-shapes",
    "axes": "axis",
    "profile_axes": "axis",
    "rtx_targets": "rtx-target",
}


@dataclass(frozen=True)
class EngineOptions:
    """The flags of `enginesmith build`; docs/tensorrt.md explains each. Sizes are in bytes."""

    backend: Literal["auto", "tensorrt", "trtexec", "rtx"] = "auto"
    profiles: tuple[Profile, ...] = ()
    axes: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)
    workspace: int | None = None
    optimization_level: int | None = None
    timing_cache: UserPath | None = None
    tf32: bool = False
    version_compatible: bool = False
    hardware_compatibility: str | None = None
    rtx_targets: tuple[int, ...] = ()
    max_memory: int | None = None
    require_gpu: bool = False
    profile_axes: tuple[Mapping[str, tuple[int, int, int]], ...] = ()  # `axes`, for each profile

    def __post_init__(self) -> None:
        validate(self)
        for flag, values, allowed in (
            ("--optimization-level", [self.optimization_level], (None, *range(6))),
            ("--hardware-compatibility", [self.hardware_compatibility], (None, *HARDWARE_LEVELS)),
            ("--rtx-target", self.rtx_targets, RTX_TARGETS),
        ):
            if wrong := [value for value in values if value not in allowed]:
                choices = ", ".join(str(choice) for choice in allowed if choice is not None)
                raise InputError(f"{flag} is one of {choices}; not {wrong[0]}.")

    def given(self) -> list[str]:
        """The flags whose values are not the defaults."""
        names = (f.name for f in dataclasses.fields(self))
        given = [n for n in names if getattr(self, n) != getattr(EngineOptions(), n)]
        return [_flag(n) for n in given if n != "profiles" or any(self.profiles)]

    def shared_out(self, axes: Mapping[str, Collection[str]]) -> dict[str, "EngineOptions"]:
        """For each graph of a set, with the ranges of its own `axes`. A lone one has no name."""
        if list(axes) == [""]:
            return {"": self}
        if any(self.profiles):
            raise InputError("This model has several graphs, so give its ranges by --axis.")
        known = {axis for own in axes.values() for axis in own}
        given = self.axes, *self.profile_axes
        if unknown := {axis for ranges in given for axis in ranges} - known:
            theirs = ", ".join(sorted(known)) or "none"
            raise InputError(f"--axis {min(unknown)}: no graph has that axis. Theirs: {theirs}.")
        found = {}
        for name, own in axes.items():
            common, *each = ({a: r for a, r in ranges.items() if a in own} for ranges in given)
            found[name] = dataclasses.replace(self, axes=common, profile_axes=tuple(each))
        return found

    def require_supported_by(self, backend: str) -> None:
        lacking = map(_flag, _NOT_IN_RTX if backend == "rtx" else ("rtx_targets",))
        if refused := [flag for flag in lacking if flag in self.given()]:
            other = "tensorrt or trtexec" if backend == "rtx" else "rtx"
            raise InputError(
                f"The {backend} back end has no {refused[0]}. "
                f"Leave it out, or use --backend {other}."
            )


def _flag(name: str) -> str:
    return "--" + _FLAGS.get(name, name.replace("_", "-"))
