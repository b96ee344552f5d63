"""The passes that every exported graph goes through."""

import onnx_ir as ir
from onnx_ir.passes import common

from enginesmith.common.graph.passes.align_channels import align_channels
from enginesmith.common.graph.passes.exact_sizes import exact_nearest, exact_roundings
from enginesmith.common.graph.passes.fold_conv_input import fold_conv_input
from enginesmith.common.graph.passes.fold_conv_scale import fold_conv_scale
from enginesmith.common.graph.passes.fold_dense_scale import fold_dense_scale
from enginesmith.common.graph.passes.fold_gather_reshape import fold_gather_reshape
from enginesmith.common.graph.passes.fuse_gelu import fuse_gelu
from enginesmith.common.graph.passes.idle_gathers import reshape_idle_gathers
from enginesmith.common.graph.passes.join_score_scales import join_score_scales
from enginesmith.common.graph.passes.merge_sibling_convs import merge_sibling_convs
from enginesmith.common.graph.passes.module_labels import inherit_labels
from enginesmith.common.graph.passes.narrow_indices import narrow_indices
from enginesmith.common.graph.passes.pack_projections import pack_projections
from enginesmith.common.graph.passes.remove_float64 import remove_float64
from enginesmith.common.graph.passes.share_tied_weights import share_tied_weights
from enginesmith.common.graph.passes.simplify import simplify
from enginesmith.common.graph.passes.split_joined_conv import split_joined_conv

# The benchmark `kernels --passes` shows what each of these buys.
FOR_SPEED = (
    fuse_gelu,
    share_tied_weights,
    fold_conv_scale,
    fold_dense_scale,
    pack_projections,
    join_score_scales,
    merge_sibling_convs,
    fold_gather_reshape,
    fold_conv_input,
    split_joined_conv,
    align_channels,
    narrow_indices,
    reshape_idle_gathers,
)
optimize = ir.passes.Sequential(
    simplify,
    exact_roundings,
    exact_nearest,
    reshape_idle_gathers,
    simplify,
    remove_float64,  # After folding, so that constants are still computed with all their digits
    FOR_SPEED[0],
    common.RemoveUnusedNodesPass(),
    *FOR_SPEED[1:-1],
    common.RemoveUnusedNodesPass(),
    inherit_labels,
)
