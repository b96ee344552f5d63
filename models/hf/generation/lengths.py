"""The ranges of a cached decoder's axes."""

from collections.abc import Mapping
from typing import Any

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Axis
from enginesmith.models.hf import sizes
from enginesmith.models.hf.generation.tensors import BATCH, SOURCE, Names
from enginesmith.models.hf.settings import HfSettings

# An engine's memory is set by the logits of the largest batch of the longest prompts.
_LARGEST_BATCH, _LONGEST = 4, 512
_USUAL_SOURCE = 128
_SHORTEST = 8  # Whisper's forced prefix alone takes four tokens.


def ranges(model: Any, settings: HfSettings) -> dict[str, Axis]:
    """An engine is tuned for one new token, half-way through the longest generation."""
    follows, given = model.config.is_encoder_decoder, settings.ranges
    names = Names.of(follows)
    longest = _longest(settings, names, sizes.positions(model, names.new))
    batch = settings.sizes.get(BATCH, 1)
    found = {
        BATCH: (1, batch, max(batch, _LARGEST_BATCH)),
        names.new: (1, 1, longest),
        names.past: (0, longest // 2 - 1, longest - 1),
    }
    if follows and model.main_input_name == "input_ids":
        most = min(sizes.positions(model, "sequence_length") or _LONGEST, _LONGEST)
        found[SOURCE] = 1, min(_USUAL_SOURCE, most), most
    _require_steps(found, given, names)
    found |= {axis: given[axis] for axis in found if axis in given}
    usual = min(found[names.past][1] + found[names.new][1], longest)
    found[names.whole] = given.get(names.whole, (1, usual, longest))
    return {name: Axis(name, *ends) for name, ends in found.items()}


def _longest(settings: HfSettings, names: Names, positions: int | None) -> int:
    """From --max-length, or else from the ranges that --axis gives."""
    ends = {axis: sizes[2] for axis, sizes in settings.ranges.items()}
    stated = {settings.max_length, ends.get(names.whole)}
    stated.add(ends[names.past] + 1 if names.past in ends else None)
    if len(lengths := sorted(n for n in stated if n is not None)) > 1:
        raise InputError(
            f"The flags make the longest generation both {lengths[0]} and {lengths[1]} tokens. "
            "--max-length alone sets every range."
        )
    usual = max(min(positions or _LONGEST, _LONGEST), ends.get(names.new, 0))
    longest = lengths[0] if lengths else usual
    if positions is not None and longest > positions:
        raise InputError(
            f"The longest generation is {longest}, and the model has only {positions} positions."
        )
    if longest < _SHORTEST:
        raise InputError(f"The longest generation has to be at least {_SHORTEST} tokens.")
    return longest


def _require_steps(
    own: Mapping[str, tuple[int, int, int]], given: Mapping[str, tuple[int, int, int]], names: Names
) -> None:
    for axis, least in ((BATCH, 1), (names.new, 1), (names.past, 0), (names.whole, 1)):
        if axis in given and given[axis][0] != least:
            raise InputError(f"--axis {axis} has to start at {least}, as a generation does.")
    if names.new in given and not _SHORTEST // 2 <= given[names.new][2] <= own[names.new][2]:
        raise InputError(
            f"--axis {names.new}: the longest prompt is from {_SHORTEST // 2} to "
            f"{own[names.new][2]} tokens, not {given[names.new][2]}."
        )
