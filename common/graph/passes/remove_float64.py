"""Turns float64 into float32: TensorRT has no float64, and ONNX Runtime lacks many kernels."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.passes.rewrite import Rewrite

_DOUBLE, _FLOAT = ir.DataType.DOUBLE, ir.DataType.FLOAT


@Rewrite
def remove_float64(model: ir.Model) -> Iterator[ir.Node]:
    """Float64 inputs would have to be fed differently, so a graph that has one is left alone."""
    if any(value.dtype == _DOUBLE for value in model.graph.inputs):
        return
    for graph in model.graphs():
        results = (value for node in graph for value in node.outputs)
        for value in (*graph.inputs, *graph.initializers.values(), *results):
            if value.const_value is not None and value.const_value.dtype == _DOUBLE:
                value.const_value = _narrowed(value.const_value)
            if value.dtype == _DOUBLE:
                value.dtype = _FLOAT
                yield from value.consumers()
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _DOUBLE:
                    node.attributes[name] = ir.AttrTensor(name, _narrowed(attribute.value))
                elif name in ("to", "dtype") and attribute.value == _DOUBLE:
                    node.attributes[name] = ir.AttrInt64(name, _FLOAT)


def _narrowed(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    wide, largest = tensor.numpy(), np.finfo(np.float32).max
    # A mask's "lowest number" has to stay finite, or 0 times it is NaN.
    kept = np.where(np.isfinite(wide), wide.clip(-largest, largest), wide)
    # And a guard has to stay above 0.
    smallest = np.finfo(np.float32).smallest_normal
    kept = np.where(np.abs(kept) < smallest, np.sign(kept) * smallest, kept)
    return ir.tensor(kept.astype(np.float32), name=tensor.name)
