"""The export's rewrites change no result, on ordinary inputs or on extreme ones."""

import numpy as np
import torch
from absl.testing import parameterized
from torch import nn

import enginesmith
from enginesmith.tests.support.small_modules import ModuleCase, recipe

EXPORTERS = ("dynamo", "torchscript")
NEARLY_IDLE = {
    "plus": lambda x: x + 1e-9,
    "plus_first": lambda x: torch.tensor(3e-12) + x,
    "minus": lambda x: x - 1e-9,
    "times": lambda x: x * 1.000005,
    "over": lambda x: x / 0.999995,
    "two_clamps": lambda x: x.clamp(-1, 1).clamp(2, 3) + x,
    "negative_clamp": lambda x: x.clamp(-3, -1).relu() + x,
    "idle": lambda x: (x * 1 + 0) / 1 - 0,
}
CHANNELS = 4


class Step(nn.Module):
    """One seeded choice among the shapes of code that the passes look for."""

    def __init__(self, chance):
        super().__init__()
        self.kind, self.number = (
            chance.integers(9),
            float(chance.choice([1e-9, 0.5, 1, 1.00001, 3])),
        )
        groups, size = int(chance.choice([1, 1, 2])), int(chance.choice([1, 3]))
        self.conv, self.twin = (
            nn.Conv2d(CHANNELS, CHANNELS, size, padding=size // 2, groups=groups, bias=bias)
            for bias in chance.random(2) < 0.7
        )
        self.plain, self.norm = nn.Conv2d(CHANNELS, CHANNELS, 3), nn.BatchNorm2d(CHANNELS)
        self.norm.running_mean.normal_(), self.norm.running_var.uniform_(0.5, 2)
        self.scale = nn.Parameter(
            torch.randn([(CHANNELS, 1, 1), (CHANNELS,), ()][chance.integers(3)])
        )
        self.register_buffer("order", torch.tensor(chance.permutation(CHANNELS)))

    def forward(self, x):
        return [
            lambda: self.conv(x) * self.scale,
            lambda: self.conv(x * self.number),
            lambda: self.conv(x[:, self.order]) + x[:, :, self.order],
            lambda: self.conv(x).sigmoid() - self.twin(x).sigmoid(),
            lambda: self.norm(self.conv(x)).relu().clamp(max=self.number + 1),
            lambda: self.plain(nn.functional.pad(x, (1, 1, 2, 0), value=self.number - 1)),
            lambda: x / (x.abs().amax(1, keepdim=True) + self.number),
            lambda: x.transpose(1, 2).reshape(x.shape).permute(0, 3, 1, 2) * self.number + x,
            lambda: (x.double() + self.number).float() + x[:, torch.arange(CHANNELS)],
        ][self.kind]()


class FunctionTest(ModuleCase):
    @parameterized.parameters(*EXPORTERS)
    def test_no_constant_is_matched_within_a_tolerance(self, exporter):
        made = recipe(lambda x, _: {n: f(x) for n, f in NEARLY_IDLE.items()}, exporter=exporter)
        self.export(made, until="onnx")
        x = torch.tensor([[0.0, 1e-10, 1, -7, 1e6, 0.3, -2, 2.5]] * 2)
        for name, found in self.results(x.numpy()).items():
            np.testing.assert_allclose(found, NEARLY_IDLE[name](x), rtol=2e-7, err_msg=name)

    def test_silence_and_a_row_of_zeros_give_pytorchs_finite_result(self):
        def guarded(x, layer):
            scaled = layer(x / (x.abs().amax(1, keepdim=True) + 1e-9))
            return {"scaled": scaled, "level": layer((x.square() + 1e-9).log())}

        self.export(made := recipe(guarded))
        for file, tolerance in (("m.onnx", 1e-5), ("m_fp16.onnx", 0.03)):
            found = self.results(np.zeros((2, 8)), file)
            for name, wanted in made.module(torch.zeros(2, 8)).items():
                np.testing.assert_allclose(found[name], wanted.detach(), atol=tolerance)

    def test_a_graph_that_lost_a_guard_fails_on_a_probe(self):
        def normalised(guard):
            return recipe(lambda x, layer: layer(x / (x.abs().max() + guard)))

        self.export(normalised(0), until="onnx", output=self.folder / "bare.onnx")
        with self.assertRaisesRegex(enginesmith.GateError, "on the probe 'zeros'"):
            self.export(normalised(1e-9), reuse={"onnx": self.folder / "bare.onnx"})

    @parameterized.parameters(*range(12))
    def test_a_seeded_random_module_keeps_its_function(self, seed):
        torch.manual_seed(seed)
        chance, shape = np.random.default_rng(seed), (2, *[CHANNELS] * 3)
        steps = nn.Sequential(*(Step(chance) for _ in range(6))).eval()
        made = recipe(lambda x, _: x, shape, exporter=EXPORTERS[seed % 3 > 0])
        made.module.steps, made.module.function = steps, lambda x, _: steps(x)
        self.export(made, until="onnx", skip_check=True)
        for scale in (0, 1e-9, 1, 100):
            x = scale * torch.randn(shape)
            wanted = steps(x).detach().numpy()
            found = self.results(x.numpy())["output"]
            np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())
