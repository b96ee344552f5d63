"""An exported graph does what its module does, for every input, or the export is refused."""

import contextlib
import dataclasses
import math
import types
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from absl.testing import parameterized
from torch import nn
from torchvision import transforms

import enginesmith
from enginesmith import Axis, InputError, StageError
from enginesmith.common.export.tracing import onnx_export
from enginesmith.common.gates import trials
from enginesmith.tests.support.small_modules import ModuleCase, Net, recipe

EXPORTERS = ("dynamo", "torchscript")
TIME = {"x": {1: Axis("time", 2, 20, 100)}}


def silence(x, layer):
    return layer(x) * 0 if x.abs().max() < 1e-3 else layer(x)


def clipped(x, layer):
    return layer(x) / max(x.max().item(), 100.0)


def none_found(x, layer):
    return layer(x) + (1 if len(x[x > -50]) else 0)


def caught(x, layer):
    try:
        if x.abs().max() > 100:
            raise OverflowError
    except OverflowError:
        x = x / 100
    return layer(x)


def checked(x, layer):
    assert x.isfinite().all(), "a hole"
    if x.max() > 1e9 or x.shape[-1] != 8:
        raise ValueError("too large")
    return layer(x) * (2 if layer.weight.sum() > 0 and x.shape[2] == 8 else 3)


def after_a_gru(x, net):
    return net(x)[0].sum(1) * (2 if x.shape[1] % 32 == 0 else 1)


def as_a_number(x, layer):
    return layer(x)[:, : math.floor(x.shape[1] * 0.7)]


class BranchTest(ModuleCase):
    def assert_refused(self, function, made):
        line = function.__code__.co_firstlineno + 1
        with self.assertRaisesRegex(StageError, f"faithful_export_test.py:{line}"):
            self.export(made, until="onnx")

    @parameterized.product(function=(silence, none_found), exporter=EXPORTERS)
    def test_a_branch_on_values_is_refused_with_its_line(self, function, exporter):
        self.assert_refused(function, recipe(function, exporter=exporter))

    @parameterized.parameters(*EXPORTERS)
    def test_so_is_a_check_whose_error_is_caught(self, exporter):
        line = caught.__code__.co_firstlineno + 2
        with self.assertRaisesRegex(StageError, f"faithful_export_test.py:{line}"):
            self.export(recipe(caught, exporter=exporter), until="onnx")

    @parameterized.parameters((clipped,), (as_a_number,))
    def test_so_is_a_number_that_torchscript_would_freeze(self, function):
        made = recipe(function, (1, 20, 8), exporter="torchscript", dynamic_axes=TIME)
        self.assert_refused(function, made)

    @parameterized.parameters(True, False)
    def test_a_branch_after_a_recurrent_layer_is_found(self, is_known):
        made = recipe(after_a_gru, (1, 20, 8), dynamic_axes=TIME)
        made.module.layer = nn.GRU(8, 8, batch_first=True)
        if not is_known:  # As when another operator fixes the length
            self.enter_context(mock.patch.object(onnx_export, "ShapesOnly", contextlib.nullcontext))
        self.assert_refused(after_a_gru, made)

    def test_checks_and_branches_on_what_is_fixed_are_no_such_thing(self):
        made = recipe(checked, (1, 20, 8), exporter="torchscript", dynamic_axes=TIME)
        self.assertEqual(self.export(made, until="onnx").heading, "PASSED")

    @parameterized.parameters(*EXPORTERS)
    def test_nor_are_checks_of_values_such_as_that_in_torchvisions_normalize(self, exporter):
        def normalised(x, layer):
            assert x.isfinite().all(), "a hole"
            if not (x < 1e9).all():
                raise ValueError("too large")
            return layer(transforms.Normalize([0.5] * 3, [0.2] * 3)(x))

        made = recipe(normalised, (1, 3, 8, 8), exporter=exporter)
        self.assertEqual(self.export(made, until="onnx").heading, "PASSED")


