import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample, TensorSpec
from enginesmith.common.gates.inputs.sizes import stretched
from enginesmith.common.graph.contract import Contract

SPEC = TensorSpec(np.dtype(np.int64), ("batch", "length"))
TEXTS = Contract({"ids": SPEC, "mask": SPEC}, {})


def texts(*rows):
    """1 begins a text, 2 ends it and 0 is padding."""
    return [Sample("", {"ids": np.array([row]), "mask": np.sign([row])}) for row in rows]


class StretchedTest(parameterized.TestCase):
    @parameterized.parameters(
        (10, [[1, 7, 8, 9, 7, 8, 9, 7, 8, 2], [1, 5, 5, 5, 5, 2, 0, 0, 0, 0]]),
        (4, [[1, 7, 8, 2], [1, 5, 2, 0]]),
        (1, [[1], [1]]),
    )
    def test_each_text_keeps_its_ends_and_has_padding_only_after_them(self, length, expected):
        samples = texts([1, 7, 8, 9, 2, 0], [1, 5, 2, 0, 0, 0])
        found = stretched(samples, TEXTS, {"batch": 2, "length": length}).inputs
        self.assertEqual(found["ids"].tolist(), expected)
        self.assertEqual(found["mask"].tolist(), np.sign(expected).tolist())

    def test_padding_on_the_left_stays_there(self):
        samples = texts([1, 7, 8, 2], [0, 0, 1, 2])
        found = stretched(samples, TEXTS, {"batch": 2, "length": 6}).inputs
        self.assertEqual(found["mask"].tolist(), [[1] * 6, [0, 0, 0, 1, 1, 1]])

    @parameterized.parameters(
        ("key_padding_mask", [[0, 0, 0, 1], [0, 1, 1, 1]], [[0] * 6, [0, 0, 1, 1, 1, 1]]),
        ("ignored", [[0, 0, 0, 0], [0, 0, 1, 1]], [[0] * 6, [0, 0, 0, 1, 1, 1]]),
        ("padding_mask", [[1, 1, 1, 1], [1, 1, 0, 0]], [[1] * 6, [1, 1, 1, 0, 0, 0]]),
    )
    def test_a_mask_may_mark_the_padding_or_what_is_real(self, name, rows, expected):
        contract = Contract({name: TensorSpec(np.dtype(bool), ("batch", "length"))}, {})
        found = stretched([Sample("", {name: np.array(rows, bool)})], contract, {"length": 6})
        self.assertEqual(found.inputs[name].tolist(), expected)

    def test_a_causal_mask_leaves_the_tokens_unlike_each_other(self):
        inputs = {"ids": np.array([[4, 5, 6]]), "mask": np.triu(np.ones((3, 3), bool), 1)}
        contract = Contract({"ids": SPEC, "mask": TensorSpec(np.dtype(bool), ("length",) * 2)}, {})
        found = stretched([Sample("", inputs)], contract, {"length": 5}).inputs
        self.assertEqual(found["ids"].tolist(), [[4, 5, 6, 4, 5]])
        self.assertFalse(found["mask"].diagonal().any())

    @parameterized.parameters(
        ("lengths", [5, 2], 3, [3, 2]),
        ("used", [6, 2], 3, [3, 2]),
        ("index", [5, 2], 3, [2, 2]),
        ("index", [5, 2], 9, [5, 2]),
        ("timestep", [900, 2], 3, [900, 2]),
    )
    def test_lengths_and_indices_stay_within_their_axis(self, name, values, length, expected):
        inputs = {"ids": np.ones((2, 6), np.int64), name: np.array(values)}
        contract = Contract({"ids": SPEC, name: TensorSpec(np.dtype(np.int64), ("batch",))}, {})
        found = stretched([Sample("", inputs)], contract, {"length": length})
        self.assertEqual(found.inputs[name].tolist(), expected)
