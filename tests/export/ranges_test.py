"""An export is true over its whole range, and for every output."""

import dataclasses
import json
from unittest import mock

import numpy as np
import onnx
import torch
from absl.testing import parameterized

import enginesmith
from enginesmith import Axis, EngineOptions
from enginesmith.models.pipeline.engine_stage import EngineStage
from enginesmith.tests.support.small_modules import ModuleCase, recipe

BATCH = {"x": {0: Axis("batch", 1, 2, 16)}}


def above_four(x, layer):
    return layer(x) * 2 if x.shape[0] > 4 else layer(x)


def at_eleven(x, layer):
    return layer(x) * (1.00001 if x.size(0) == 11 else 1)


def at_one(x, layer):
    return layer(x) - layer(x).mean(0) if x.shape[0] - 1 else layer(x)


def by_its_length(x, layer):
    return layer(x) / len(x)


def only_even(x, layer):
    if x.shape[0] % 2:
        raise ValueError("pairs are needed")
    return layer(x)


class BranchTest(ModuleCase):
    @parameterized.product(
        (
            {"function": above_four, "sizes": "1 to 4, and not for batch 5"},
            {"function": at_eleven, "sizes": "1 to 10, 12 to 16, and not for batch 11"},
            {"function": at_one, "sizes": "2 to 16, and not for batch 1"},
            {"function": by_its_length, "sizes": "2, and not for batch 1"},
        ),
        exporter=("dynamo", "torchscript"),
    )
    def test_a_branch_in_the_range_is_refused_with_its_line(self, function, sizes, exporter):
        line = function.__code__.co_firstlineno + 1
        said = f"ranges_test.py:{line}.*true for batch {sizes}"
        with self.assertRaisesRegex(enginesmith.StageError, said):
            self.export(recipe(function, dynamic_axes=BATCH, exporter=exporter))
        self.assertEmpty(list(self.folder.iterdir()))

    def test_a_branch_on_two_axes_is_refused(self):
        axes = {"x": {0: Axis("rows", 1, 2, 300), 1: Axis("columns", 1, 5, 900)}}
        made = recipe(lambda x, f: -f(x) if x.shape[0] == x.shape[1] + 7 else f(x), (2, 5, 8))
        with self.assertRaisesRegex(enginesmith.StageError, "columns 5 and rows 12"):
            self.export(dataclasses.replace(made, dynamic_axes=axes))

    def test_the_range_that_counts_is_the_engines(self):
        narrow = recipe(above_four, dynamic_axes={"x": {0: Axis("batch", 1, 2, 4)}})
        self.export(narrow)
        with self.assertRaisesRegex(enginesmith.StageError, "not for batch 5"):
            self.export(narrow, until="engine", engine=EngineOptions(axes={"batch": (1, 2, 8)}))
        options = EngineOptions(axes={"batch": (1, 2, 3)})
        report = self.export(recipe(above_four, dynamic_axes=BATCH), engine=options)
        self.assertEqual(report.contract["axes"], {"batch": [1, 2, 3]})

    def test_a_check_of_the_input_is_no_branch(self):
        report = self.export(recipe(only_even, dynamic_axes={"x": {0: Axis("batch", 2, 2, 8)}}))
        self.assertEqual(report.contract["steps"], {"batch": 2})
        with self.assertRaisesRegex(enginesmith.InputError, "(?s)cannot do batch 1.*pairs"):
            self.export(recipe(only_even, dynamic_axes=BATCH))


class RangeTest(ModuleCase):
    def test_fp16_holds_at_the_largest_size_and_the_contract_is_stored(self):
        axes = {"x": {1: Axis("length", 1, 16, 4096)}}
        made = recipe(lambda x, f: (f(x).abs() * 100 + 50).sum(1), (1, 16, 8), dynamic_axes=axes)
        report, x = self.export(made), torch.randn(1, 4096, 8)
        found = self.results(x.numpy(), "m_fp16.onnx")["output"]
        np.testing.assert_allclose(found, made.module(x).detach(), rtol=0.01)
        for gate in report.gates:
            self.assertContainsSubset([1, 16, 17, 256, 4096], gate.evidence.sizes["length"])
        wanted = {"x": {"type": "float32", "shape": [1, "length", 8]}}
        for name in ("m.onnx", "m_fp16.onnx"):
            stored = {p.key: p.value for p in onnx.load(self.folder / name).metadata_props}
            self.assertEqual(json.loads(stored["enginesmith.contract"]), report.contract)
        self.assertEqual(report.contract["inputs"], wanted)


class OutputsTest(ModuleCase):
    @parameterized.parameters("dynamo", "torchscript")
    def test_a_name_that_is_a_key_keeps_its_tensor(self, exporter):
        def three(x, _):
            return {"p": x + 1, "q": x + 2, "r": x + 3}

        self.export(recipe(three, outputs=["q", "other", "p"], exporter=exporter), until="onnx")
        found = {name: array[0, 0] for name, array in self.results(np.zeros((2, 8))).items()}
        self.assertEqual(list(found.items()), [("q", 2), ("other", 3), ("p", 1)])

    def test_an_output_that_no_metric_reads_gets_the_default(self):
        def two(x, layer):
            return {"logits": layer(x), "depth": (x + 2000) - 2000}

        def apart(c):
            return float(np.abs(c.candidate["logits"] - c.reference["logits"]).max())

        made = recipe(two, fp16_metrics=[enginesmith.Metric("apart", 0.1, apart)])
        self.export(made)
        x = made.samples[0].inputs["x"]
        np.testing.assert_allclose(self.results(x, "m_fp16.onnx")["depth"], x, atol=0.01)
        blind = enginesmith.Fp16Options("blocklist")
        with self.assertRaisesRegex(enginesmith.GateError, "other_outputs_error is"):
            self.export(made, fp16=blind)
        self.export(made, fp16=blind, limits={"other_outputs_error": 5})
        with self.assertRaisesRegex(enginesmith.InputError, "read every output"):
            self.export(recipe(two), limits={"other_outputs_error": 5})

    def test_the_limit_of_a_tf32_engine_can_be_changed(self):
        made, limits = recipe(lambda x, f: f(x)), {"fp16_error": 0.1}
        options = {"until": "engine", "precision": "fp32", "limits": limits}
        with mock.patch.object(
            EngineStage, "judge", autospec=True, side_effect=SystemExit
        ) as judge:
            self.assertRaises(
                SystemExit, self.export, made, engine=EngineOptions(tf32=True), **options
            )
        self.assertEqual(judge.call_args.args[0]._criteria.metrics[0].limit, 0.1)
        with self.assertRaisesRegex(enginesmith.InputError, "no such metric"):
            self.export(made, **options)
