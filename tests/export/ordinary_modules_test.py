"""What `torch.export` takes is exported, and what cannot be is refused with its cause."""

import dataclasses
import types
import warnings
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import torch
import torch.nn.functional as F
from absl.testing import parameterized
from torch import nn
from torch.ao import quantization

import enginesmith
from enginesmith import Axis, GateError, InputError, StageError
from enginesmith.common.graph.files import load_model
from enginesmith.common.runners.choose import runner_for
from enginesmith.models.pipeline.onnx_stage import OnnxStage
from enginesmith.tests.support.small_modules import ModuleCase, Net, recipe

EXPORTERS = ("dynamo", "torchscript")

SIDE = {"x": {1: Axis("side", 1, 6, 12)}}


class Case(ModuleCase):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        self.enter_context(warnings.catch_warnings(action="ignore"))

    def exported(self, module, samples, until="onnx", **fields):
        return self.export(enginesmith.recipe_for(module, samples, **fields), until=until)

    def assert_gives(self, expected, **inputs):
        found = runner_for(self.folder / "m.onnx")({n: t.numpy() for n, t in inputs.items()})
        for mine, theirs in zip(found.values(), expected, strict=True):
            np.testing.assert_allclose(mine, theirs.detach(), atol=1e-5, strict=True)


@dataclasses.dataclass(frozen=True)
class Frame:
    image: torch.Tensor
    gain: float
    depth: torch.Tensor | None = None


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, frame, state, mode, *more):
        y = self.layer(frame.image) * frame.gain + state["h"][1] - more[0].shift
        return {"y": y if mode == "plain" else -y, "state": {"h": [state["h"][0]]}}


def stream_sample(gain=2.0):
    a, b, c, d = torch.randn(4, 1, 4)
    return Frame(a, gain), {"h": (b, c)}, "negated", types.SimpleNamespace(shift=d)


class ArgumentsTest(Case):
    @parameterized.parameters(*EXPORTERS)
    def test_containers_are_flattened_and_constants_stay_constant(self, exporter):
        module = Stream()
        report = self.exported(module, [stream_sample(), stream_sample()], exporter=exporter)
        self.assertEqual(list(report.contract["outputs"]), ["y", "state_h_0_out"])
        self.assertEqual((report.exporter, report.fallback_reason), (exporter, ""))
        a, b, c, d = torch.randn(4, 1, 4)
        expected = -(module.layer(a) * 2 + c - d), b
        self.assert_gives(expected, frame_image=a, state_h_0=b, state_h_1=c, more_0_shift=d)
        nodes = onnx.load(self.folder / "m.onnx").graph.node
        self.assertIn("layer", [entry.value for node in nodes for entry in node.metadata_props])

    def test_a_dict_that_names_no_parameter_is_the_argument(self):
        made = enginesmith.recipe_for(Net(None), [{"left": torch.ones(1), "right": torch.ones(1)}])
        self.assertEqual(list(made.samples[0].inputs), ["x_left", "x_right"])

    def test_a_constant_that_varies_is_refused(self):
        with self.assertRaisesRegex(InputError, "'frame_gain' is 3.0, and in the first sample 2.0"):
            enginesmith.recipe_for(Stream(), [stream_sample(), stream_sample(3.0)])

    def test_a_sample_that_is_complex_or_on_the_meta_device_is_refused(self):
        with self.assertRaisesRegex(InputError, "'x' is on the meta device"):
            enginesmith.recipe_for(Net(None), [torch.empty(2, 8, device="meta")])
        with self.assertRaisesRegex(InputError, "'x' is complex"):
            enginesmith.recipe_for(Net(None), [torch.ones(2, dtype=torch.cfloat).conj()])

    @parameterized.parameters(torch.float16, torch.bfloat16)
    def test_a_16_bit_module_is_exported_from_a_float32_copy(self, dtype):
        module = Net(lambda x, layer: layer(x.to(dtype))).to(dtype)
        self.exported(module, [torch.randn(2, 8).to(dtype)], exporter="torchscript")
        x, (weight, bias) = torch.randn(2, 8), module.parameters()
        self.assertEqual(weight.dtype, dtype)
        self.assert_gives([x @ weight.float().T + bias.float()], x=x)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding)


