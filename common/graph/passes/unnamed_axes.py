"""Takes the placeholders off dynamic axes. TensorRT and ONNX Runtime give one name one size."""

from collections.abc import Iterator

import onnx_ir as ir

from enginesmith.common.graph.files import side_of
from enginesmith.common.graph.passes.rewrite import Rewrite


@Rewrite
def free_unnamed_axes(model: ir.Model) -> Iterator[ir.Node]:
    for node in model.graph.all_nodes():
        for value in filter(None, (*node.inputs, *node.outputs)):
            sides = value.shape or ()
            if any(side_of(side) != getattr(side, "value", side) for side in sides):
                value.shape = ir.Shape(map(side_of, sides))
                yield node
