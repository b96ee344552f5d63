"""Runs a decoder call by call, with its cache fed back. The gates and `predict` both use it."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from enginesmith.common.base.arrays import Arrays, Runner, TensorSpec
from enginesmith.models.hf.generation.tensors import PAST, PRESENT, SOURCE_MASK, Names


def encoded(encoder: Runner, features: Arrays) -> Arrays:
    """The decoder's inputs that stay the same at every step."""
    mask = {SOURCE_MASK: features["attention_mask"]} if "attention_mask" in features else {}
    return _as_past(encoder(features)) | mask


def _as_past(results: Arrays) -> dict[str, np.ndarray]:
    return {PAST + n.removeprefix(PRESENT): a for n, a in results.items() if n.startswith(PRESENT)}


class Steps:
    def __init__(self, decoder: Runner, takes: Mapping[str, TensorSpec], fixed: Arrays) -> None:
        """`takes` are the decoder's inputs, and `fixed` is what `encoded` gave, if anything."""
        self._decoder, self._takes, self._fixed = decoder, takes, fixed
        self._names = Names.of(has_encoder=bool(fixed))
        self._cache: Arrays = {}
        self._mask: np.ndarray | None = None

    def inputs(self, tokens: np.ndarray, mask: np.ndarray) -> Arrays:
        """The next call's, for (B, S) tokens. Their `mask` is 0 for padding, on the left."""
        whole = mask if self._mask is None else np.concatenate([self._mask, mask], axis=1)
        places = (whole.cumsum(axis=1) - 1).clip(0)[:, -tokens.shape[1] :]
        known = {"input_ids": tokens, self._names.mask: whole, "position_ids": places}
        known |= {**self._fixed, **(self._cache or self._empty(len(tokens)))}
        return {name: np.asarray(known[name], order="C") for name in self._takes}

    def __call__(self, tokens: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """(B, V): the logits of the token after these."""
        inputs = self.inputs(tokens, np.ones_like(tokens) if mask is None else mask)
        results, self._mask = self._decoder(inputs), inputs[self._names.mask]
        self._cache = _as_past(results)
        return results["logits"][:, -1]

    def _empty(self, batch: int) -> Arrays:
        own = {n: s for n, s in self._takes.items() if n.startswith(PAST) and n not in self._fixed}
        sides = {name: cast(tuple[int, ...], spec.shape) for name, spec in own.items()}
        return {n: np.zeros((batch, s[1], 0, s[3]), own[n].dtype) for n, s in sides.items()}
