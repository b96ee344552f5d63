"""The starter's structure: every part of Fast-FoundationStereo, thin enough to commit."""

import itertools
import math

import torch
from torch import nn

from enginesmith.models.stereo.network.aggregation import FeatureGate, Guided, Hourglass, Merge
from enginesmith.models.stereo.network.channel_attention import CrossCovariance, SplitAttention
from enginesmith.models.stereo.network.context import Context
from enginesmith.models.stereo.network.cost_volume import CostVolume
from enginesmith.models.stereo.network.features import FeaturePyramid, SkipUpsample
from enginesmith.models.stereo.network.instance_norm import InstanceNorm2d
from enginesmith.models.stereo.network.layers import ChannelNorm, ChannelScale, Residual
from enginesmith.models.stereo.network.lookup import Lookup, LookupTables
from enginesmith.models.stereo.network.model import StereoNetwork
from enginesmith.models.stereo.network.transformer import DisparityTransformer, HeadAttention
from enginesmith.models.stereo.network.update import ConvGru, MotionEncoder, SelectiveGru, Update
from enginesmith.models.stereo.network.upsampling import UpsamplingWeights

# The widest range that training shows it; the table of disparity codes ends there.
LARGEST_MAX_DISP = 256

_MAPS = (32, 48, 64, 96)  # Channels of the encoder at 1/4, 1/8, 1/16 and 1/32
_MATCHING = 64  # Channels that are correlated
_GROUPS = 8
_VOLUMES = (8, 16, 32, 48)  # Channels of the hourglass at the same scales
_HIDDEN = 32
_LEVELS, _RADIUS = 2, 4

SETTINGS = {
    "corr_levels": _LEVELS,
    "corr_radius": _RADIUS,
    "hidden_dims": [_HIDDEN],
    "max_disp": LARGEST_MAX_DISP,
    "n_downsample": 2,
    "n_gru_layers": 1,
    "valid_iters": 8,
}


def starter_network() -> StereoNetwork:
    """An untrained starter."""
    return StereoNetwork(
        features=_features(),
        volume=CostVolume(nn.Conv2d(_MATCHING, 4, 1), _GROUPS, normalize=True),
        stem=_guided(_conv3d(_GROUPS + 8, _VOLUMES[0]), _gate(_MATCHING, _VOLUMES[0])),
        hourglass=_hourglass(),
        classifier=nn.Conv3d(_VOLUMES[0], 1, 3, padding=1),
        context=Context(
            state=nn.Conv2d(_MATCHING, _HIDDEN, 3, padding=1),
            features=nn.Conv2d(_MATCHING, _HIDDEN, 3, padding=1),
            channel_gate=nn.Sequential(_relu_conv(_HIDDEN, 8, 1), nn.Conv2d(8, _HIDDEN, 1)),
            choice=nn.Conv2d(2, 1, 7, padding=3, bias=False),
        ),
        tables=LookupTables(_LEVELS),
        lookup=Lookup(_RADIUS),
        update=_update(),
        upsampling=UpsamplingWeights(
            state=nn.Sequential(_relu_conv(_HIDDEN, 32), _relu_conv(32, 32)),
            detail=nn.Sequential(_conv2d(3, 16, stride=2), _conv2d(16, 16)),
            merge=SkipUpsample(
                nn.Sequential(nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.LeakyReLU()),
                "concat",
                _relu_conv(32, 32),
            ),
            out=nn.ConvTranspose2d(32, 9, 4, 2, 1),
        ),
    )


def _features() -> FeaturePyramid:
    stages = [nn.Sequential(_residual2d(_MAPS[0]))]
    decoder = []
    for fine, coarse in itertools.pairwise(_MAPS):
        stages.append(nn.Sequential(_conv2d(fine, coarse, stride=2), _convnext(coarse)))
        up = _normed(nn.ConvTranspose2d(coarse, fine, 4, 2, 1, bias=False), fine)
        width = _MATCHING if fine == _MAPS[0] else fine
        decoder.append(SkipUpsample(up, "concat", _conv2d(2 * fine, width)))
    stages[-1].append(_split_attention(_MAPS[-1]))
    # Overlapping kernels keep the sub-pixel phase that a 4x4 patch stem loses, and the instance
    # norm takes out each camera's own exposure.
    stem = nn.Sequential(
        nn.Conv2d(3, 24, 5, 2, 2, bias=False, padding_mode="replicate"),
        InstanceNorm2d(24, affine=True),
        nn.LeakyReLU(),
        _conv2d(24, 24),
        _conv2d(24, _MAPS[0], stride=2),
    )
    heads = [nn.Conv2d(_MATCHING, _MATCHING, 1), nn.Identity(), nn.Identity(), nn.Identity()]
    return FeaturePyramid(
        stem, nn.ModuleList(stages), nn.ModuleList(decoder[::-1]), nn.ModuleList(heads)
    )


