"""ONNX's own test of every operator, through `fp16`: no crash, no false pass, no false reason."""

import collections
import contextlib
import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from absl.testing import absltest
from onnx.backend.test.case.node import collect_testcases

from enginesmith.common.base.arrays import has_nan, is_float
from enginesmith.common.graph import testing
from enginesmith.common.runners.onnx_runtime import quiet_options, session_runner
from enginesmith.tests.support import commands

BUDGET = 0.01
RANDOM = re.compile("bernoulli|training_dropout")
ON_INTEGERS = re.compile("DynamicQuantize|Integer|QLinear")


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | float | int) else value


def savable(array):
    if array.dtype.name == "float8_e5m2":  # NumPy writes a header for it that it cannot read.
        return array.view("V1")
    return array.astype(str) if array.dtype == object else array


def run_whole(path, feed):
    """In a plain session, which shares nothing with the emulation; None if it cannot."""
    with contextlib.suppress(Exception):
        session = onnxruntime.InferenceSession(path, quiet_options(), ["CPUExecutionProvider"])
        return leaves(session_runner(session)(feed))
    return None


def leaves(results):
    if isinstance(results, list | tuple):
        return [leaf for result in results for leaf in leaves(result)]
    return [] if results is None else [np.asarray(results)]


def error(wanted, found):
    if not is_float(wanted):
        return float(np.mean(wanted != found)) if wanted.size else 0
    finite = np.isfinite(wanted)
    a, b = (side[finite].astype(np.float64) for side in (wanted, found))
    return np.linalg.norm(a - b) / max(np.linalg.norm(a), 1e-300)


def is_all_tensors(model):
    return all(value.type.HasField("tensor_type") for value in model.graph.input)


def has_no_float32_result(model):
    typed = onnx.shape_inference.infer_shapes(model).graph
    made = {name for node in typed.node if node.op_type != "Constant" for name in node.output}
    results = (value for value in (*typed.output, *typed.value_info) if value.name in made)
    return all(value.type.tensor_type.elem_type != onnx.TensorProto.FLOAT for value in results)


class NodeTests(absltest.TestCase):
    def test_each_converts_rightly_or_is_refused_for_a_reason_that_holds(self):
        with warnings.catch_warnings(action="ignore"):
            cases = collect_testcases(None)
        cases = [case for case in cases if re.search(os.environ.get("CASES", ""), case.name)]
        counts = collections.Counter()
        for case in cases:
            with self.subTest(case.name):
                counts[self.outcome(case, Path(self.create_tempdir("case")))] += 1
        print(
            f"{len(cases)} cases:", *(f"{n} {kind}" for kind, n in counts.most_common()), sep="\n  "
        )
        self.assertGreater(counts["converted"], 0.4 * len(cases))

    def outcome(self, case, folder):
        model, values = case.model, map(as_array, case.data_sets[0][0])
        feed = dict(zip((value.name for value in model.graph.input), values, strict=False))
        source, half = testing.saved(folder, model), folder / "half.onnx"
        arrays = {k: a for k, a in feed.items() if isinstance(a, np.ndarray)}
        np.savez(folder / "s.npz", **{name: savable(array) for name, array in arrays.items()})
        done = commands.enginesmith("fp16", source, "--samples", folder / "s.npz", "-o", half, "-q")
        self.assertNotIn("Unexpected", done.err)
        wanted = run_whole(source, feed)
        if done.status:
            return self.refusal(done.err, model, wanted)
        if wanted is None and any(array.dtype.name == "bfloat16" for array in arrays.values()):
            return "passed its gate; a plain session cannot be fed bfloat16"
        found = run_whole(half, feed)
        self.assertIsNotNone(found)
        for a, b in () if RANDOM.search(case.name) else zip(wanted, found, strict=True):
            self.assertEqual((a.shape, a.dtype), (b.shape, b.dtype))
            self.assertLessEqual(error(a, b), BUDGET)
        return "left in FP32" if "Nothing was converted" in done.out else "converted"

    def refusal(self, said, model, wanted):
        reasons = {
            "only tensors can be fed": lambda: not is_all_tensors(model),
            "nothing to convert": lambda: has_no_float32_result(model),
            "already 8-bit": lambda: any(ON_INTEGERS.search(n.op_type) for n in model.graph.node),
            "Cannot run|cannot load": lambda: wanted is None,
            "holds NaN": lambda: wanted is None or any(map(has_nan, wanted)),
            "zero or empty|is empty": lambda: wanted is None or not any(a.any() for a in wanted),
        }
        for words, holds in reasons.items():
            if re.search(words, said):
                self.assertTrue(holds(), said)
                return f"refused: {words}"
        self.assertRegex(said, "fp32_share is .* is FP32: ")
        return "refused: too little can be FP16"
