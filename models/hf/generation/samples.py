"""From prompts to generations, and from those to the calls that each graph is judged on."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Runner, Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.models.hf import media
from enginesmith.models.hf.generation.reference import Generation, Reference
from enginesmith.models.hf.generation.steps import Steps, encoded
from enginesmith.models.hf.processors import Processors

_NEW_TOKENS = 32  # For each prompt. One more generation goes on to the largest length.
_TRACED = 16  # Tokens, half of them in the cache


def text_prompts(given: Sequence[str], processors: Processors, most: int) -> list[Sample]:
    """The bundled texts are cut to fit, and the user's have to."""
    prompts = []
    for index, text in enumerate(media.texts(given)):
        cut = {} if given else {"truncation": True, "max_length": max(most // 2, 3)}
        tokens = np.array([processors.tokenizer(text, **cut)["input_ids"]], np.int64)
        if not 0 < tokens.size <= most:
            raise InputError(
                f"The text {text!r:.40} has {tokens.size} tokens, and the range is 1 to {most}."
            )
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        prompts.append(Sample(f"text {index}", inputs))
    return prompts


def batch_of(prompts: Sequence[Sample], padding: int, on_the_left: bool) -> Sample:
    longest = {n: max(p.inputs[n].shape[-1] for p in prompts) for n in prompts[0].inputs}

    def padded(name: str, array: np.ndarray) -> np.ndarray:
        margins = (0, longest[name] - array.shape[-1])[:: -1 if on_the_left else 1]
        fill = padding if name == "input_ids" else 0
        return np.pad(array, [*[(0, 0)] * (array.ndim - 1), margins], constant_values=fill)

    inputs = {n: np.concatenate([padded(n, p.inputs[n]) for p in prompts]) for n in longest}
    return Sample(" and ".join(prompt.name for prompt in prompts), inputs)


def generations(
    reference: Reference, prompts: Sequence[Sample], batch: int, longest: int
) -> list[Generation]:
    """The first may not stop before the largest length. The others are padded batches."""
    prefix = len(reference.rules.prefix)
    groups = (prompts[start : start + batch] for start in range(0, len(prompts), batch))
    batches = [batch_of(group, reference.padding, not prefix) for group in groups]
    found: list[Generation] = []
    for sample in progress.track([prompts[0], *batches], "Generating in PyTorch"):
        room = longest - (prefix or sample.inputs["input_ids"].shape[1])
        if found:
            found.append(reference(sample.name, sample.inputs, min(room, _NEW_TOKENS)))
        else:
            name = f"{sample.name}, to {longest} tokens"
            found.append(reference(name, sample.inputs, room, may_stop=False))
    return found


class Calls:
    """The decoder's inputs at places in a generation, with the cache that PyTorch has there."""

    def __init__(
        self, runners: Mapping[str, Runner], takes: Mapping[str, TensorSpec], most_new: int
    ) -> None:
        self._runners, self._takes, self._most = runners, takes, most_new

    def of(self, found: Sequence[Generation], prompts: Sequence[Sample]) -> Iterator[Sample]:
        """The first has a cache and new tokens both, so that tracing fixes neither length."""
        long, *batches = found
        length = long.tokens.shape[1]
        traced = min(_TRACED, length)
        yield self._at(f"the start of {prompts[0].name}", long, traced // 2, traced)
        yield self._at(f"the end of {long.name}", long, max(length - _NEW_TOKENS, 0), length)
        last = batches[0].tokens.shape[1] - 1
        yield self._at(f"a step of {batches[0].name}", batches[0], last - 1, last)
        rows = ((batch, row) for batch in batches for row in range(len(batch.tokens)))
        for prompt, (batch, row) in zip(prompts, rows, strict=True):
            tokens = batch.tokens[row, : batch.start + batch.real[row].sum()]
            tokens = tokens[batch.mask[row, : len(tokens)] != 0][None]
            features = prompt.inputs if batch.features else {}
            yield self._call(prompt.name, features, tokens, np.ones_like(tokens), 0)

    def _at(self, name: str, found: Generation, past: int, end: int) -> Sample:
        return self._call(name, found.features, found.tokens[:, :end], found.mask[:, :end], past)

    def _call(
        self, name: str, features: Arrays, tokens: np.ndarray, mask: np.ndarray, past: int
    ) -> Sample:
        fixed = encoded(self._runners["encoder"], features) if features else {}
        steps = Steps(self._runners["decoder"], self._takes, fixed)
        if past := max(past, tokens.shape[1] - self._most):
            steps(tokens[:, :past], mask[:, :past])
        return Sample(name, steps.inputs(tokens[:, past:], mask[:, past:]))
