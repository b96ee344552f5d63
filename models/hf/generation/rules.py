"""How a model's next token is chosen from its logits: greedily, within the model's own rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Row:
    """What is fixed about one generation."""

    start: int  # The place of its first new token
    limit: int  # The length at which it is cut off
    padding: int = 0  # Tokens on its left
    source: Sequence[int] = ()  # The encoder's tokens, or else the prompt's


@dataclass(frozen=True)
class Rules:
    """The settings of transformers' `GenerationConfig` that bear on greedy decoding.

    `prefix` is how a decoder that follows an encoder starts. Each place lists the tokens that may
    stand there: one if it is forced, and several for the language that Whisper detects.
    """

    prefix: tuple[tuple[int, ...], ...] = ()
    stops: tuple[int, ...] = ()
    forced_first: int | None = None  # After a lone start token
    never: tuple[int, ...] = ()
    never_first: tuple[int, ...] = ()
    bad_words: tuple[tuple[int, ...], ...] = ()
    min_length: int = 0  # With the prompt
    min_new_tokens: int = 0
    max_new_tokens: int | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0
    languages: tuple[tuple[str, int], ...] = ()  # Each code, and its token
    max_length: int | None = None  # With the prompt; it counts unless there is a `max_new_tokens`.
    forced_last: tuple[int, ...] = ()  # One of these stands where a generation is cut off.
    biases: tuple[tuple[tuple[int, ...], float], ...] = ()  # For the last token of each sequence
    source_bonus: float = 1.0  # The inverse of a repetition penalty, for the source's tokens
    no_source_ngram: int = 0
    stop_growth: tuple[int, float] | None = None  # After so many new tokens, by this factor each

    def scores(self, logits: np.ndarray, history: Sequence[int], row: Row) -> np.ndarray:
        """The best is the next token."""
        scores, history = logits.astype(np.float32), list(history)
        if self.forced_last and len(history) == row.limit - 1:
            return np.where(np.isin(np.arange(len(scores)), self.forced_last), 0, -np.inf)
        if self._forces_first(len(history)):
            return np.where(np.arange(len(scores)) == self.forced_first, 0, -np.inf)
        for (*before, last), bias in self.biases:
            scores[last] += bias if _ends_with(history, before) else 0
        penalties = (
            (row.source, 1 / self.source_bonus),
            (history[row.padding :], self.repetition_penalty),
        )
        for tokens, penalty in (pair for pair in penalties if pair[1] != 1):
            seen = scores[(used := [token for token in set(tokens) if token < len(scores)])]
            scores[used] = np.where(seen < 0, seen * penalty, seen / penalty)
        if self.stop_growth and (late := len(history) - row.start - self.stop_growth[0]) > 0:
            stops = list(self.stops)
            scores[stops] += np.abs(scores[stops]) * (self.stop_growth[1] ** late - 1)
        scores[[token for token in self._banned(history, row) if token < len(scores)]] = -np.inf
        return scores

    def _forces_first(self, length: int) -> bool:
        return self.forced_first is not None and length == 1

    def _banned(self, history: list[int], row: Row) -> list[int]:
        is_first = len(history) == row.start + self._forces_first(row.start)
        banned = [*self.never, *(self.never_first if is_first else ())]
        if len(history) < max(self.min_length, row.start + self.min_new_tokens):
            banned += self.stops
        said = _ngrams(history, self.no_repeat_ngram), _ngrams(row.source, self.no_source_ngram)
        words = (*self.bad_words, *said[0], *said[1])
        return banned + [last for *before, last in words if _ends_with(history, before)]


def _ngrams(tokens: Sequence[int], size: int) -> list[Sequence[int]]:
    return [tokens[i : i + size] for i in range(len(tokens) - size + 1 if size else 0)]


def _ends_with(history: list[int], tokens: list[int]) -> bool:
    return len(tokens) <= len(history) and history[len(history) - len(tokens) :] == tokens
