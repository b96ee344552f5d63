"""Derives more samples from the user's: crops, flips, gains, other lengths and other tokens.

They show how much the error varies from input to input. They are not real inputs, so a few of
them may miss a gate's limits.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from enginesmith.common.base.arrays import Sample, is_float
from enginesmith.common.gates.inputs.roles import Roles, extremes

_OTHER_TOKENS = 0.1  # The share of a text that is replaced by tokens which no sample may have


def variants(
    samples: Sequence[Sample], count: int, seed: int, far: bool = False
) -> Iterator[Sample]:
    """Of each sample in turn, in its own shapes and types.

    With `far`, every other picture is as unlike its sample as another photo would be.
    """
    roles = Roles.of(samples)
    ends = {name: extremes(samples, name, roles.images.get(name)) for name in roles.images}
    for index in range(count if roles.images or roles.signals or roles.tokens else 0):
        sample, chance = samples[index % len(samples)], np.random.default_rng([seed, index])
        inputs = dict(sample.inputs)
        for name, axis in roles.images.items():
            # Every image of a sample gets the same view, so a stereo pair stays one.
            same, alone = np.random.default_rng([seed, index]), len(roles.images) == 1
            low, high = (np.moveaxis(end, axis, 1) for end in ends[name])
            unit = (np.moveaxis(inputs[name], axis, 1) - low) / np.maximum(high - low, 1e-30)
            view = unit.astype(np.float32)
            if far and index % 2:
                view = _FAR[index // 2 % len(_FAR)](view, same)
            else:
                view = _lit(_framed(view, same.uniform(0.35, 1), same, alone), same)
            inputs[name] = np.moveaxis(low + view * (high - low), 1, axis)
        for name in roles.signals:
            inputs[name] = _blended(sample.inputs[name], [s.inputs[name] for s in samples], chance)
        for name in roles.tokens:
            inputs |= _rewritten(name, roles, sample, samples, chance)
        typed = {n: np.asarray(a, sample.inputs[n].dtype, order="C") for n, a in inputs.items()}
        yield Sample(f"variant {index} of {sample.name}", typed)


def are_blends(samples: Sequence[Sample]) -> bool:
    """Whether their variants hold nothing new, as they have no picture or text to change."""
    roles = Roles.of(samples)
    return not (roles.images or roles.tokens)


def noise_like(sample: Sample) -> Sample:
    """Stands in where the samples are all zeros, which no weight has any effect on."""
    chance = np.random.default_rng(0)
    floats = {name: array for name, array in sample.inputs.items() if is_float(array)}
    noise = {name: np.asarray(chance.random(a.shape), a.dtype) for name, a in floats.items()}
    return Sample("noise, since the samples are all zeros", {**sample.inputs, **noise})


def _framed(
    images: np.ndarray, zoom: float, chance: np.random.Generator, may_mirror: bool = False
) -> np.ndarray:
    """So much of (B, C, H, W) in its whole size, perhaps flipped. Past its edge it repeats."""
    for axis, flips in ((2, 0.25), (3, 0.5 * may_mirror)):
        last = images.shape[axis] - 1
        at = np.linspace(0, zoom * last, last + 1) + chance.uniform(0, max(1 - zoom, 0) * last)
        at = at[::-1] if chance.random() < flips else at
        at = at.clip(0, last) if zoom <= 1 else at % max(last, 1)
        below, above = (images.take(edge(at).astype(int), axis) for edge in (np.floor, np.ceil))
        share = (at % 1).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        images = below + (above - below) * share
    return images


def _under_a_sky(images: np.ndarray, chance: np.random.Generator) -> np.ndarray:
    is_sky = np.arange(images.shape[2])[:, None] < chance.uniform(0.4, 0.8) * images.shape[2]
    return np.where(is_sky, _framed(images, 0.03, chance), images)


_FAR = (
    _under_a_sky,
    lambda images, chance: _framed(images, chance.uniform(2, 6), chance),  # A fine texture
    lambda images, chance: _framed(images, chance.uniform(0.05, 0.25), chance),  # A blur
    lambda images, chance: images.clip(0, 1) ** chance.uniform(2, 5),  # A night
)


def _lit(images: np.ndarray, chance: np.random.Generator) -> np.ndarray:
    """(B, C, H, W) in 0..1 with another exposure, contrast and tint, and at times in grey."""
    if chance.random() < 0.25:
        images = images.mean(axis=1, keepdims=True).repeat(images.shape[1], axis=1)
    gains = chance.uniform(0.5, 1.4) * chance.uniform(0.9, 1.1, (images.shape[1], 1, 1))
    grey = np.nanmean(images)
    return ((grey + chance.uniform(0.3, 1.3) * (images - grey)) * gains).clip(0, 1)


def _blended(
    array: np.ndarray, others: Sequence[np.ndarray], chance: np.random.Generator
) -> np.ndarray:
    """With another gain, and part of the way to another sample."""
    alike = [other for other in others if other.shape == array.shape]
    own, other = array.astype(np.float64), alike[chance.integers(len(alike))].astype(np.float64)
    with np.errstate(invalid="ignore"):
        mixed = (own + chance.uniform(0, 0.5) * (other - own)) * chance.uniform(0.7, 1.4)
    mixed = np.where(np.isfinite(mixed), mixed, own)
    return mixed.clip(0, 255) if array.dtype == np.uint8 else mixed


def _rewritten(
    name: str, roles: Roles, sample: Sample, samples: Sequence[Sample], chance: np.random.Generator
) -> dict[str, np.ndarray]:
    """Each row gets a run of the samples' words. Its first and last real tokens stay."""
    tokens, mask = sample.inputs[name], roles.mask_for(name, sample.inputs)
    marks = roles.masks[mask] if mask else 1

    def real(some: Sample) -> np.ndarray:
        given = some.inputs[name]
        fits = mask is not None and some.inputs[mask].shape == given.shape
        return some.inputs[str(mask)] == marks if fits else np.ones(given.shape, bool)

    def rows(some: Sample) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        width = max(some.inputs[name].shape[-1], 1)
        ids, is_real = (array.reshape(-1, width) for array in (some.inputs[name], real(some)))
        return zip(ids, is_real, strict=True)

    words = np.concatenate([row[kept][1:-1] for some in samples for row, kept in rows(some)])
    padding = np.concatenate([some.inputs[name][~real(some)] for some in samples])
    if not words.size:
        return {}
    new_rows, new_masks = [], []
    for row, kept in rows(sample):
        # Texts are short more often than long. With no padding to copy, the length stays.
        length = int(len(row) ** chance.uniform(0.4, 1)) if padding.size else len(row)
        length = max(length, min(len(row), 3))
        text = np.resize(np.roll(words, chance.integers(words.size)), length)
        strange = chance.integers(words.min(), words.max(), length, endpoint=True)
        text = np.where(chance.random(length) < _OTHER_TOKENS, strange, text)
        text[[0, -1]] = row[kept][[0, -1]] if kept.any() else text[[0, -1]]
        margins = (0, len(row) - length) if kept[0] else (len(row) - length, 0)
        new_rows.append(np.pad(text, margins, constant_values=padding[0] if padding.size else 0))
        new_masks.append(np.pad(np.full(length, marks), margins, constant_values=1 - marks))
    made = {name: new_rows} | ({mask: new_masks} if mask else {})
    return {key: np.reshape(value, tokens.shape) for key, value in made.items()}