class OperatorsTest(Case):
    def test_an_encoder_with_a_padding_mask(self):
        def sample(length, used):
            return torch.randn(2, length, 8), torch.arange(length) >= torch.tensor(used)[:, None]

        module, axes = Tagger().eval(), {1: Axis("length", 2, 6, 12)}
        self.exported(module, [sample(6, [4, 5])], dynamic_axes={"x": axes, "padding": axes})
        x, padding = sample(9, [3, 0])
        self.assert_gives([module(x, padding)], x=x, padding=padding)
        self.assertTrue(torch.backends.mha.get_fastpath_enabled())

    @parameterized.product(exporter=EXPORTERS, kind=(torch.bool, torch.float32))
    def test_a_query_that_sees_no_key_gets_zeros(self, exporter, kind):
        def attending(x, _layer):
            seen = (x[:, None, None, :, 0] > 0) & torch.ones(6, 6, dtype=torch.bool).tril()
            mask = seen if kind == torch.bool else torch.where(seen, 0.0, -torch.inf)
            return F.scaled_dot_product_attention(*[x[:, None]] * 3, attn_mask=mask)

        self.export(made := recipe(attending, (2, 6, 8), exporter=exporter), until="onnx")
        x = torch.rand(2, 6, 8) * torch.tensor([-1, -1, 1, 1, 1, 1])[:, None]  # Padded on the left
        self.assertFalse(made.module(x)[:, :, :2].any())
        self.assert_gives([made.module(x)], x=x)

    def test_a_learnt_bias_of_an_attention_gets_no_such_guard(self):
        def attending(x, layer):
            return F.scaled_dot_product_attention(x, x, x, attn_mask=layer.weight[None, None] * 2)

        self.export(recipe(attending, (1, 2, 8, 4)), until="onnx")
        self.assertEqual(load_model(self.folder / "m.onnx").graph[-1].op_type, "MatMul")

    def test_a_grid_from_linspace_keeps_its_axis_dynamic(self):
        made = recipe(lambda x, _: x + torch.linspace(-1, 3, x.shape[1]), (2, 6), dynamic_axes=SIDE)
        self.export(made, until="onnx")
        self.assert_gives([torch.tensor([[-1.0, 0, 1, 2, 3]] * 2)], x=torch.zeros(2, 5))
        self.assert_gives([torch.full((2, 1), -1.0)], x=torch.zeros(2, 1))

    @parameterized.parameters(*EXPORTERS)
    def test_adaptive_pooling_and_chunks_are_right_at_every_size(self, exporter):
        def pooled(x, _layer):
            pools = F.adaptive_avg_pool2d(x, 3), F.adaptive_max_pool2d(x, (5, None))
            others = F.adaptive_max_pool2d(x, 1), F.interpolate(x, (3, 2), mode="area")
            return *pools, *others, *x.chunk(2, dim=-1), *x.tensor_split(2, 2)

        axes = {"x": {2: Axis("height", 2, 6, 20), 3: Axis("width", 2, 6, 20)}}
        self.export(
            recipe(pooled, (1, 2, 6, 6), dynamic_axes=axes, exporter=exporter), until="onnx"
        )
        for size in range(2, 21):
            x = torch.randn(1, 2, size, 22 - size)
            self.assert_gives(pooled(x, None), x=x)

    def test_bytes_that_are_moved_before_and_after_their_casts_reach_an_engine(self):
        def inverted(x, _layer):
            y = 255 - F.pad(x.permute(0, 3, 1, 2).flip(1), (1, 0)).float()[..., 1:]
            return y.to(torch.uint8).permute(0, 2, 3, 1)[0]

        x = torch.randint(256, (1, 4, 5, 3), dtype=torch.uint8)
        self.assertIsNotNone(self.exported(Net(inverted), [x], until="engine").engine)
        self.assert_gives([255 - x[0].flip(-1)], x=x)

    @parameterized.parameters(*EXPORTERS)
    def test_the_default_opset_rises_and_one_that_is_asked_for_does_not(self, exporter):
        def sampled(x, _layer):
            return F.grid_sample(x, x.permute(0, 2, 3, 4, 1).tanh(), align_corners=False)

        def warped(x, _layer):
            return F.affine_grid(x, [1, 1, 4, 4], align_corners=False)

        function, shape = (
            (sampled, (1, 3, 2, 2, 2)) if exporter == "dynamo" else (warped, (1, 2, 3))
        )
        made = recipe(function, shape, exporter=exporter)
        self.export(made, until="onnx")
        self.assertEqual(onnx.load(self.folder / "m.onnx").opset_import[0].version, 20)
        with self.assertRaisesRegex(StageError, "needs --opset 20"):
            self.export(made, until="onnx", opset=18)


