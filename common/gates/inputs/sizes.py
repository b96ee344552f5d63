"""Chooses the sizes at which a range is tried, and stretches samples to them."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.inputs.roles import Roles
from enginesmith.common.graph.contract import Contract

Sizes = Mapping[str, int]  # By axis. One that is left out keeps the first sample's size.
MOST_SWEPT = 256
_LONGEST_STEP = 1024


def ends(contract: Contract) -> tuple[Sizes, Sizes]:
    """Every axis that has a range at its smallest, and at its largest."""
    smallest, largest = ({axis: r[end] for axis, r in contract.axes.items()} for end in (0, 2))
    return smallest, largest


def other_ends(contract: Contract) -> Iterator[Sizes]:
    """The parts of a sum cannot all be at their largest, so each has its turn."""
    smallest, largest = ends(contract)
    for parts in contract.sums().values():
        for part in parts:
            yield {**largest, **{p: smallest[p] for p in parts if p != part and p in smallest}}


def consistent(contract: Contract, own: Sizes, sizes: Sizes) -> Sizes:
    """With each sum set by its parts. They shrink to fit its range, the first one first."""
    found = dict(sizes)
    for axis, parts in contract.sums().items():
        each = {part: sizes.get(part, own[part]) for part in parts}
        for part in parts if axis in contract.axes else ():
            excess = max(sum(each.values()) - contract.axes[axis][2], 0)
            each[part] = max(each[part] - excess, contract.axes.get(part, (1,))[0])
        found |= each | {axis: sum(each.values())}
    return found


def apart(contract: Contract) -> Iterator[Sizes]:
    """Each axis at its largest while the others are at their smallest."""
    smallest, largest = ends(contract)
    yield from ({**smallest, axis: largest[axis]} for axis in largest if len(largest) > 1)


def batch_and_rest(contract: Contract) -> tuple[list[str], list[str]]:
    """The axes that have ranges. A row's result seldom depends on how many rows there are."""
    places = contract.places()
    batch = [axis for axis in contract.axes if all(index == 0 for _, index in places[axis])]
    return batch, [axis for axis in contract.axes if axis not in batch]


def sweep(contract: Contract) -> Iterator[Sizes]:
    """Every size of one axis at a time, in a seeded order that any beginning is a fair part of."""
    chance, each = np.random.default_rng(0), []
    for axis in contract.axes:
        sizes = contract.sizes_of(axis)
        places = chance.choice(len(sizes), min(len(sizes), MOST_SWEPT), replace=False)
        each.append([{axis: sizes[place]} for place in places])
    return filter(None, itertools.chain(*itertools.zip_longest(*each)))


def possible_steps(contract: Contract, axis: str, known: Collection[int]) -> list[int]:
    """Those above the axis's own that reach its usual, its largest and the `known` sizes."""
    smallest, own = contract.axes[axis][0], contract.steps.get(axis, 1)
    whole = math.gcd(*(size - smallest for size in (*contract.axes[axis], *known)))
    return [
        step for step in range(2 * own, min(whole, _LONGEST_STEP) + 1, own) if whole % step == 0
    ]


