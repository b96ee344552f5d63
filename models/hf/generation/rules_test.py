import numpy as np
import torch
import transformers as hf
from absl.testing import absltest

from enginesmith.models.hf.generation.metrics import EXACT, FP16
from enginesmith.models.hf.generation.rules import Rules


class RulesTest(absltest.TestCase):
    def test_the_scores_are_those_of_transformers_processors(self):
        chance = np.random.default_rng(0)
        for _ in range(300):
            history = chance.integers(6, size=chance.integers(2, 12)).tolist()
            start, size = int(chance.integers(1, len(history) + 1)), int(chance.integers(1, 4))
            rules = Rules(
                stops=(7,),
                never=(8,),
                never_first=(9,),
                bad_words=((1, 10), (11,)),
                min_new_tokens=3,
                repetition_penalty=1.5,
                no_repeat_ngram=size,
            )
            theirs = hf.LogitsProcessorList(
                [
                    hf.RepetitionPenaltyLogitsProcessor(1.5),
                    hf.NoRepeatNGramLogitsProcessor(size),
                    hf.NoBadWordsLogitsProcessor([[1, 10], [11]]),
                    hf.MinNewTokensLengthLogitsProcessor(start, 3, 7),
                    hf.SuppressTokensLogitsProcessor([8]),
                    hf.SuppressTokensAtBeginLogitsProcessor([9], start),
                ]
            )
            logits = chance.standard_normal((1, 13)).astype(np.float32)
            expected = theirs(torch.tensor([history]), torch.tensor(logits))[0]
            np.testing.assert_allclose(rules.scores(logits[0], history, start), expected, 1e-6)

    def test_a_tie_is_what_the_format_cannot_tell_apart(self):
        self.assertTrue(FP16.is_tie(-100, -100.15))
        self.assertFalse(FP16.is_tie(-100, -100.2))
        self.assertFalse(FP16.is_tie(10, 9.9))
        self.assertFalse(FP16.is_tie(10, -np.inf))
        self.assertFalse(EXACT.is_tie(-100, -100.01))
