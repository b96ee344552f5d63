"""Which opset an exported graph needs. The exporters write newer operators into an older one."""

import re

import onnx
import onnx_ir as ir

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.graph.files import every_node

OPSETS = range(13, 24)  # What both the exporter and TensorRT's parser support.
_ADDED = re.compile(r"operator '(\S+)'.* was added in version (\d+)")


class OpsetError(StageError):
    def __init__(self, operator: str, needed: int) -> None:
        super().__init__(f"The model has {operator}, which needs --opset {needed} or newer.")
        self.operator, self.needed = operator, needed


def require_opset(opset: int) -> None:
    if opset not in OPSETS:
        raise InputError(
            f"Opset {opset} was asked for; {OPSETS[0]} to {OPSETS[-1]} can be written."
        )


def require_no_newer(failure: Exception) -> None:
    """TorchScript refuses such an operator, and says when it came."""
    if added := _ADDED.search(str(failure)):
        raise OpsetError(added[1], int(added[2])) from failure


def require_operators(model: ir.Model) -> None:
    needs = (_needs(node) for node in every_node(model) if not node.domain)
    needed, operator = max(needs, default=(0, ""))
    if needed > model.opset_imports[""]:
        raise OpsetError(operator, needed)


def _needs(node: ir.Node) -> tuple[int, str]:
    first = node.inputs[0] if node.inputs else None
    if node.op_type == "GridSample" and first and first.shape and len(first.shape) == 5:
        return 20, "a 5-D GridSample"
    if node.op_type == "Pad" and node.attributes.get_string("mode") == "wrap":
        return 19, "a circular Pad"
    return next((n for n in OPSETS if onnx.defs.has(node.op_type, n)), 0), node.op_type
