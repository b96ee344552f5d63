"""The forms written for export against the plain definitions, at sizes the references lack."""

import torch
import torch.nn.functional as F
from absl.testing import parameterized
from torch import nn

from enginesmith.models.stereo.network.cost_volume import correlation, shifted
from enginesmith.models.stereo.network.lookup import Lookup, LookupTables
from enginesmith.models.stereo.network.update import MotionEncoder


class LeanFormsTest(parameterized.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    @parameterized.parameters((8, 16), (24, 8), (64, 40))
    def test_the_band_of_a_product_is_the_correlation(self, width, depth):
        left, right = torch.randn(2, 2, 3, 4, 5, width)
        copies = torch.stack([F.pad(right, (d, 0))[..., :width] for d in range(depth)], dim=3)
        torch.testing.assert_close(
            correlation(left, right, depth), (left[:, :, :, None] * copies).sum(2)
        )
        torch.testing.assert_close(shifted(right[:, 0], depth), copies[:, 0])

    @parameterized.parameters((1, 4), (2, 1), (3, 2))
    def test_gathers_equal_grid_sample_even_far_outside_the_range(self, levels, radius):
        volume, pair = torch.randn(2, 3, 14, 2, 12), torch.randn(4, 5, 2, 12)
        disparity = torch.rand(2, 1, 2, 12) * 50 - 18
        left, right = F.normalize(pair, dim=1).chunk(2)
        rows = volume.permute(0, 3, 4, 1, 2).reshape(48, 3, 1, 14)
        pairs = torch.einsum("bchw,bchv->bhwv", left, right).reshape(48, 1, 1, 12)
        expected = []
        for level in range(levels):
            for table, centre in ((rows, disparity), (pairs, torch.arange(12) - disparity)):
                table = F.avg_pool2d(table, (1, 2**level))
                x = centre.reshape(48, 1, 1) / 2**level + torch.arange(-radius, radius + 1)
                grid = torch.stack([x / (table.shape[3] - 1) * 2 - 1, x * 0], dim=3)
                expected.append(
                    F.grid_sample(table, grid, align_corners=True).reshape(2, 2, 12, -1)
                )
        costs, lookup = torch.cat(expected, dim=3), Lookup(radius)
        weight, bias = torch.randn(5, costs.shape[3]), torch.randn(5)
        tables = LookupTables(levels)(volume, pair)
        found = lookup(disparity, tables, lookup.weights(weight, bias, levels))
        wanted = F.linear(costs, weight, bias).permute(0, 3, 1, 2)
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)

    @parameterized.parameters(1, 3)
    def test_the_encoders_first_layer_is_applied_once_whatever_its_kernel(self, kernel):
        layers = nn.Sequential(
            nn.Sequential(nn.Conv2d(6, 4, kernel, padding=kernel // 2), nn.ReLU())
        )
        encoder, costs = (
            MotionEncoder(layers, nn.Identity(), nn.Identity()),
            torch.randn(1, 6, 3, 3),
        )
        projected = F.linear(costs.movedim(1, 3), *encoder.first_layer(6)).movedim(3, 1)
        torch.testing.assert_close(encoder(projected, costs[:, :0]), layers(costs))
