"""Translates the pickled blocks that may fill any slot of the network."""

from collections.abc import Callable

from torch import nn

from enginesmith.models.stereo.checkpoint.pickled import Record
from enginesmith.models.stereo.checkpoint.torch_layers import (
    LAYER_CLASSES,
    kind_of,
    parameter,
    pointwise,
    torch_layer,
)
from enginesmith.models.stereo.network.aggregation import FeatureGate, Guided
from enginesmith.models.stereo.network.channel_attention import (
    CrossCovariance,
    FourierPositions,
    SplitAttention,
)
from enginesmith.models.stereo.network.layers import ChannelNorm, ChannelScale, Residual
from enginesmith.models.stereo.network.transformer import DisparityTransformer, HeadAttention


def block(record: Record) -> nn.Module:
    """Our module for a pickled block."""
    if record.kind in LAYER_CLASSES:
        return torch_layer(record, LAYER_CLASSES[record.kind])
    if record.kind not in TRANSLATORS:
        raise ValueError(f"a {record.kind} stands where a block of layers is expected")
    return TRANSLATORS[record.kind](record)


def chain(*parts: Record | nn.Module | None) -> nn.Module:
    """The parts in a row, flat, without those that do nothing."""
    layers: list[nn.Module] = []
    for part in parts:
        layer = block(part) if isinstance(part, Record) else part
        if isinstance(layer, nn.Sequential):
            layers += layer
        elif layer is not None and not isinstance(layer, nn.Identity):
            layers.append(layer)
    if len(layers) == 1:
        return layers[0]
    return nn.Sequential(*layers) if layers else nn.Identity()


def guided(*records: Record | None) -> Guided:
    """A searched slot: any 3-D blocks, some of which read image features."""
    blocks: list[nn.Module] = []
    for module in (block(record) for record in records if record is not None):
        blocks += module.blocks if isinstance(module, Guided) else [module]
    return Guided(nn.ModuleList(b for b in blocks if not isinstance(b, nn.Identity)))


def _in_order(record: Record) -> nn.Module:
    return chain(*record.children.values())


def _conv_norm_act(record: Record, norm: str, flag: str) -> nn.Module:
    activation = record["relu"]
    if isinstance(activation, bool):
        activation = nn.LeakyReLU() if activation else None
    return chain(record["conv"], record[norm] if record[flag] else None, activation)


def _resnet(record: Record) -> nn.Module:
    normed = record.get("norm_layer", True) is not None
    first, second = (record[name] if normed else None for name in ("bn1", "bn2"))
    body = chain(record["conv1"], first, record["relu"], record["conv2"], second)
    shortcut = record.get("downsample")
    return chain(Residual(body, None if shortcut is None else block(shortcut)), record["relu"])


def _channel_norm(record: Record) -> nn.Module:
    return ChannelNorm(torch_layer(record, nn.LayerNorm))


def _last_axis_norm(record: Record) -> nn.Module:
    """A norm that the original applies to channels-last maps."""
    norm = block(record)
    return norm if isinstance(norm, nn.Identity) else ChannelNorm(norm)


def _scale(record: Record, name: str) -> nn.Module | None:
    factors = record.get(name)
    return None if factors is None else ChannelScale(parameter(factors))


def _edgenext_mlp(record: Record) -> nn.Module:
    mlp = record["mlp"]
    return chain(
        _last_axis_norm(record["norm"]),
        pointwise(mlp["fc1"]),
        mlp["act"],
        _last_axis_norm(mlp["norm"]) if mlp.get("norm") else None,
        pointwise(mlp["fc2"]),
        _scale(record, "gamma"),
    )


def _edgenext_conv(record: Record) -> nn.Module:
    if record["shortcut_after_dw"]:
        return chain(record["conv_dw"], Residual(_edgenext_mlp(record)))
    return Residual(chain(record["conv_dw"], _edgenext_mlp(record)))


def _edgenext_attention(record: Record) -> nn.Module:
    xca, codes = record["xca"], record.get("pos_embd")
    attention = CrossCovariance(
        pointwise(xca["qkv"]),
        parameter(xca["temperature"]),
        pointwise(xca["proj"]),
        xca["num_heads"],
    )
    positions = codes and FourierPositions(
        block(codes["token_projection"]), codes["hidden_dim"], codes["temperature"], codes["scale"]
    )
    return SplitAttention(
        nn.ModuleList(block(conv) for conv in record["convs"].children.values()),
        positions,
        chain(_last_axis_norm(record["norm_xca"]), attention, _scale(record, "gamma_xca")),
        _edgenext_mlp(record),
    )


def _conv_encoder(record: Record) -> nn.Module:
    expand, reduce = pointwise(record["pwconv1"]), pointwise(record["pwconv2"])
    scale = _scale(record, "gamma")
    return Residual(chain(record["dwconv"], record["norm"], expand, record["act"], reduce, scale))


def _dense(record: Record) -> nn.Linear:
    if not isinstance(layer := block(record), nn.Linear):
        raise ValueError(f"a {record.kind} stands where a Linear layer is expected")
    return layer


def _encoder_layer(record: Record) -> nn.Module:
    heads = record["self_attn"]
    query, key, value, out = (_dense(heads[f"{name}_proj"]) for name in ("q", "k", "v", "out"))
    return chain(
        Residual(HeadAttention(query, key, value, out, heads["num_heads"])),
        record["norm1"],
        Residual(chain(record["linear1"], record["act"], record["linear2"])),
        record["norm2"],
    )


def _transformer(record: Record) -> nn.Module:
    codes = parameter(record["pos_embed0"]["pe"][0])
    return DisparityTransformer(codes, bool(record.get("resize_embed")), _in_order(record["sa"]))


TRANSLATORS: dict[str, Callable[[Record], nn.Module]] = {
    kind_of(nn.Sequential): _in_order,
    **{kind_of(c): lambda _: nn.Identity() for c in (nn.Dropout, nn.Dropout2d, nn.Dropout3d)},
    "core.distill_block.ForwardHelper": lambda r: guided(*r["layers"].children.values()),
    "core.submodule.BasicConv": lambda r: _conv_norm_act(r, "bn", "use_bn"),
    "core.submodule.BasicConv_IN": lambda r: _conv_norm_act(r, "IN", "use_in"),
    "core.submodule.Conv3dNormActReduced": lambda r: chain(r["conv1"], r["conv2"]),
    "core.submodule.CostVolumeDisparityAttention": _transformer,
    "core.submodule.EdgeNextConvEncoder": _conv_encoder,
    "core.submodule.FeatureAtt": lambda r: FeatureGate(block(r["feat_att"])),
    "core.submodule.FlashAttentionTransformerEncoderLayer": _encoder_layer,
    "core.submodule.LayerNorm2d": _channel_norm,
    "core.submodule.ResnetBasicBlock": _resnet,
    "core.submodule.ResnetBasicBlock3D": _resnet,
    "core.update.DispHead": lambda r: block(r["conv"]),
    "timm.layers.norm.LayerNorm2d": _channel_norm,
    "timm.models.edgenext.ConvBlock": _edgenext_conv,
    "timm.models.edgenext.EdgeNeXtStage": lambda r: chain(r["downsample"], r["blocks"]),
    "timm.models.edgenext.SplitTransposeBlock": _edgenext_attention,
}
