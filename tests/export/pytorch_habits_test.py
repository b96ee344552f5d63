"""Ordinary modules and ordinary arguments work, or are refused with their cause."""

import os
import subprocess
import sys

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from absl.testing import parameterized
from torch import nn

import enginesmith
from enginesmith import Axis, InputError
from enginesmith.tests.support.small_modules import ModuleCase, Net, recipe

EXPORTERS = ("dynamo", "torchscript")
UNEXPORTABLE = """
import torch, enginesmith
class Spectrum(torch.nn.Module):
    def forward(self, x):
        return torch.linalg.svdvals(x)
class Branch(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x
for kind, exporter in ((Spectrum, "dynamo"), (Spectrum, "torchscript"), (Branch, "dynamo")):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Sequential(kind()))
    try:
        made = enginesmith.recipe_for(model, [torch.randn(8, 8)], exporter=exporter)
        enginesmith.export_recipe(made, enginesmith.ExportOptions("m.onnx"))
    except enginesmith.StageError as error:
        print(str(error).splitlines()[1])
"""


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn, self.head = kind(8, 16, batch_first=True, bidirectional=True), nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def plain(x, layer):
    return layer(x)


class ModulesTest(ModuleCase):
    @parameterized.parameters(nn.LSTM, nn.GRU)
    def test_a_recurrent_layer_with_dynamic_time_reaches_an_engine(self, kind):
        torch.manual_seed(0)
        module, axes = Recurrent(kind), {"x": {0: "batch", 1: Axis("time", 2, 6, 40)}}
        samples = list(torch.randn(3, 2, 6, 8))
        report = enginesmith.export(module, samples, self.folder / "m.onnx", dynamic_axes=axes)
        self.assertEqual(report.engine.profiles[0]["x"][2], [8, 40, 8])
        x = torch.randn(3, 23, 8)
        np.testing.assert_allclose(self.results(x.numpy())["output"], module(x).detach(), atol=1e-5)

    @parameterized.parameters(*EXPORTERS)
    def test_a_random_module_is_judged_on_the_same_draws_and_stays_random(self, exporter):
        def noisy(x, layer):
            coins = [torch.bernoulli(torch.full((8,), 0.5)) for _ in range(2)]
            noise = torch.randn_like(x) + torch.rand(8) + coins[0] - 2 * coins[1]
            return layer(x) + noise + F.dropout(x, 0.3, training=True)

        self.assertEqual(self.export(recipe(noisy, exporter=exporter)).heading, "PASSED")
        operators = [node.op_type for node in onnx.load(self.folder / "m.onnx").graph.node]
        self.assertLen([op for op in operators if op.startswith(("Random", "Bernoulli"))], 4)

    def test_a_failed_export_names_module_and_line_and_prints_nothing(self):
        (script := self.folder / "net.py").write_text(UNEXPORTABLE)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        done = subprocess.run(
            [sys.executable, script],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        spectrum, branch = (
            f"  in Spectrum (1.0), at {script}:5",
            f"  in Branch (1.0), at {script}:8",
        )
        self.assertEqual(done.stdout.splitlines(), [spectrum, spectrum, branch])
        self.assertNotIn("graph", done.stderr.lower())

    def test_a_slice_assignment_and_a_warp_are_written_as_every_tensorrt_reads_them(self):
        def warped(x, layer):
            y = layer(x).clone()
            y[:, 1:2] = y[:, 1:2] * 2
            return F.grid_sample(y, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False)

        report = self.export(recipe(warped, (1, 3, 8, 8), opset=20))
        for name in ("m.onnx", "m_fp16.onnx"):
            nodes = {node.op_type: node for node in onnx.load(self.folder / name).graph.node}
            self.assertNotIn("reduction", [a.name for a in nodes["ScatterND"].attribute])
            self.assertNotIn("mode", [a.name for a in nodes["GridSample"].attribute])
        self.assertEmpty(report.notes)

    def test_what_cannot_be_respelled_gets_a_note(self):
        def warped(x, _layer):
            return F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "bicubic", align_corners=False)

        report = self.export(recipe(warped, (1, 3, 8, 8), opset=20), until="onnx")
        self.assertRegex(report.notes[0], "silently takes the GridSample .* nearest-neighbour")


class ArgumentsTest(ModuleCase):
    def exported(self, function=plain, shapes=((2, 8),), **arguments):
        samples = [torch.randn(shape) for shape in shapes]
        return enginesmith.export(
            Net(function), samples, f"{self.folder}/m.onnx", until="onnx", **arguments
        )

    @parameterized.parameters(
        ({"x": {0: "batch"}, "output": {0: "batch"}}, {"batch": [1, 2, 8]}),
        ({"x": [0]}, {"x_0": [1, 2, 8]}),
        ({"x": {-2: torch.export.Dim("rows", min=2, max=5), 1: None}}, {"rows": [2, 2, 5]}),
    )
    def test_dynamic_axes_in_pytorchs_spellings(self, axes, ranges):
        self.assertEqual(self.exported(dynamic_axes=axes).contract["axes"], ranges)

    def test_a_named_axis_takes_its_range_from_the_samples(self):
        report = self.exported(
            shapes=[(1, n, 8) for n in (5, 3, 9)], dynamic_axes={"x": {1: "time"}}
        )
        self.assertEqual(report.contract["axes"], {"time": [3, 5, 9]})

    @parameterized.parameters(
        ({"dynamic_axes": {"x": {1: "width"}}}, r"needs a range.*Axis\('width'"),
        ({"dynamic_axes": {"y": {0: "batch"}}}, "do not exist"),
        ({"dynamic_axes": {"x": {0: torch.export.Dim.AUTO}}}, "Give a name"),
        ({"dynamic_axes": {"x": "batch"}}, "write dynamic_axes="),
        ({"dynamic_axes": ["x"]}, "a dict by input name"),
        ({"budget": "0.01"}, "The budget is a finite number"),
    )
    def test_another_argument_is_an_input_error(self, arguments, cause):
        with self.assertRaisesRegex(InputError, cause):
            self.exported(**arguments)

    def test_a_string_is_a_path_or_one_name(self):
        made = recipe(plain, outputs="logits", keep_fp32="Gemm", min_fp16_share=0)
        self.export(made)
        again = enginesmith.Fp16Options(plan=f"{self.folder}/m.plan.json", keep_fp32="Gemm")
        report = self.export(
            made,
            output=f"{self.folder}/n.onnx",
            fp16=again,
            reuse={"onnx": f"{self.folder}/m.onnx"},
        )
        self.assertEqual(list(report.contract["outputs"]), ["logits"])
        with self.assertRaisesRegex(InputError, "output cannot be 3"):
            enginesmith.ExportOptions(3)

    def test_bfloat16_goes_in_and_comes_out(self):
        module, samples = (
            Net(lambda x, layer: layer(x.float()).bfloat16()),
            [torch.randn(2, 8).bfloat16()],
        )
        report = enginesmith.export(module, samples, self.folder / "m.onnx", until="fp16")
        self.assertEqual(report.contract["outputs"]["output"]["type"], "bfloat16")

    def test_a_module_on_another_device_is_refused(self):
        with self.assertRaisesRegex(InputError, r"layer.weight is on meta, and has no values"):
            enginesmith.export(Net(plain).to("meta"), [torch.randn(2, 8)], self.folder / "m.onnx")
