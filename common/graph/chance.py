"""Finds the nodes that draw random numbers."""

import onnx_ir as ir

from enginesmith.common.graph.constants import constant
from enginesmith.common.graph.files import every_node

_RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"}
    | {"RandomUniformLike"}
)


def is_random(node: ir.Node) -> bool:
    """A Dropout is, unless it is known not to be in training mode."""
    if node.domain:
        return False
    if node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None:
        training = constant(node.inputs[2])
        return training is None or bool(training)
    return node.op_type in _RANDOM


def first_random(model: ir.Model) -> ir.Node | None:
    return next(filter(is_random, every_node(model)), None)
