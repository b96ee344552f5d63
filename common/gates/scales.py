"""How large each output usually is, and which of its parts are unlike quantities.

A detector joins boxes of hundreds of pixels and scores under 1 in one tensor, and an error over the
whole sees only the boxes. The parts are found in the reference's results alone, so that a module,
a graph and stored test vectors are all judged alike.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import EllipsisType

import numpy as np

from enginesmith.common.base.arrays import Arrays, is_float

# A result far below its usual size is judged against this share of that size. The scores of an
# empty frame are all near 0, and their digits mean nothing.
_FLOOR = 0.05
_FAINTEST_SCORES = 0.01  # Their norm. No threshold is set so low.
_GAP = 8  # Between the sizes of two kinds of channel
_SWAMPED = 4  # A part whose norm is this many times below the rest's
_BY_CHANCE = 1e-4  # Two logits may differ in size too, so a few values prove nothing.
# In channels: a box and its scores, and then the x, y and score of each keypoint
_LONGEST_HEADER, _LONGEST_RECORD = 96, 8

Index = tuple[slice | np.ndarray | EllipsisType, ...]


@dataclass(frozen=True, eq=False)
class _Channels:
    """The slices of an output along one axis, over all the results."""

    axis: int
    rank: int
    size: np.ndarray  # The root mean square of each
    is_score: np.ndarray  # Whether it stays in 0..1
    count: int  # The values in each


@dataclass(frozen=True, eq=False)
class _Output:
    usual: float  # The root mean square
    channels: _Channels | None = None
    parts: Sequence[np.ndarray] = ()  # The channels of each


@dataclass(frozen=True, eq=False)
class Scales:
    """An output is measured when it is first asked for."""

    results: Sequence[Arrays] = ()
    is_unusual: bool = False  # The input is made up, so the whole result may be near 0.
    _known: dict[str, _Output] = field(default_factory=dict, repr=False)

    def parts(self, name: str, shape: tuple[int, ...]) -> Iterator[tuple[Index, float]]:
        """The whole and then each part, with the least norm that its error is set against."""
        if name not in self._known:
            self._known[name] = _measured(self.results, name)
        output, count = self._known[name], math.prod(shape)
        yield (...,), _FLOOR * output.usual * math.sqrt(count) if self.is_unusual else 0
        along = output.channels
        if along is None or len(shape) != along.rank or shape[along.axis] != len(along.size):
            return
        for part in output.parts:
            norm = np.linalg.norm(along.size[part]) * math.sqrt(count / len(along.size))
            least = _FAINTEST_SCORES if along.is_score[part].all() else 0
            yield (*[slice(None)] * along.axis, part), max(_FLOOR * float(norm), least)

    def remarks(self) -> Iterator[str]:
        for name, output in self._known.items():
            if output.channels:
                spans = "; ".join(map(_spelled, sorted(output.parts, key=min)))
                yield f"{name!r} is judged in parts, along axis {output.channels.axis}: {spans}."


def _measured(results: Sequence[Arrays], name: str) -> _Output:
    shapes = [r[name].shape for r in results if name in r and is_float(r[name])]
    if len(shapes) < len(results) or len({len(shape) for shape in shapes}) != 1:
        return _Output(0.0)
    rank, count = len(shapes[0]), sum(map(math.prod, shapes))
    sides = [{shape[axis] for shape in shapes} for axis in range(rank)]
    axes = [axis for axis, side in enumerate(sides) if len(side) == 1 and max(side) > 1]
    total = 0.0
    squares = {axis: np.zeros(shapes[0][axis]) for axis in axes}
    is_score = {axis: np.ones(shapes[0][axis], bool) for axis in axes}
    is_distribution = dict.fromkeys(axes, True)
    for result in results:
        array = np.nan_to_num(result[name].astype(np.float64), posinf=0, neginf=0)
        squared, is_inside = array**2, (array >= 0) & (array <= 1)
        total += squared.sum()
        for axis in axes:
            others = tuple(other for other in range(rank) if other != axis)
            squares[axis] += squared.sum(others)
            is_score[axis] &= is_inside.all(others)
            is_distribution[axis] &= np.allclose(array.sum(axis), 1, atol=0.01)
    usual = math.sqrt(total / max(count, 1))
    if any(is_distribution[axis] and is_score[axis].all() for axis in axes):
        return _Output(usual)  # A softmax's chances are one quantity, however they differ.
    # Channels are fewer than places, and a place may be faint in every sample by chance.
    for axis in sorted(axes, key=lambda axis: shapes[0][axis]) if count else ():
        each = count // shapes[0][axis]
        along = _Channels(axis, rank, np.sqrt(squares[axis] / each), is_score[axis], each)
        if len(parts := _split(along, np.arange(len(along.size)))) > 1:
            return _Output(usual, along, parts)
    return _Output(usual)


def _split(along: _Channels, channels: np.ndarray) -> list[np.ndarray]:
    size = along.size[channels]
    for is_small in _candidates(size, along.is_score[channels]):
        small, large = size[is_small], size[~is_small]
        if not small.any() or np.linalg.norm(large) < _SWAMPED * np.linalg.norm(small):
            continue
        ratio = max(math.sqrt(np.mean(large**2) / np.mean(small**2)), 2)
        if along.count * len(small) * math.log(ratio) >= -math.log(_BY_CHANCE):
            sides = channels[~is_small], channels[is_small]
            return [
                part
                for side in sides
                for part in ([side] if along.is_score[side].all() else _split(along, side))
            ]
    return [channels]


def _candidates(size: np.ndarray, is_score: np.ndarray) -> Iterator[np.ndarray]:
    """Sets of channels that may be a smaller quantity. An embedding's outliers lie scattered."""
    if is_score.any() and not is_score.all():
        # Beside pixels, one score may lie anywhere: YOLO26 has it between the box and the class.
        is_one_among_pixels = _runs(is_score) == 1 and np.median(size[~is_score]) >= _GAP
        if is_one_among_pixels or _is_regular(is_score):
            yield is_score
    ranked = np.sort(size[size > 0])[::-1]
    for edge in ranked[:-1][ranked[:-1] >= _GAP * ranked[1:]]:
        if _is_regular(size < edge):
            yield size < edge


def _is_regular(is_small: np.ndarray) -> bool:
    """A block, or records that repeat after a header. One odd channel in the middle is neither."""
    sides = is_small, ~is_small
    if any(_runs(side) == 1 and (side.sum() > 1 or side[0] or side[-1]) for side in sides):
        return True
    for records in (is_small[header:] for header in range(_LONGEST_HEADER + 1)):
        lengths = range(2, min(len(records) // 2, _LONGEST_RECORD) + 1)
        repeats = any((records[length:] == records[:-length]).all() for length in lengths)
        if repeats and records.any() and not records.all():
            return True
    return False


def _runs(mask: np.ndarray) -> int:
    return int(mask[0] + np.count_nonzero(mask[1:] & ~mask[:-1]))


def _spelled(channels: np.ndarray) -> str:
    runs = np.split(channels, np.flatnonzero(np.diff(channels) > 1) + 1)
    spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(spans if len(spans) <= 4 else [*spans[:3], "..."])
