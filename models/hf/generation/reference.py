"""Greedy generations by transformers' own `generate`, and the rules that they follow."""

import copy
import dataclasses
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.runners.pytorch import tensors
from enginesmith.common.runners.torch_failure import explained
from enginesmith.models.hf.generation.rules import Rules
from enginesmith.models.hf.inputs import start_token

# Settings that `Rules` lacks, with the value at which each does nothing.
_LEFT_OUT: dict[str, Any] = {"do_sample": False, "num_beams": 1, "return_timestamps": False}
_LEFT_OUT |= dict.fromkeys(("guidance_scale", "penalty_alpha", "dola_layers"))
_LEFT_OUT |= dict.fromkeys(("stop_strings", "max_time", "watermarking_config"))
# These only go with the above, or with a length that each call is given.
_CLEARED = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "length_penalty", "early_stopping"),
    *("num_return_sequences", "cache_implementation", "max_new_tokens"),
)


@dataclass(frozen=True)
class Generation:
    name: str
    features: Arrays  # The encoder's inputs, if there is one
    tokens: np.ndarray  # (B, T), the prompt's and the new ones
    mask: np.ndarray  # (B, T), 0 for the padding on the left
    logits: np.ndarray  # (B, N, V), for the last N tokens
    real: np.ndarray  # (B, N), false after a row has stopped
    may_stop: bool
    most: int  # New tokens

    @property
    def follows(self) -> bool:
        return bool(self.features)

    @property
    def start(self) -> int:
        return self.tokens.shape[1] - self.real.shape[1]


class Reference:
    """It changes the model's generation settings to those that `rules` has."""

    def __init__(self, model: Any, first: Arrays) -> None:
        self._model, own = model, model.generation_config
        greedy = model.generation_config = copy.deepcopy(own)
        asked = {name: getattr(own, name, None) for name in _LEFT_OUT}
        self.left_out = [f"{n}={v}" for n, v in asked.items() if v is True or (v and v != 1)]
        for name, value in (dict.fromkeys(_CLEARED) | _LEFT_OUT).items():
            if getattr(greedy, name, None) is not None:
                setattr(greedy, name, value)
        greedy.use_cache = True
        stops, biases = _tokens(own.eos_token_id), own.sequence_bias or ()
        biases = biases.items() if isinstance(biases, dict) else biases
        if greedy.pad_token_id is None or greedy.pad_token_id < 0:
            greedy.pad_token_id = (*stops, 0)[0]
        self.padding: int = greedy.pad_token_id
        words = map(tuple, own.bad_words_ids or ())
        languages = (getattr(own, "lang_to_id", None) or {}).items()
        self.rules = Rules(
            stops=stops,
            forced_first=own.forced_bos_token_id,
            never=tuple(own.suppress_tokens or ()),
            never_first=tuple(own.begin_suppress_tokens or ()),
            bad_words=tuple(word for word in words if len(word) > 1 or word[0] not in stops),
            min_length=0 if own.min_new_tokens else own.min_length or 0,
            min_new_tokens=own.min_new_tokens or 0,
            max_new_tokens=own.max_new_tokens,
            repetition_penalty=own.repetition_penalty or 1.0,
            no_repeat_ngram=own.no_repeat_ngram_size or 0,
            languages=tuple((code.strip("<|>"), token) for code, token in languages),
            max_length=own.max_length,
            forced_last=_tokens(own.forced_eos_token_id),
            biases=tuple((tuple(word), bias) for word, bias in biases),
            source_bonus=own.encoder_repetition_penalty or 1.0,
            no_source_ngram=own.encoder_no_repeat_ngram_size or 0,
            stop_growth=tuple(own.exponential_decay_length_penalty or ()) or None,
        )
        if model.config.is_encoder_decoder:
            greedy.decoder_start_token_id = start_token(model)
            self.rules = dataclasses.replace(self.rules, prefix=self._prefix(first))

    def __call__(self, name: str, inputs: Arrays, count: int, may_stop: bool = True) -> Generation:
        """Up to `count` new tokens. `inputs` are the encoder's, or else the left-padded prompts."""
        options: dict[str, Any] = {"max_new_tokens": count}
        options |= {} if may_stop else {"min_new_tokens": count}
        if "force_unique_generate_call" in inspect.signature(self._model.generate).parameters:
            options["force_unique_generate_call"] = True  # Whisper then keeps prefix and stop.
        try:
            found = self._model.generate(
                **tensors(inputs), **options, return_dict_in_generate=True, output_logits=True
            )
        except Exception as error:  # It passes on whatever the model's code raises.
            cause = explained(error, self._model)
            raise InputError(f"transformers cannot generate from {name}: {cause}") from error
        tokens, logits = found["sequences"].numpy(), torch.stack(found["logits"], dim=1).numpy()
        stops = np.isin(tokens[:, -logits.shape[1] :], self.rules.stops)
        real, mask = stops.cumsum(axis=1) - stops == 0, np.ones_like(tokens)
        follows = self._model.config.is_encoder_decoder
        if not follows:
            mask[:, : -logits.shape[1]] = inputs["attention_mask"]
        features = inputs if follows else {}
        return Generation(name, features, tokens, mask, logits, real, may_stop, count)

    def _prefix(self, inputs: Arrays) -> tuple[tuple[int, ...], ...]:
        """As `generate` starts. A language that no setting fixes is one that it has detected."""
        found, settings = self("the first sample", inputs, 1), self._model.generation_config
        forced = getattr(settings, "forced_decoder_ids", None)
        forced = forced or getattr(self._model.config, "forced_decoder_ids", None) or ()
        fixed = {token for _, token in forced if not getattr(settings, "task", None)}
        is_open = not getattr(settings, "language", None)
        languages = tuple(sorted(token for _, token in self.rules.languages if is_open))
        return tuple(
            languages if token in languages and token not in fixed else (token,)
            for token in found.tokens[0, : found.start].tolist()
        )


def _tokens(setting: int | list[int] | None) -> tuple[int, ...]:
    return () if setting is None else tuple(np.ravel(setting).tolist())
