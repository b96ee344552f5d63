"""Decodes greedily with the exported graphs, for `predict` and `run hf`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.models.hf.generation.rules import Row, Rules
from enginesmith.models.hf.generation.steps import Steps, encoded
from enginesmith.models.hf.generation.tensors import Names
from enginesmith.models.pipeline.artifact import size_range
from enginesmith.runtime.load import open_model
from enginesmith.runtime.model import Model

_CONTINUATION = 128  # Tokens. A base model may never stop by itself.


@dataclass(frozen=True)
class GenerationOptions:
    max_new_tokens: int | None = None
    chat: bool = False
    language: str | None = None

    def __post_init__(self) -> None:
        most = self.max_new_tokens
        if most is not None and not (isinstance(most, int | np.integer) and most > 0):
            raise InputError(f"max_new_tokens is a whole number of at least 1, not {most!r}.")


@dataclass(frozen=True)
class Prompt:
    features: Arrays  # The encoder's inputs, if there is one
    start: Sequence[Sequence[int]]  # For each of the decoder's first places, its possible tokens
    most: int  # New tokens


class Writer:
    def __init__(self, model: Model, graph: str, rules: Rules) -> None:
        """`graph` is the name of `model`, if it is an encoder or follows one."""
        self._rules, self._names = rules, Names.of(has_encoder=bool(graph))
        self.encoder = _beside(model, graph, "encoder") if graph else None
        self._decoder = _beside(model, graph, "decoder") if graph else model
        self._longest = size_range(self._decoder, self._names.mask, 1)[1]

    def tokenised(self, text: str, tokenizer: Any, options: GenerationOptions) -> Arrays:
        if not options.chat:
            tokens = tokenizer(text)["input_ids"]
        elif tokenizer.chat_template:
            turns = [{"role": "user", "content": text}]
            tokens = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        else:
            raise InputError("This model has no chat template. Give it the plain text.")
        least, most = size_range(self.encoder or self._decoder, "input_ids", 1)
        most = most if self.encoder else min(most, self._longest - 1)
        if not least <= len(tokens) <= most:
            raise InputError(
                f"The text has {len(tokens)} tokens, and this model was exported for {least} to "
                f"{most}. Shorten it, or export with a longer range."
            )
        ids = np.array([tokens], np.int64)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}

    def prompt(self, features: Arrays, options: GenerationOptions) -> Prompt:
        start, languages = list(self._rules.prefix), dict(self._rules.languages)
        if options.language is not None:
            if options.language not in languages:
                known = ", ".join(sorted(languages)) or "none"
                raise InputError(
                    f"The model has no language {options.language!r}. It has: {known}."
                )
            chosen = (languages[options.language],)
            start = [chosen if place[0] in languages.values() else place for place in start]
        if not self.encoder:
            start = [(token,) for token in features["input_ids"][0].tolist()]
        most = options.max_new_tokens or self._rules.max_new_tokens
        if not most and (whole := self._rules.max_length) and (most := whole - len(start)) < 1:
            raise InputError(
                f"The prompt has {len(start)} tokens, and the model's own max_length is {whole}. "
                "Give max_new_tokens."
            )
        if self.encoder:
            own = {name: features[name] for name in self.encoder.inputs}
            return Prompt(own, start, most or self._longest)
        return Prompt({}, start, most or _CONTINUATION)

    def __call__(self, prompt: Prompt) -> tuple[list[int], bool]:
        """The new tokens, and whether the model stopped by itself."""
        fixed = encoded(self.encoder.with_own_floats, prompt.features) if self.encoder else {}
        steps, fed = Steps(self._decoder.with_own_floats, self._decoder.inputs, fixed), 0
        tokens: list[int] = []

        def logits() -> np.ndarray:
            nonlocal fed
            found, fed = steps(np.array([tokens[fed:]], np.int64))[0], len(tokens)
            if np.isnan(found).any():
                raise StageError(f"{self._decoder.path} gives NaN. Try `enginesmith check` on it.")
            return found

        for choices in prompt.start:
            tokens.append(choices[int(logits()[list(choices)].argmax()) if len(choices) > 1 else 0])
        start = len(tokens)
        source = prompt.features.get("input_ids", np.array([[] if self.encoder else tokens], int))
        row = Row(start, min(start + prompt.most, self._longest), source=source[0].tolist())
        while len(tokens) < row.limit:
            token = int(self._rules.scores(logits(), tokens, row).argmax())
            if token in self._rules.stops:
                is_forced = self._rules.forced_last and len(tokens) == row.limit - 1
                return tokens[start:], not is_forced
            tokens.append(token)
        return tokens[start:], False


def _beside(model: Model, own: str, wanted: str) -> Model:
    """A lone file's partner is the one of the same kind beside it."""
    if own == wanted:
        return model
    if wanted in model.graphs:
        return model.graphs[wanted]
    path = model.path.with_name(re.sub(f"(.*)_{own}", rf"\1_{wanted}", model.path.name))
    if not path.is_file():
        raise InputError(f"{model.path} needs {path.name} beside it, which the export wrote.")
    return open_model(path, model.device)
