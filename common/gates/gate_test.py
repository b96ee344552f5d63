import math

import numpy as np
import onnx_ir as ir
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.gate import Case, judge, record
from enginesmith.common.gates.metrics import Metric, metrics_of, relative_error


def verdict(expected, found, limit=0.1, metrics=None):
    case = Case(Sample("s", {}), {"y": np.array(expected)})
    return judge(
        "g", "", [case], lambda _: {"y": np.array(found)}, metrics or [relative_error(limit)]
    ).gate


class GateTest(parameterized.TestCase):
    def test_the_figure_is_the_relative_l2_error(self):
        self.assertAlmostEqual(verdict([3.0, 4.0], [3.0, 4.5]).figures[0].value, 0.1)
        self.assertEqual(verdict([3.0, 4.0], [3.0, 4.5], 0.11).status, "passed")
        self.assertEqual(verdict([3.0, 4.0], [3.0, 4.5], 0.09).status, "failed")

    @parameterized.parameters(
        ([1.0, 2.0], [1.0, math.nan], "NaN"),
        ([1.0, 2.0], [1.0, math.inf], "infinity"),
        ([1.0, -math.inf], [1.0, math.inf], "infinity"),
        ([1.0, -math.inf], [1.0, 0.0], "is inf"),
        ([1.0, 1.0], [1.0], "shape"),
        ([0.0, 0.0], [0.0, 1e-9], "is inf"),
    )
    def test_some_faults_fail_under_any_limit(self, expected, found, reason):
        gate = verdict(expected, found, limit=1e9)
        self.assertEqual(gate.status, "failed")
        self.assertIn(reason, gate.reason)

    def test_nan_fails_in_every_float_type(self):
        for kind in ir.DataType.BFLOAT16, ir.DataType.FLOAT16, ir.DataType.FLOAT8E4M3FN:
            sides = (np.array(values, kind.numpy()) for values in ([1, 2], [1, math.nan]))
            self.assertIn("NaN", verdict(*sides, limit=1e9).reason)

    def test_an_infinity_that_both_have_is_no_error(self):
        self.assertEqual(verdict([1.0, -math.inf], [1.0, -math.inf]).figures[0].value, 0)

    def test_whole_number_outputs_are_judged_by_the_share_that_differs(self):
        self.assertEqual(verdict([1, 2, 3, 4], [1, 2, 3, 900]).figures[0].value, 0.25)

    def test_a_metric_with_no_evidence_does_not_pass(self):
        gate = verdict([1.0], [1.0], metrics=[Metric("boxes", 1, lambda _: math.nan)])
        self.assertEqual(gate.status, "failed")
        self.assertIn("nothing to compare", gate.reason)

    def test_the_worst_sample_decides_and_is_named(self):
        samples = [
            Sample(name, {"x": np.array([x])}) for name, x in (("a", 1.1), ("b", 3.0), ("c", 1.0))
        ]
        cases = record(lambda _: {"x": np.array([1.0])}, samples, "")
        figure = judge("g", "", cases, lambda inputs: inputs, [relative_error(1)]).gate.figures[0]
        self.assertEqual((figure.value, figure.sample), (2, "b"))

    def test_no_samples_and_a_reference_with_nan_are_bad_input(self):
        with self.assertRaisesRegex(InputError, "at least one sample"):
            judge("g", "", [], dict, [relative_error(1)])
        with self.assertRaisesRegex(InputError, "'y' holds NaN on s"):
            record(lambda _: {"y": np.array([math.nan])}, [Sample("s", {})], "")

    def test_a_case_is_analysed_against_itself_once_for_all_its_metrics(self):
        case, seen = Case(Sample("s", {}), {"y": np.ones(2)}), []
        limits = {"a": (1, ""), "b": (1, "")}
        for metric in metrics_of(lambda c: seen.append(id(c)) or {"a": 0, "b": 0}, limits):
            metric.measure(case.compared(lambda _: case.expected))
        self.assertLen(seen, 1)
