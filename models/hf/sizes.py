"""The sizes of a model's inputs, and which of their axes are dynamic."""

from collections.abc import Mapping
from typing import Any

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Axis
from enginesmith.models.hf.settings import HfSettings

DEFAULTS = {
    "batch_size": 1,
    "sequence_length": 128,
    "decoder_sequence_length": 16,
    "audio_sequence_length": 64_000,
}
_TOKENS = ("batch_size", "sequence_length")
# What each axis of transformers' standard inputs is.
AXES: dict[str, tuple[str | None, ...]] = {
    "input_ids": _TOKENS,
    "attention_mask": _TOKENS,
    "token_type_ids": _TOKENS,
    "position_ids": _TOKENS,
    "decoder_input_ids": ("batch_size", "decoder_sequence_length"),
    "pixel_values": ("batch_size", None, "height", "width"),
    "pixel_mask": ("batch_size", "height", "width"),
    "input_values": ("batch_size", "audio_sequence_length"),
}
# An engine's default range. Its memory is set by the largest shapes, so they are modest.
_LARGEST_BATCH, _LONGEST_SEQUENCE = 8, 512


def asked_sizes(settings: HfSettings) -> dict[str, int]:
    """The sizes in the shape config, and those that the input specs imply, which win."""
    implied: dict[str, int] = {}
    for name, spec in settings.inputs.items():
        for axis, side in zip(AXES.get(name, ("batch_size",)), spec.shape or (), strict=False):
            if axis and isinstance(side, int) and implied.setdefault(axis, side) != side:
                raise InputError(f"The input specs give {axis} as both {implied[axis]} and {side}.")
    return {**settings.sizes, **implied}


def positions(model: Any, axis: str) -> int | None:
    """How long a token sequence the model has position embeddings for, if it has a limit."""
    decoder = axis == "decoder_sequence_length"
    config = getattr(model.config, "decoder" if decoder else "text_config", None) or model.config
    names = (("max_target_positions",) if decoder else ()) + ("max_position_embeddings",)
    limit = next((n for name in names if isinstance(n := getattr(config, name, None), int)), None)
    if limit is None or limit < 1:
        return None
    # RoBERTa's family counts positions from just after the padding index.
    table = next((m for n, m in model.named_modules() if n.endswith(".position_embeddings")), None)
    skipped = getattr(table, "padding_idx", None)
    return limit if skipped is None else limit - skipped - 1


def token_length(model: Any, axis: str, asked: Mapping[str, int]) -> int:
    limit = positions(model, axis)
    if limit is not None and asked.get(axis, 0) > limit:
        raise InputError(f"The {axis} is {asked[axis]}, and the model has only {limit} positions.")
    return asked.get(axis, min(DEFAULTS[axis], limit or DEFAULTS[axis]))


def dynamic_axes(settings: HfSettings, model: Any, first: Arrays) -> dict[str, dict[int, Axis]]:
    """The inputs' dynamic axes, from the flags, the export config and the input specs."""
    wanted = {"batch_size"} if settings.dynamic_batch else set()
    if settings.dynamic_sequence:
        lengths = {
            str(axis) for name in first for axis in AXES.get(name, ()) if "sequence" in (axis or "")
        }
        if not lengths:
            raise InputError(f"--dynamic-sequence: none of {', '.join(first)} is a sequence.")
        wanted |= lengths
    found = {}
    for name, array in first.items():
        roles = dict(enumerate(AXES.get(name, ("batch_size",))[: array.ndim]))
        if name == "attention_mask" and "input_values" in first:
            roles[1] = "audio_sequence_length"
        shape = settings.inputs[name].shape if name in settings.inputs else None
        names = {index: str(role) for index, role in roles.items() if role in wanted}
        names |= {index: side for index, side in enumerate(shape or ()) if isinstance(side, str)}
        names |= settings.dynamic_axes.get(name, {})
        if any(index >= array.ndim for index in names):
            raise InputError(f"dynamic_axes: {name!r} has only {array.ndim} axes.")
        if names:
            found[name] = {
                i: _axis(n, roles.get(i), array.shape[i], model) for i, n in names.items()
            }
    return found


def _axis(name: str, role: str | None, side: int, model: Any) -> Axis:
    if role == "batch_size":
        return Axis(name, 1, side, max(side, _LARGEST_BATCH))
    if role in ("sequence_length", "decoder_sequence_length"):
        longest = min(positions(model, role) or _LONGEST_SEQUENCE, _LONGEST_SEQUENCE)
        return Axis(name, 1, side, max(side, longest))
    return Axis(name, max(side // 2, 1), side, 2 * side)
