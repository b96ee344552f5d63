"""The forms written for export against the plain definitions, at sizes the references lack."""

import torch
import torch.nn.functional as F
from absl.testing import parameterized
from torch import nn

from enginesmith.models.stereo.network.channel_attention import CrossCovariance
from enginesmith.models.stereo.network.cost_volume import CostVolume, correlation, shifted
from enginesmith.models.stereo.network.instance_norm import InstanceNorm2d
from enginesmith.models.stereo.network.lookup import Lookup, LookupTables, Tables
from enginesmith.models.stereo.network.transformer import HeadAttention


class LeanFormsTest(parameterized.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    @parameterized.parameters((8, 16), (24, 8), (64, 40))
    def test_the_band_of_a_product_is_the_correlation(self, width, depth):
        left, right = torch.randn(2, 2, 3, 4, 5, width)
        copies = torch.stack([F.pad(right, (d, 0))[..., :width] for d in range(depth)], dim=3)
        torch.testing.assert_close(
            correlation(left.movedim(2, 4), right.movedim(2, 4), depth),
            (left[:, :, :, None] * copies).sum(2),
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
        found = Lookup(radius)(disparity, Tables(volume, LookupTables(levels)(pair), levels))
        torch.testing.assert_close(found, torch.cat(expected, 3).movedim(3, 1), atol=1e-4, rtol=0)

    def test_dividing_the_products_is_normalising_the_features_even_zero_ones(self):
        pair = torch.randn(4, 12, 3, 16) * (torch.rand(4, 1, 3, 16) > 0.2)
        unit = F.normalize(pair.unflatten(1, (3, 4)), dim=2).flatten(1, 2)
        found, wanted = (
            CostVolume(nn.Identity(), 3, normalize)(features, 8)[:, :3]
            for normalize, features in ((True, pair), (False, unit))
        )
        torch.testing.assert_close(found, wanted)

    @parameterized.parameters(True, False)
    def test_one_product_of_all_channels_is_each_heads_attention(self, bias):
        qkv, out, x = nn.Conv2d(6, 18, 1, bias=bias), nn.Conv2d(6, 6, 1), torch.randn(2, 6, 4, 5)
        layer = CrossCovariance(qkv, nn.Parameter(torch.randn(2, 1, 1)), out, 2)
        query, key, value = qkv(x).view(2, 3, 2, 3, 20).unbind(1)
        cosines = F.normalize(query, dim=3) @ F.normalize(key, dim=3).mT
        wanted = out(((cosines * layer.temperature).softmax(3) @ value).view_as(x))
        torch.testing.assert_close(layer(x), wanted)

    def test_sums_of_products_are_attention_among_heads(self):
        layers, x = [nn.Linear(6, 6, bias=n != 1) for n in range(4)], torch.randn(5, 6)
        mixed = F.scaled_dot_product_attention(*(layer(x).view(5, 2, 3) for layer in layers[:3]))
        torch.testing.assert_close(HeadAttention(*layers, 2)(x), layers[3](mixed.flatten(1)))

    @parameterized.parameters((0, 1), (300, 1), (30, 0))
    def test_instance_norm_holds_on_a_bright_or_flat_map(self, mean, deviation):
        layer, x = (
            InstanceNorm2d(3, affine=True).eval(),
            torch.randn(2, 3, 40, 50) * deviation + mean,
        )
        weights = [nn.init.normal_(weight).double() for weight in (layer.weight, layer.bias)]
        wanted = F.instance_norm(x.double(), None, None, *weights)
        torch.testing.assert_close(layer(x).double(), wanted, atol=1e-4, rtol=0)