def _hourglass() -> Hourglass:
    steps = list(zip(_VOLUMES, _VOLUMES[1:], _MAPS[1:], strict=False))
    down = [
        _guided(_conv3d(fine, coarse, stride=2), _separable(coarse), _gate(guide, coarse))
        for fine, coarse, guide in steps
    ]
    up = [
        Merge(_enlarge3d(coarse, fine), "sum", _guided(_separable(fine), _gate(guide, fine)))
        for (fine, coarse, _), guide in zip(steps[1:], _MAPS[1:], strict=False)
    ]
    width = _VOLUMES[0]
    branch = nn.Sequential(
        nn.Conv3d(width, width, 4, stride=4),
        _transformer(width),
        nn.Upsample(scale_factor=4.0, mode="nearest"),
    )
    last = Merge(branch, "sum", _guided(_conv3d(width, width)))
    enlarge = _enlarge3d(_VOLUMES[1], width)
    return Hourglass(nn.ModuleList(down), nn.ModuleList(up[::-1]), enlarge, last, True)


def _transformer(width: int) -> DisparityTransformer:
    rows = torch.arange(LARGEST_MAX_DISP // 16)[:, None]
    codes = 0.1 * torch.sin(rows * math.pi / 2 ** torch.arange(1, width + 1))
    query, key, value, out = (nn.Linear(width, width) for _ in range(4))
    mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
    layers = nn.Sequential(Residual(HeadAttention(query, key, value, out, 2)), Residual(mlp))
    return DisparityTransformer(nn.Parameter(codes), False, layers)


def _update() -> Update:
    taps = _LEVELS * (_VOLUMES[0] + 1) * (2 * _RADIUS + 1)
    small, large = (
        ConvGru(*(nn.Conv2d(n, _HIDDEN, k, padding=k // 2) for n in (48, 48, 48 + _HIDDEN)))
        for k in (1, 3)
    )
    return Update(
        motion=MotionEncoder(
            costs=nn.Sequential(_relu_conv(taps, 48, 1), _relu_conv(48, 40)),
            disparity=nn.Sequential(_relu_conv(1, 16, 7), _relu_conv(16, 16)),
            out=_relu_conv(56, 31, 1),
        ),
        gru=SelectiveGru(_relu_conv(_HIDDEN + 32, 48), _relu_conv(48 + _HIDDEN, 48), small, large),
        head=nn.Sequential(_relu_conv(_HIDDEN, 32), nn.Conv2d(32, 1, 3, padding=1)),
    )


def _relu_conv(inputs: int, outputs: int, kernel: int = 3) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2), nn.ReLU())


def _normed(conv: nn.Module, channels: int) -> nn.Module:
    return nn.Sequential(conv, nn.SyncBatchNorm(channels), nn.LeakyReLU())


def _conv2d(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return _normed(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), outputs)


def _conv3d(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return _normed(nn.Conv3d(inputs, outputs, 3, stride, 1, bias=False), outputs)


def _enlarge3d(inputs: int, outputs: int) -> nn.Module:
    return _normed(nn.ConvTranspose3d(inputs, outputs, 4, 2, 1, bias=False), outputs)


def _separable(width: int) -> nn.Module:
    spatial = nn.Conv3d(width, width, (1, 3, 3), padding=(0, 1, 1), bias=False)
    along_disparity = nn.Conv3d(width, width, (5, 1, 1), padding=(2, 0, 0), bias=False)
    return Residual(nn.Sequential(_normed(spatial, width), _normed(along_disparity, width)))


def _residual2d(width: int) -> nn.Module:
    return Residual(nn.Sequential(_conv2d(width, width), _conv2d(width, width)))


def _mlp(width: int) -> nn.Module:
    return nn.Sequential(
        ChannelNorm(nn.LayerNorm(width)),
        nn.Conv2d(width, 2 * width, 1),
        nn.GELU(),
        nn.Conv2d(2 * width, width, 1),
        ChannelScale(nn.Parameter(torch.full((width,), 0.5))),
    )


def _convnext(width: int) -> nn.Module:
    return Residual(nn.Sequential(nn.Conv2d(width, width, 5, padding=2, groups=width), _mlp(width)))


def _split_attention(width: int, heads: int = 4) -> nn.Module:
    half = width // 2
    attention = CrossCovariance(
        nn.Conv2d(width, 3 * width, 1),
        nn.Parameter(torch.ones(heads, 1, 1)),
        nn.Conv2d(width, width, 1),
        heads,
    )
    return SplitAttention(
        nn.ModuleList([nn.Conv2d(half, half, 3, padding=1, groups=half)]),
        None,
        nn.Sequential(ChannelNorm(nn.LayerNorm(width)), attention),
        _mlp(width),
    )


def _gate(features: int, channels: int) -> FeatureGate:
    return FeatureGate(nn.Sequential(_relu_conv(features, 32, 1), nn.Conv2d(32, channels, 1)))


def _guided(*blocks: nn.Module) -> Guided:
    return Guided(nn.ModuleList(blocks))
