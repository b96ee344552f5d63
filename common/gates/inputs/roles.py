"""Guesses what each input holds, so that other inputs like it can be made."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enginesmith.common.base.arrays import Arrays, Sample, is_float

_SMALLEST_IMAGE, _MOST_CHANNELS = 16, 4
_SETTING = 4  # Elements. Beside a larger input, one this small is a scale or a length.
_UNLIKE = 8
# A decoder's cache holds what the model itself wrote, so no made-up value is a likely one.
_CACHE = "past_key_values."


@dataclass(frozen=True)
class Roles:
    """Inputs by name. One that has no role is left as it is."""

    images: dict[str, int]  # To the axis of its channels
    signals: list[str]  # Any other measurements
    tokens: list[str]
    masks: dict[str, int]  # To the value that marks what is real. The other marks padding.

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Roles":
        roles, first = cls({}, [], [], {}), samples[0].inputs
        has_data = any(array.size > _SETTING for array in first.values())
        for name, array in first.items():
            if array.dtype.kind in "OSU" or not array.size or name.startswith(_CACHE):
                continue
            if "mask" in name.lower() or array.dtype == bool:
                masks = [sample.inputs[name] for sample in samples]
                if all(np.isin(mask, (0, 1)).all() for mask in masks):
                    roles.masks[name] = 0 if _marks_padding(name, masks) else 1
            elif has_data and array.size <= _SETTING:
                continue
            elif is_float(array) or array.dtype == np.uint8:
                axis = _channel_axis(array.shape)
                roles.signals.append(name) if axis is None else roles.images.update({name: axis})
            elif array.ndim and not any(word in name.lower() for word in ("position", "type")):
                roles.tokens.append(name)
        return roles

    def mask_for(self, name: str, inputs: Arrays) -> str | None:
        """The mask of the token input `name`; a decoder's goes with the decoder's."""
        fitting = (m for m in self.masks if inputs[m].shape == inputs[name].shape)
        return next((m for m in fitting if ("decoder" in m) == ("decoder" in name)), None)


def extremes(
    samples: Sequence[Sample], name: str, channels: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest finite value of an input, for each of its `channels`."""
    lows, highs = [], []
    for array in (sample.inputs[name].astype(np.float64, copy=False) for sample in samples):
        axes, finite = tuple(i for i in range(array.ndim) if i != channels), np.isfinite(array)
        lows.append(array.min(axes, keepdims=True, initial=np.inf, where=finite))
        highs.append(array.max(axes, keepdims=True, initial=-np.inf, where=finite))
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    return np.nan_to_num(low, posinf=0), np.nan_to_num(high, neginf=0)


def feature_axis(samples: Sequence[Sample], name: str) -> int | None:
    """The axis of an input along which its values have unlike sizes, as a table's columns do."""
    shapes, spreads = {sample.inputs[name].shape for sample in samples}, {}
    for axis, sides in enumerate(zip(*shapes, strict=False)):
        if len(set(sides)) == 1 and sides[0] > 1:
            peaks = np.abs(extremes(samples, name, axis)).max(axis=0)
            # The least of five counts: beside a box's four sides, its image's index.
            spreads[axis] = peaks.max() / max(np.quantile(peaks, 0.2, method="lower"), 1e-30)
    return next((a for a in spreads if spreads[a] == max(spreads.values()) > _UNLIKE), None)


def _marks_padding(name: str, masks: Sequence[np.ndarray]) -> bool:
    """As PyTorch's `key_padding_mask` does. No row is all padding, and else the name tells."""
    rows = [row for mask in masks for row in np.atleast_2d(mask)]
    has_clear_row = masks[0].dtype == bool and not all(row.any() for row in rows)
    return not any(row.all() for row in rows) and (has_clear_row or "pad" in name.lower())


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    for axis, sides in ((1, shape[2:]), (3, shape[1:3])) if len(shape) == 4 else ():
        if shape[axis] <= _MOST_CHANNELS and min(sides) >= _SMALLEST_IMAGE:
            return axis
    return None
