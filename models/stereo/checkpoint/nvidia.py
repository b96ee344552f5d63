"""Translates NVIDIA's pickled Fast-FoundationStereo, taking all of its structure from the file."""

from pathlib import Path
from typing import Any

from torch import nn

from enginesmith.common.base.errors import InputError
from enginesmith.models.stereo.checkpoint.blocks import TRANSLATORS, block, chain, guided
from enginesmith.models.stereo.checkpoint.pickled import Record, plain, read_records
from enginesmith.models.stereo.checkpoint.stored import Checkpoint
from enginesmith.models.stereo.checkpoint.torch_layers import LAYER_CLASSES, kind_of
from enginesmith.models.stereo.network.aggregation import Hourglass, Merge
from enginesmith.models.stereo.network.context import Context
from enginesmith.models.stereo.network.cost_volume import CostVolume
from enginesmith.models.stereo.network.features import FeaturePyramid, SkipUpsample
from enginesmith.models.stereo.network.lookup import Lookup, LookupTables
from enginesmith.models.stereo.network.model import StereoNetwork
from enginesmith.models.stereo.network.update import ConvGru, MotionEncoder, SelectiveGru, Update
from enginesmith.models.stereo.network.upsampling import UpsamplingWeights

_ROOTS = tuple(
    f"core.foundation_stereo.{n}" for n in ("FastFoundationStereo", "FoundationStereoLite")
)
# Classes that have one place in the network, where the code below reads their parts.
_FIXED = (
    *map(kind_of, (nn.ModuleList, nn.ModuleDict, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)),
    "core.distill_block.PostForwardHelper",
    "core.extractor.ContextNetSharedBackbone",
    "core.extractor.Feature",
    "core.foundation_stereo.hourglass",
    "core.submodule.ChannelAttentionEnhancement",
    "core.submodule.Conv2x",
    "core.submodule.Conv2x_IN",
    "core.submodule.FlashMultiheadAttention",
    "core.submodule.PositionalEmbedding",
    "core.submodule.SpatialAttentionExtractor",
    "core.update.BasicMotionEncoder",
    "core.update.BasicSelectiveMultiUpdateBlock",
    "core.update.RaftConvGRU",
    "core.update.SelectiveConvGRU",
    "timm.layers.drop.DropPath",
    "timm.layers.mlp.Mlp",
    "timm.models.edgenext.CrossCovarianceAttn",
    "timm.models.edgenext.PositionalEncodingFourier",
)


def read_nvidia(path: Path) -> Checkpoint:
    """Reads a `model_best_bp2_serialize.pth` without running any of its code."""
    root = read_records(path, {*_ROOTS, *_FIXED, *TRANSLATORS, *LAYER_CLASSES})
    if not isinstance(root, Record) or root.kind not in _ROOTS:
        found = root.kind if isinstance(root, Record) else type(root).__name__
        raise InputError(
            f"{path} holds a {found}, not a whole FastFoundationStereo module. A state dict does "
            "not record the searched structure; use the file model_best_bp2_serialize.pth."
        )
    try:
        settings = plain(root["args"])
        return Checkpoint(_network(root, settings).eval(), settings)
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:500]
        raise InputError(f"Cannot rebuild the network in {path}: {cause}.") from error


def _network(root: Record, settings: dict[str, Any]) -> StereoNetwork:
    update = root["update_block"]
    state, features = root["cnet"]["conv04"].children.values()
    # The commercial checkpoint has no `normalize`, and was trained with it on.
    normalize = bool(settings.get("normalize", True))
    return StereoNetwork(
        features=_features(root["feature"]),
        volume=CostVolume(block(root["proj_cmb"]), root.get("cv_group", 8), normalize),
        stem=guided(root["corr_stem"], root["corr_feature_att"]),
        hourglass=_hourglass(root["cost_agg"]),
        classifier=block(root["classifier"]),
        context=Context(
            block(state), block(features), block(root["cam"]["fc"]), block(root["sam"]["samconv"])
        ),
        tables=LookupTables(settings["corr_levels"]),
        lookup=Lookup(_radius(root, settings)),
        update=_update(update),
        upsampling=UpsamplingWeights(
            block(update["mask"]),
            block(root["stem_2"]),
            _skip_upsample(root["spx_2_gru"]),
            block(root["spx_gru"]),
        ),
    )


def _radius(root: Record, settings: dict[str, Any]) -> int:
    if root.get("dx") is None:
        return int(settings["corr_radius"])
    offsets = root["dx"].flatten().tolist()
    radius = len(offsets) // 2
    if offsets != list(range(-radius, radius + 1)):
        raise ValueError(f"the lookup offsets are {offsets}, not whole steps around 0")
    return radius


def _features(record: Record) -> FeaturePyramid:
    decoder = [record[f"deconv{scales}"] for scales in ("32_16", "16_8", "8_4")]
    return FeaturePyramid(
        block(record["stem"]),
        nn.ModuleList(block(stage) for stage in record["stages"].children.values()),
        nn.ModuleList(map(_skip_upsample, decoder)),
        nn.ModuleList(chain(record.get(f"conv{scale}")) for scale in (4, 8, 16, 32)),
    )


def _skip_upsample(record: Record) -> SkipUpsample:
    join = "concat" if record["concat"] else "sum"
    return SkipUpsample(block(record["conv1"]), join, block(record["conv2"]))


def _hourglass(record: Record) -> Hourglass:
    down = [
        guided(record[f"conv{step}"], record[f"feature_att_{scale}"])
        for step, scale in ((1, 8), (2, 16), (3, 32))
    ]

    def up(searched: str, enlarge: str, *filters: str) -> Merge:
        if record.get(searched) is not None:
            return _searched_merge(record[searched])
        return Merge(block(record[enlarge]), "concat", guided(*(record[n] for n in filters)))

    merges = [
        up("post32_to_16", "conv3_up", "agg_0", "feature_att_up_16"),
        up("post16_to_8", "conv2_up", "agg_1", "feature_att_up_8"),
    ]
    stock = record.get("post8_to_4") is None
    if stock:
        enlarge = nn.Upsample(scale_factor=4.0, mode="trilinear", align_corners=False)
        branch = chain(record["conv_patch"], record["atts"]["4"], enlarge)
        last = Merge(branch, "sum", guided(record["conv_out"]))
    else:
        last = _searched_merge(record["post8_to_4"])
    return Hourglass(
        nn.ModuleList(down), nn.ModuleList(merges), block(record["conv1_up"]), last, stock
    )


def _searched_merge(record: Record) -> Merge:
    return Merge(block(record["upsample"]), record["op"], guided(*record["out"].children.values()))


def _update(record: Record) -> Update:
    encoder, gru = record["encoder"], record["gru04"]

    def rectified(*names: str) -> nn.Module:
        return chain(*(part for name in names for part in (encoder[name], nn.ReLU())))

    small, large = (
        ConvGru(*(block(gru[name][f"conv{gate}"]) for gate in "zrq"))
        for name in ("small_gru", "large_gru")
    )
    return Update(
        MotionEncoder(
            rectified("convc1", "convc2"), rectified("convd1", "convd2"), rectified("conv")
        ),
        SelectiveGru(block(gru["conv0"]), block(gru["conv1"]), small, large),
        block(record["disp_head"]),
    )