class Remembering(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.layer, self.step = nn.Linear(8, 8), step
        self.register_buffer("peak", torch.tensor(0.0))
        self.calls, self.last, self.frames = 0, None, []
        self.helper = types.SimpleNamespace(mean=torch.zeros(8))

    def forward(self, x):
        return self.layer(self.step(self, x))


def peak(m, x):
    return x / m.peak.copy_(torch.maximum(m.peak, x.abs().max()))


def warming_up(m, x):
    m.calls += 1
    return x if m.calls < 500 else -x


def difference(m, x):
    before, m.last = x if m.last is None else m.last, x
    return 2 * x - before


def history(m, x):
    m.frames.append(x)
    return sum(m.frames[-3:])


def in_a_helper(m, x):
    m.helper.mean = 0.9 * m.helper.mean + 0.1 * x.mean(0)
    return x - m.helper.mean


def cache_and_log(m, x):
    m.calls += 1
    m.frames.append(x)
    m.peak.copy_(x.max())
    if m.last is None:
        m.last = torch.arange(8.0)
    return x + m.last


class StateTest(ModuleCase):
    def exported(self, step, **fields):
        torch.manual_seed(0)
        self.module = Remembering(step)
        made = enginesmith.recipe_for(self.module, list(torch.randn(3, 2, 8)), **fields)
        try:
            return self.export(made, until="onnx")
        finally:
            now = self.module
            self.assertEqual((now.calls, now.last, now.frames, now.peak), (0, None, [], 0))
            self.assertFalse(now.helper.mean.any())

    @parameterized.parameters(
        (peak, "peak"),
        (warming_up, "calls"),
        (difference, "last"),
        (history, "frames"),
        (in_a_helper, "helper.mean"),
    )
    def test_state_is_refused_by_name_and_the_module_is_unchanged(self, step, name):
        with self.assertRaisesRegex(StageError, f"keeps state between calls, in {name},"):
            self.exported(step)

    @parameterized.parameters(*EXPORTERS)
    def test_a_cache_and_a_log_are_no_state(self, exporter):
        self.assertEqual(self.exported(cache_and_log, exporter=exporter).heading, "PASSED")


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    more: object
    loss: torch.Tensor | None = None


class OutputsTest(ModuleCase):
    def test_every_tensor_is_exported(self):
        def nested(x, _):
            return {"a_logits": x + 1, "a": Result(x + 2, types.SimpleNamespace(masks=[x + 3]))}

        self.export(recipe(nested, exporter="torchscript"), until="onnx")
        found = {name: array[0, 0] for name, array in self.results(np.zeros((2, 8))).items()}
        self.assertEqual(found, {"a_logits": 1, "a_logits_1": 2, "a_more_masks_0": 3})


def resized(**how):
    return lambda x, _: F.interpolate(x, **how)


ARITHMETIC = {
    "bilinear": resized(scale_factor=0.7, mode="bilinear"),
    "nearest": resized(scale_factor=(0.7, 2.3)),
    "corners": resized(scale_factor=0.7, mode="bilinear", align_corners=True),
    "recomputed": resized(scale_factor=0.7, mode="bilinear", recompute_scale_factor=True),
    "to a size": lambda x, _: F.interpolate(F.avg_pool2d(x, 3), size=x.shape[2:]),
    "negative": lambda x, _: x * ((x.shape[3] - x.shape[2]) // 3) + (x * 4).long() // 3,
}


class SizesTest(ModuleCase):
    @parameterized.parameters(
        *((kind, exporter) for kind in ARITHMETIC for exporter in EXPORTERS),
        ("exact", "dynamo"),
    )
    def test_every_size_gives_pytorchs_result(self, kind, exporter):
        function = ARITHMETIC.get(kind) or resized(scale_factor=0.7, mode="nearest-exact")
        axes = {"x": {2: Axis("height", 10, 20, 200)}}
        made = recipe(function, (1, 1, 20, 14), dynamic_axes=axes, exporter=exporter)
        self.export(made, until="onnx")
        model = enginesmith.load(self.folder / "m.onnx")
        for x in (torch.randn(1, 1, height, 14) for height in range(10, 201)):
            np.testing.assert_allclose(model(x=x)["output"], function(x, None), atol=2e-4)

    @parameterized.parameters(*EXPORTERS)
    def test_atan2_is_pytorchs_on_the_axes(self, exporter):
        made = recipe(lambda x, _: torch.atan2(x[0], x[1]), (2, 16), exporter=exporter)
        self.export(made, until="onnx")
        values = torch.tensor([0.0, -0.0, 2.0, -2.0])
        x = torch.cartesian_prod(values, values).T
        np.testing.assert_allclose(self.results(x.numpy())["output"], torch.atan2(*x), atol=1e-6)

    def test_the_axes_are_tried_apart(self):
        """Both files are right wherever rows and columns grow together."""
        axes = {"x": {0: Axis("rows", 2, 4, 3000), 1: Axis("columns", 2, 4, 3000)}}
        right = recipe(lambda x, _: x * 2, (4, 4), dynamic_axes=axes)
        wrong = Net(lambda x, _: x * (2 + torch.sym_max(x.shape[0] // x.shape[1] - 1000, 0)))
        with self.assertRaisesRegex(enginesmith.GateError, "rows 3000 and columns 2"):
            self.export(dataclasses.replace(right, module=wrong, reference=right.module))

    @parameterized.parameters(
        (8 * torch.export.Dim("tiles", min=2, max=8),),
        (Axis("8*tiles", 16, 32, 64),),
        (Axis("8*tiles", 16, 32, 64, step=8),),
    )
    def test_the_contract_has_the_step(self, axis):
        def tiled(x, layer):
            return layer(x.reshape(1, x.shape[1] // 8, 8))

        report = self.export(recipe(tiled, (1, 32), dynamic_axes={"x": {1: axis}}))
        self.assertEqual(report.contract["steps"], {"8*tiles": 8})
        for name in ("m.report.json", "m_fp16.onnx"):
            model = enginesmith.load(self.folder / name)
            self.assertEqual(model(x=torch.ones(1, 56))["output"].shape, (1, 7, 8))
            with self.assertRaisesRegex(InputError, "verified for 16 to 64 in steps of 8"):
                model(x=torch.ones(1, 20))

    def test_the_contract_ends_at_the_largest_size_that_was_tried(self):
        self.enter_context(mock.patch.object(trials, "_MOST_VALUES", 8000))
        axes = {"x": {1: Axis("time", 2, 20, 5000)}}
        made = recipe(lambda x, layer: layer(x), (1, 20, 8), dynamic_axes=axes)
        report = self.export(made, until="engine")
        most = report.contract["axes"]["time"][2]
        self.assertBetween(most, 500, 1000)
        self.assertEqual({max(g.evidence.sizes["time"]) for g in report.gates[:2]}, {most})
        self.assertEqual(report.engine.profiles[0]["x"][2], [1, 5000, 8])
        with self.assertRaisesRegex(InputError, f"verified for 2 to {most}"):
            enginesmith.load(report.path)(x=torch.ones(1, most + 1, 8))

        long = enginesmith.Sample("long", {"x": torch.randn(1, 5000, 8).numpy()})
        report = self.export(dataclasses.replace(made, samples=[*made.samples, long]))
        self.assertEqual(report.contract["axes"]["time"], [2, 20, 5000])
