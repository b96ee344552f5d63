"""Fast-FoundationStereo (Wen et al.): features, cost volume, hourglass, recurrent refinement.

The classes of this package fix only how data flows. Every width, kernel and block list is a
constructor argument, since each published checkpoint was searched and pruned differently.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from enginesmith.models.stereo.conventions import PIXEL_DEVIATION, PIXEL_MEAN
from enginesmith.models.stereo.network.aggregation import Guided, Hourglass
from enginesmith.models.stereo.network.block import Block
from enginesmith.models.stereo.network.context import Context
from enginesmith.models.stereo.network.cost_volume import CostVolume
from enginesmith.models.stereo.network.features import FeaturePyramid
from enginesmith.models.stereo.network.lookup import Lookup, LookupTables, Tables
from enginesmith.models.stereo.network.readout import (
    SCALE,
    ConvexUpsample,
    Correct,
    ExpectedDisparity,
)
from enginesmith.models.stereo.network.update import Update
from enginesmith.models.stereo.network.upsampling import UpsamplingWeights


class Estimate(NamedTuple):
    """The result, and the intermediate values that training supervises."""

    disparity: Tensor  # (B, 1, H, W), pixels
    steps: list[Tensor]  # The first guess and each refinement: (B, 1, H/4, W/4), coarse pixels
    logits: Tensor  # (B, max_disp/4, H/4, W/4)


class StereoNetwork(Block):
    """Left-view disparity from a rectified pair."""

    features: FeaturePyramid
    volume: CostVolume
    stem: Guided
    hourglass: Hourglass
    classifier: nn.Module
    context: Context
    tables: LookupTables
    lookup: Lookup
    update: Update
    upsampling: UpsamplingWeights

    def __post_init__(self) -> None:
        self.first_guess = ExpectedDisparity()
        self.correct = Correct()
        self.full_size = ConvexUpsample()

    def forward(self, left: Tensor, right: Tensor, max_disp: int, iterations: int) -> Estimate:
        """Takes two normalised RGB images, (B, 3, H, W)."""
        pyramid = self.features(torch.cat([left, right]))
        pair = pyramid[0]
        fine, *coarse = (level[: len(left)] for level in pyramid)
        # These come first, so that the features need not stay in memory beside the volumes.
        correlation = self.tables(pair)
        state, context, choice = self.context(fine)

        volume = self.stem(self.volume(pair, max_disp // SCALE), fine)
        volume = self.hourglass(volume, coarse)
        logits = self.classifier(volume).squeeze(1)
        steps = [self.first_guess(logits)]

        tables = Tables(volume, correlation, self.tables.levels)
        for _ in range(iterations):
            disparity = steps[-1].detach()
            costs = self.lookup(disparity, tables)
            state, correction = self.update(state, context, choice, costs, disparity)
            steps.append(self.correct(disparity, correction))
        return Estimate(self.full_size(steps[-1], self.upsampling(state, left)), steps, logits)


def normalized(images: Tensor) -> Tensor:
    """RGB images (B, 3, H, W) on the 0..255 scale, as the network takes them."""
    mean, deviation = (
        torch.tensor(values, device=images.device).view(3, 1, 1)
        for values in (PIXEL_MEAN, PIXEL_DEVIATION)
    )
    return (images.float() - mean) / deviation
