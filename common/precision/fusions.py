"""Finds the groups of nodes that TensorRT runs as one kernel, so that no plan cuts through one."""

from collections.abc import Collection

import onnx_ir as ir

from enginesmith.common.precision.operators import READS_ONLY_SHAPE, is_exact

_REDUCTIONS = {"ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"}
_FROM_SUM_TO_LENGTH = {"Add", "Cast", "Clip", "Expand", "Max", "Pow", "Reciprocal", "Sqrt"}
_AROUND_SOFTMAX = {"Add", "Div", "Mul", "Sub"}
_CURVES = {"Erf", "Sigmoid", "Tanh"}
_POINTWISE = {"Add", "Div", "Mul", "Pow"}
_LONGEST_CHAIN = 8  # Nodes. A GELU by Tanh is the longest that exporters write.


def fused_groups(model: ir.Model) -> list[list[ir.Node]]:
    """Spelled-out norms and GELUs, and what lies between the two products of an attention."""
    groups = []
    taken: set[ir.Node] = set()
    for node in model.graph.all_nodes():
        group = _norm(node) or activation(node) or _attention(node)[1:-1]
        if len(group) > 1 and taken.isdisjoint(group):
            groups.append(group)
            taken.update(group)
    return groups


def attentions(model: ir.Model) -> list[list[ir.Node]]:
    """Each spelled-out one, from its score product to its value product."""
    return list(filter(None, map(_attention, model.graph.all_nodes())))


def attention_products(model: ir.Model) -> set[ir.Node]:
    """The products whose being FP32 makes TensorRT store the whole score matrix."""
    return {node for chain in attentions(model) for node in (chain[0], chain[-1])}


def _before(node: ir.Node, kinds: Collection[str], index: int = 0) -> ir.Node | None:
    value = node.inputs[index] if index < len(node.inputs) else None
    producer = value.producer() if value else None
    return producer if producer and producer.op_type in kinds else None


def _after(node: ir.Node) -> ir.Node | None:
    """The node's only reader, leaving aside those that ask for a shape or look for NaN."""
    readers = [n for n in node.successors() if n.op_type not in {*READS_ONLY_SHAPE, "IsNaN"}]
    return readers[0] if len(readers) == 1 else None


def _has_constant(node: ir.Node) -> bool:
    return any(value is not None and value.is_initializer() for value in node.inputs)


def _norm(node: ir.Node) -> list[ir.Node]:
    if node.op_type not in _REDUCTIONS:
        return []
    group = [node]
    if node.op_type in ("ReduceMean", "ReduceSum"):
        square = _before(node, {"Mul", "Pow"})
        if square is None or (square.op_type == "Mul" and square.inputs[0] is not square.inputs[1]):
            return []
        group.insert(0, square)
        if (centre := _before(square, {"Sub"})) and (mean := _before(centre, {"ReduceMean"}, 1)):
            group[:0] = [mean, centre]
    while (step := _after(group[-1])) and len(group) < 2 * _LONGEST_CHAIN:
        scales = step.op_type in ("Div", "Mul")
        if not scales and step.op_type not in _FROM_SUM_TO_LENGTH:
            return []
        group.append(step)
        if scales and not _has_constant(step):
            for kind in ("Mul", "Add"):
                if (
                    (affine := _after(group[-1]))
                    and affine.op_type == kind
                    and _has_constant(affine)
                ):
                    group.append(affine)
            return group
    return []


def activation(node: ir.Node) -> list[ir.Node]:
    """The spelled-out function of one tensor around an Erf, Tanh or Sigmoid: a GELU or a SiLU."""
    source = node.inputs[0] if node.op_type in _CURVES else None
    for _ in range(_LONGEST_CHAIN):
        if source is None or len(source.uses()) > 1:
            break
        step = source.producer()
        data = [v for v in step.inputs if v and not v.is_initializer()] if step else []
        source = data[0] if step and data and step.op_type in _POINTWISE else None
    group: list[ir.Node] = []
    known, pending = {source}, [source] if source else []
    while pending:
        for reader in pending.pop().consumers():
            ready = all(v in known or (v and v.is_initializer()) for v in reader.inputs)
            if ready and reader.op_type in _POINTWISE | _CURVES and reader not in group:
                group.append(reader)
                known.update(reader.outputs)
                pending += reader.outputs
    return group if node in group and len(group) <= 2 * _LONGEST_CHAIN else []


def _attention(node: ir.Node) -> list[ir.Node]:
    """From the score product through the Softmax `node` to the value product."""
    if node.op_type != "Softmax":
        return []
    chain = [node]
    while chain[-1].op_type != "MatMul":
        step = _after(chain[-1])
        if step is None or not (is_exact(step) or step.op_type == "MatMul"):
            return []
        chain.append(step)
    head = _back_to_product(node, _LONGEST_CHAIN)
    return head + chain if head else []


def _back_to_product(node: ir.Node, steps: int) -> list[ir.Node]:
    for earlier in node.predecessors() if steps else ():
        if earlier.op_type == "MatMul":
            return [earlier]
        passes = earlier.op_type in _AROUND_SOFTMAX or is_exact(earlier)
        if passes and _after(earlier) is node and (head := _back_to_product(earlier, steps - 1)):
            return [*head, earlier]
    return []
