import numpy as np
from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.common.runners.survey import Survey


class ProductsTest(parameterized.TestCase):
    @parameterized.parameters(
        ("MatMul", (5, 2, 3), (3, 4), 5 * 2 * 3 * 4),
        ("Gemm<transA=1>", (3, 2), (3, 4), 2 * 3 * 4),
        ("Conv<group=2>", (1, 4, 5, 5), (6, 2, 3, 3), 3 * 3 * 6 * 2 * 9),
        ("ConvTranspose<strides=[2,2]>", (1, 4, 5, 5), (4, 3, 2, 2), 25 * 4 * 3 * 4),
        ('Einsum<equation="...ij,...kj->...ik">', (5, 2, 3), (5, 4, 3), 5 * 2 * 3 * 4),
        ('Einsum<equation="ij,jk">', (2, 3), (3, 4), 2 * 3 * 4),
    )
    def test_multiply_adds_are_those_of_the_definition(self, operator, first, second, expected):
        text = f"g (float[] a, float[] b) => (float[] y) {{ y = {operator}(a, b) }}"
        survey = Survey(testing.prepared(text))
        survey({"a": np.ones(first, np.float32), "b": np.ones(second, np.float32)})
        self.assertEqual(survey.macs.total(), expected)
