"""How a model's next token is chosen from its logits: greedily, within the model's own rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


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

    def scores(self, logits: np.ndarray, history: Sequence[int], start: int) -> np.ndarray:
        """The best is the next token. Those of `history` from `start` on were generated."""
        scores = logits.astype(np.float32)
        if self.forced_first is not None and len(history) == 1:
            return np.where(np.arange(len(scores)) == self.forced_first, 0, -np.inf)
        if self.repetition_penalty != 1:
            seen = scores[(used := list(set(history)))]
            scores[used] = np.where(
                seen < 0, seen * self.repetition_penalty, seen / self.repetition_penalty
            )
        scores[
            [token for token in self._banned(list(history), start) if token < len(scores)]
        ] = -np.inf
        return scores

    def _banned(self, history: list[int], start: int) -> list[int]:
        banned = [*self.never, *(self.never_first if len(history) == start else ())]
        if len(history) < max(self.min_length, start + self.min_new_tokens):
            banned += self.stops
        size = self.no_repeat_ngram
        said = (history[i : i + size] for i in range(len(history) - size + 1 if size else 0))
        for *before, last in (*self.bad_words, *said):
            if len(before) <= len(history) and history[len(history) - len(before) :] == before:
                banned.append(last)
        return banned
