"""The passes that every exported graph goes through."""

import onnx_ir as ir
from onnx_ir.passes import common

from enginesmith.common.graph.passes.exact_sizes import exact_nearest, exact_roundings
from enginesmith.common.graph.passes.module_labels import inherit_labels
from enginesmith.common.graph.passes.remove_float64 import remove_float64
from enginesmith.common.graph.passes.simplify import simplify
from enginesmith.common.graph.passes.speed.align_channels import align_channels
from enginesmith.common.graph.passes.speed.fold_conv_scale import fold_conv_scale
from enginesmith.common.graph.passes.speed.idle_gathers import reshape_idle_gathers
from enginesmith.common.graph.passes.speed.join_score_scales import join_score_scales
from enginesmith.common.graph.passes.speed.merge_sibling_convs import merge_sibling_convs
from enginesmith.common.graph.passes.speed.pack_projections import pack_projections
from enginesmith.common.graph.passes.speed.share_tied_weights import share_tied_weights
from enginesmith.common.graph.passes.speed.split_joined_conv import split_joined_conv
from enginesmith.common.graph.passes.speed.subpixel_deconv import subpixel_deconv

# The benchmark `kernels --passes` shows what each of these buys.
FOR_SPEED = (
    reshape_idle_gathers,
    share_tied_weights,
    fold_conv_scale,
    pack_projections,
    join_score_scales,
    merge_sibling_convs,
    split_joined_conv,
    subpixel_deconv,
    align_channels,
)
optimize = ir.passes.Sequential(
    simplify,
    exact_roundings,
    exact_nearest,
    FOR_SPEED[0],  # It leaves Reshapes for `simplify` to join.
    simplify,
    remove_float64,  # After folding, so that constants are still computed with all their digits
    common.RemoveUnusedNodesPass(),
    *FOR_SPEED[1:],
    common.RemoveUnusedNodesPass(),
    inherit_labels,
)