def between(contract: Contract, own: Sizes) -> Iterator[Sizes]:
    """Sizes that the model itself may refuse, as one that halves an image refuses odd sides."""
    middle, odd = {}, {}
    for axis, (smallest, _, largest) in contract.axes.items():
        middle[axis] = round_size(contract, axis, math.sqrt(max(own[axis], smallest) * largest))
        near = min(max(own[axis], smallest), largest)
        odd[axis] = (near + 1) | 1 if (near + 1) | 1 < largest else max((near - 2) | 1, smallest)
        if (step := contract.steps.get(axis, 1)) > 1:
            odd[axis] = near + step if near + step < largest else max(near - step, smallest)
    yield from (middle, odd)
    endless = [axis for axis in own if axis not in contract.axes]
    # A batch may be 1, but nobody means an image of one pixel.
    is_batch = {axis: places[0][1] == 0 for axis, places in contract.places().items()}
    yield {axis: 1 if is_batch[axis] else -(-own[axis] // 2) for axis in endless}
    yield {axis: 2 * own[axis] for axis in endless}
    for axis in own if len(own) > 1 else ():  # Axes that always move together could hide a mix-up.
        yield {axis: odd.get(axis, 2 * own[axis])}


def round_size(contract: Contract, axis: str, wanted: float) -> int:
    """A size in the range that is a multiple of whatever the range's own three sizes are."""
    smallest, usual, largest = contract.axes[axis]
    step = contract.steps.get(axis) or max(math.gcd(smallest, usual, largest), 1)
    return min(smallest + max(round((wanted - smallest) / step), 0) * step, largest)


def stretched(samples: Sequence[Sample], contract: Contract, sizes: Sizes) -> Sample:
    """The first sample, cut or repeated so that its values stay realistic."""
    first, places = samples[0], contract.places()
    inputs, own = dict(first.inputs), contract.sizes_in(first.inputs)
    sizes = {axis: n for axis, n in consistent(contract, own, sizes).items() if n != own[axis]}
    # A batch is filled with the other samples. Copies of one would hide rows that mix.
    alike = [s for s in samples if all(a.shape == inputs[n].shape for n, a in s.inputs.items())]
    for axis in (axis for axis in sizes if all(index == 0 for _, index in places[axis])):
        some = alike[: max(sizes[axis], 1)]
        inputs |= {n: np.concatenate([s.inputs[n] for s in some]) for n, _ in places[axis]}
    masks = Roles.of(samples).masks
    for axis, size in sizes.items():
        names = [name for name, _ in places[axis]]  # A mask that has the axis twice is no padding.
        along = ((m, at) for m, at in places[axis] if at and m in masks and names.count(m) == 1)
        mask = next((_by_row(inputs[m] == masks[m], at) for m, at in along), None)
        rows = _with_padding(mask, size) if mask is not None and mask[:1].any() else None
        for name, index in places[axis]:
            inputs[name] = _resized(inputs[name], index, size, rows)
        for name in inputs.keys() - {*names, *masks} if size < own[axis] else ():
            inputs[name] = _within(name, inputs[name], own[axis], size)
    return Sample(f"{first.name} at {spelled(sizes)}" if sizes else first.name, inputs)


def spelled(sizes: Sizes) -> str:
    return " and ".join(f"{axis} {size}" for axis, size in sizes.items())


def _by_row(mask: np.ndarray, index: int) -> np.ndarray:
    """(rows, places along an axis): true where it is not padding."""
    return np.asarray(mask.any(tuple(axis for axis in range(1, mask.ndim) if axis != index)))


def _with_padding(mask: np.ndarray, size: int) -> np.ndarray:
    """(rows, size): the places that each row's values are taken from.

    The first row is really that long, and the others are padded in proportion. A text's first and
    last tokens stay at its ends. Inside one, they give errors that no real text has.
    """
    rows = []
    for row in mask:
        real = np.flatnonzero(row)
        length = min(math.ceil(size * len(real) / mask[0].sum()), size)
        text = np.roll(np.resize(real[1:-1] if len(real) > 2 else real, length), 1)
        text[-1:], text[:1] = real[-1:], real[:1]
        margins = (0, size - length) if row[0] else (size - length, 0)
        rows.append(np.pad(text, margins, constant_values=row.argmin()))
    return np.array(rows)


def _resized(array: np.ndarray, index: int, size: int, rows: np.ndarray | None) -> np.ndarray:
    if not array.shape[index]:
        return np.zeros((*array.shape[:index], size, *array.shape[index + 1 :]), array.dtype)
    if rows is None:
        return array.take(np.resize(np.arange(array.shape[index]), size), index)
    if not index or len(array) != len(rows):
        return array.take(rows[0], index)
    return np.stack([row.take(own, index - 1) for row, own in zip(array, rows, strict=True)])


def _within(name: str, array: np.ndarray, own: int, size: int) -> np.ndarray:
    """Whole numbers that reach over an axis are its lengths or indices, and shrink with it."""
    if array.dtype.kind != "i" or not array.ndim or not own / 2 <= array.max(initial=0) <= own:
        return array
    are_lengths = array.max() == own or "len" in name.lower()
    return np.minimum(array, size) if are_lengths else np.fmod(array, max(size, 1))
