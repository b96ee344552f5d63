import torch
from absl.testing import absltest
from torch import nn

from enginesmith.common.base.errors import InputError
from enginesmith.models.imx.quantisation import tracing
from enginesmith.models.imx.quantisation.layers import require_supported
from enginesmith.models.imx.quantisation.memory import estimate
from enginesmith.models.imx.sources.classifier import Normalising


class Decoder(nn.Module):
    """Asks for sizes as real models do, and has a constant on the left."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.grid = nn.Buffer(torch.arange(64.0))

    def forward(self, x):
        assert x.shape[1] == 3
        offsets, scores = self.conv(x + x).chunk(2, 1)
        places = (self.grid - offsets.view(x.size(0), 2, -1) * 2) * 8
        return places.transpose(1, 2), (scores + scores).sigmoid()


class TracingTest(absltest.TestCase):
    def test_the_graph_is_the_module_at_any_batch_size(self):
        module = Normalising(
            nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Flatten()), [0.4] * 3, [0.2, 0.3, 0.4]
        )
        for model in (Decoder(), module):
            x = torch.rand(3, 3, 8, 8)
            wanted = model(x)
            torch.testing.assert_close(tracing.trace(model, (3, 8, 8))(x), wanted)
            torch.testing.assert_close(model(x), wanted)

    def test_only_the_arithmetic_with_the_grid_and_after_it_gets_16_bits(self):
        self.assertEqual(
            tracing.coordinate_nodes(tracing.trace(Decoder(), (3, 8, 8))), ["sub", "mul_1"]
        )

    def test_the_estimate_is_a_little_over_what_the_converter_reports(self):
        """Its figures for these two networks at 224 px."""
        for stem, width, reported in (
            ([nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU()], 64, 979_456),
            (
                [nn.Conv2d(3, 16, 3, 2, 1), nn.SiLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.SiLU()],
                32,
                583_680,
            ),
        ):
            model = nn.Sequential(
                *stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)
            )
            self.assertBetween(
                estimate(tracing.trace(model, (3, 224, 224)), []).run_time / reported, 1, 1.15
            )

    def test_a_layer_that_the_chip_lacks_is_named(self):
        model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Softplus())
        with self.assertRaisesRegex(InputError, "unsupported layer.*Softplus.* in 1"):
            require_supported(tracing.trace(model, (3, 8, 8)), (3, 8, 8))
