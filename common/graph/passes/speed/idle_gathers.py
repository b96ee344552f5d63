"""A Gather of a whole axis in order is a Reshape. transformers builds its masks with these."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite, become, select


@Rewrite
def reshape_idle_gathers(model: ir.Model) -> Iterator[ir.Node]:
    for node in select(model.graph, "Gather"):
        data, indices = node.inputs[0], constant(node.inputs[1])
        if data is None or indices is None or data.shape is None or not data.shape.is_static():
            continue
        sides = data.shape.numpy()
        axis = node.attributes.get_int("axis", 0) % len(sides)
        if 0 not in sides and np.array_equal(indices.reshape(-1), np.arange(sides[axis])):
            shape = np.array([*sides[:axis], *indices.shape, *sides[axis + 1 :]], np.int64)
            become(node, "Reshape", data, add_constant(model.graph, f"{node.name}_shape", shape))
            yield node
