import numpy as np
import torch
import transformers as hf
from absl.testing import absltest

from enginesmith.models.hf.generation.metrics import TOLERANCES
from enginesmith.models.hf.generation.rules import Row, Rules


class RulesTest(absltest.TestCase):
    def test_the_scores_are_those_of_transformers_processors(self):
        chance = np.random.default_rng(0)
        for _ in range(300):
            history = chance.integers(6, size=chance.integers(2, 12)).tolist()
            start, size = int(chance.integers(1, len(history) + 1)), int(chance.integers(1, 4))
            source, limit = chance.integers(6, size=5).tolist(), int(chance.integers(10, 13))
            rules = Rules(
                stops=(7,),
                never=(8,),
                never_first=(9,),
                bad_words=((1, 10), (11,)),
                min_new_tokens=3,
                repetition_penalty=1.5,
                no_repeat_ngram=size + 1,
                forced_last=(12,),
                biases=(((2, 3), 4.0), ((0,), -1.0)),
                source_bonus=1.2,
                no_source_ngram=size + 1,
                stop_growth=(4, 1.3),
            )
            theirs = hf.LogitsProcessorList(
                [
                    hf.SequenceBiasLogitsProcessor({(2, 3): 4.0, (0,): -1.0}),
                    hf.EncoderRepetitionPenaltyLogitsProcessor(1.2, torch.tensor([source])),
                    hf.RepetitionPenaltyLogitsProcessor(1.5, prompt_ignore_length=1),
                    hf.NoRepeatNGramLogitsProcessor(size + 1),
                    hf.EncoderNoRepeatNGramLogitsProcessor(size + 1, torch.tensor([source])),
                    hf.NoBadWordsLogitsProcessor([[1, 10], [11]]),
                    hf.MinNewTokensLengthLogitsProcessor(start, 3, 7),
                    hf.ForcedEOSTokenLogitsProcessor(limit, 12),
                    hf.ExponentialDecayLengthPenalty((4, 1.3), 7, start),
                    hf.SuppressTokensLogitsProcessor([8]),
                    hf.SuppressTokensAtBeginLogitsProcessor([9], start),
                ]
            )
            logits = chance.standard_normal((1, 13)).astype(np.float32)
            expected = theirs(torch.tensor([history]), torch.tensor(logits))[0]
            found = rules.scores(logits[0], history, Row(start, limit, 1, source))
            np.testing.assert_allclose(found, expected, 1e-5, 1e-6)

    def test_a_tie_is_what_the_format_cannot_tell_apart(self):
        self.assertTrue(TOLERANCES["fp16"].is_tie(-100, -100.15))
        self.assertFalse(TOLERANCES["fp16"].is_tie(-100, -100.2))
        self.assertFalse(TOLERANCES["fp16"].is_tie(10, 9.9))
        self.assertFalse(TOLERANCES["fp16"].is_tie(10, -np.inf))
        self.assertFalse(TOLERANCES["fp32"].is_tie(-100, -100.01))
