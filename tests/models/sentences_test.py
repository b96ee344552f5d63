"""`-t sentence-similarity`, on a tiny BERT with seeded weights, against the formulas in NumPy."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers
from absl.testing import parameterized

import enginesmith
from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.graph.testing import noise
from enginesmith.models.hf.embeddings import neighbours, sentences
from enginesmith.tests.support import commands, tiny_models

POOLED = {
    "cls": lambda real: real[0],
    "max": lambda real: real.max(0),
    "mean": lambda real: real.mean(0),
    "mean_sqrt_len_tokens": lambda real: real.sum(0) / len(real) ** 0.5,
    "weightedmean": lambda real: np.average(real, 0, np.arange(len(real)) + 1),
    "lasttoken": lambda real: real[-1],
}
WEIGHTS = {"linear.weight": noise(0, 6, 32, scale=0.2), "linear.bias": noise(1, 6)}


class SentencesTest(parameterized.TestCase):
    def checkpoint(self, **changed):
        folder = tiny_models.save("BertModel", Path(self.create_tempdir()))
        kinds = changed.pop("kinds", ("Transformer", "Pooling", "Dense", "Normalize"))
        files = {
            "modules.json": [
                {"type": f"sentence_transformers.models.{kind}", "path": kind * bool(index)}
                for index, kind in enumerate(kinds)
            ],
            "Pooling/config.json": {
                "pooling_mode_mean_tokens": True,
                "pooling_mode_cls_token": True,
            },
            "Dense/config.json": {"in_features": 32, "out_features": 6},
            "sentence_bert_config.json": {"max_seq_length": 20},
        }
        for name, content in (files | changed).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content), encoding="utf-8-sig")
        safetensors.numpy.save_file(WEIGHTS, folder / "Dense/model.safetensors")
        return "export", "hf", "-m", folder, "-o", folder.parent / "out" / "m.onnx"

    def test_the_graph_has_the_checkpoints_own_steps_at_any_length_and_padding(self):
        words = self.checkpoint()
        flags = "-t", "sentence-similarity", "--dynamic-batch", "--dynamic-sequence", "--json"
        report = json.loads(commands.succeeding(*words, *flags).out)
        judged = [figure["metric"] for figure in report["gates"][1]["figures"]]
        self.assertContainsSubset(["cosine_distance", "neighbours_swapped"], judged)
        bert = transformers.BertModel.from_pretrained(words[3])

        def expected(ids):
            real = bert(torch.tensor([ids])).last_hidden_state[0].detach().numpy()
            joined = np.concatenate([real[0], real.mean(0)])
            dense = np.tanh(WEIGHTS["linear.weight"] @ joined + WEIGHTS["linear.bias"])
            return dense / np.linalg.norm(dense)

        model, rows = enginesmith.load(words[-1]), [list(range(5, 5 + n)) for n in (48, 1, 7)]
        ids = np.array([np.pad(row, (0, 48 - len(row))) for row in rows])
        found = model(input_ids=ids, attention_mask=ids.clip(0, 1), token_type_ids=ids * 0)
        self.assertEqual(list(found), ["last_hidden_state", "sentence_embedding"])
        np.testing.assert_allclose(found["sentence_embedding"], [*map(expected, rows)], atol=1e-5)
        np.testing.assert_allclose(
            model.predict("a " * 30)["vector"], expected([2, *[5] * 18, 3]), atol=1e-5
        )

    @parameterized.parameters(*POOLED)
    def test_each_pooling_leaves_out_the_padding_on_either_side(self, mode):
        tokens, mask = noise(0, 3, 5, 4), np.array([[1] * 5, [1, 1, 0, 0, 0], [0, 0, 1, 1, 1]])
        found = sentences.SentenceHead([mode], [])(torch.tensor(tokens), torch.tensor(mask))
        expected = [POOLED[mode](row[real == 1]) for row, real in zip(tokens, mask, strict=True)]
        np.testing.assert_allclose(found, expected, atol=1e-6)

    def test_feature_extraction_keeps_its_output_and_points_to_the_embedding(self):
        report = json.loads(commands.succeeding(*self.checkpoint(), "--until=onnx", "--json").out)
        self.assertEqual(list(report["contract"]["outputs"]), ["last_hidden_state"])
        self.assertIn("use -t sentence-similarity", " ".join(report["notes"]))

    @parameterized.parameters(
        ({"kinds": ("Transformer", "Pooling", "CNN")}, "models.CNN of"),
        ({"kinds": ("Transformer",)}, "lists no Pooling"),
        ({"Pooling/config.json": {"pooling_mode": "median"}}, "pooling 'median'"),
        ({"Dense/config.json": {"in_features": 3, "out_features": 6}}, "size mismatch"),
        (
            {
                "Dense/config.json": {
                    "in_features": 32,
                    "out_features": 6,
                    "activation_function": "os.abort",
                }
            },
            "not torch.nn's",
        ),
    )
    def test_a_module_that_is_not_known_is_an_error(self, changed, cause):
        self.assertIn(
            cause, commands.refusal(*self.checkpoint(**changed), "-t", "sentence-similarity")
        )

    def test_neighbours_that_change_places_fail_however_small_the_angle(self):
        def at(*degrees):
            return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)

        (metric,) = neighbours.metrics("n", at(0, 40, -41), "v", "fp16")
        self.assertEqual(metric.measure(Comparison({}, {"v": at(0)}, {"v": at(1)})), 0)
        self.assertAlmostEqual(metric.measure(Comparison({}, {"v": at(0)}, {"v": at(-1)})), 100 / 3)