def trained(config, width=8):
    layers = [part for n in (3, width, width) for part in (nn.Conv2d(n, width, 3), nn.ReLU())]
    module = nn.Sequential(quantization.QuantStub(), *layers)
    module.qconfig = config
    quantization.prepare_qat(module.train(), inplace=True)(x := torch.randn(4, 3, 32, 32))
    return module.eval(), list(x[:, None])


def symmetric(least):
    fake = quantization.FakeQuantize.with_args(quant_min=least, quant_max=127, dtype=torch.qint8)
    by_channel = quantization.MovingAveragePerChannelMinMaxObserver
    return quantization.QConfig(
        fake.with_args(qscheme=torch.per_tensor_symmetric),
        fake.with_args(qscheme=torch.per_channel_symmetric, observer=by_channel),
    )


class FakeQuantisationTest(Case):
    @parameterized.parameters((-128, "torchscript"), (-127, "dynamo"))
    def test_the_file_has_the_trained_scales_and_builds(self, least, exporter):
        module, samples = trained(symmetric(least), width=32)
        scale = module[1].weight_fake_quant.scale.clone()
        report = self.exported(module, samples, until="engine", exporter=exporter)
        graph = onnx.load(self.folder / "m.onnx").graph
        weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        scales = [weights[n.input[1]].tolist() for n in graph.node if n.op_type == "QuantizeLinear"]
        self.assertIn(scale.tolist(), scales)
        self.assertIsNotNone(report.engine)

    def test_a_scale_that_is_slightly_off_fails_the_gate(self):
        def spoil(model):
            first = next(node for node in model.graph if node.op_type == "QuantizeLinear")
            scale = first.inputs[1]
            scale.const_value = ir.tensor(np.array(scale.const_value.numpy() * 1.001))

        with self.assertRaisesRegex(GateError, "onnx_error"):
            self.exported(*trained(symmetric(-128)), exporter="torchscript", annotate=spoil)

    def test_asymmetric_scales_are_refused_for_an_engine(self):
        module, samples = trained(quantization.get_default_qat_qconfig("x86"))
        with self.assertRaisesRegex(StageError, "(?s)needs symmetric scales.*--until onnx"):
            self.exported(module, samples, until="engine", exporter="torchscript")


class TwoFaced(nn.Module):
    def forward(self, x):
        return x * (2 if torch.jit.is_tracing() else 3)


class FailuresTest(Case):
    def test_a_failed_gate_names_the_first_module_that_differs(self):
        stem = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU()
        module = nn.Sequential(*stem, nn.Sequential(nn.Tanh(), TwoFaced()), nn.Conv2d(4, 4, 1))
        with self.assertRaisesRegex(GateError, r"differs is TwoFaced \(3.1\). Look at its own"):
            self.exported(module, [torch.randn(1, 3, 4, 4)], exporter="torchscript")
        self.assertNotEmpty(list(self.folder.glob("m.failed.*")))
        self.exported(module[:3], [torch.randn(1, 3, 4, 4)], exporter="torchscript")
        self.assertEmpty(list(self.folder.glob("m.failed.*")))

    def test_a_module_that_magnifies_its_last_bits_is_blamed_in_place_of_the_export(self):
        made = recipe(lambda x, layer: torch.sin(1e6 * torch.erf(layer(x))), (9, 8))
        with self.assertRaisesRegex(GateError, "itself is unstable on .* --limit of onnx_error"):
            self.export(made, until="onnx")

    def test_an_axis_that_the_code_fixes_is_named_with_the_line(self):
        def by_column(x, _layer):
            return torch.stack([x[:, i] * i for i in range(x.shape[1])])

        line = by_column.__code__.co_firstlineno + 1
        with self.assertRaisesRegex(StageError, rf"'side' of 'x' .* at 6 \(.*_test.py:{line}\)"):
            self.export(recipe(by_column, (2, 6), dynamic_axes=SIDE), until="onnx")

    def test_what_the_builder_refuses_is_refused_before_any_gate(self):
        made = recipe(lambda x, layer: layer(x)[x[:, 0] > 0], (9, 8), exporter="torchscript")
        with (
            mock.patch.object(OnnxStage, "judge") as judge,
            self.assertRaisesRegex(StageError, "(?s)NonZero.*--until fp16"),
        ):
            self.export(made, until="engine")
        judge.assert_not_called()
