"""Chooses the cheapest groups whose staying FP32 brings the error within the aim."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import onnx_ir as ir

from enginesmith.common.graph.files import weight_bytes
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision.sensitivity import Group
from enginesmith.common.runners.survey import Survey

# A small GPU is short of arithmetic and memory, where an H100 is not. So 1 % of the multiply-adds
# or of the weights in FP32 is priced as this many per cent of the plan's cost, on top of that.
_SHARE_PRICE = 30
_LEAST_SLOWDOWN = 1e-4  # A group between FP32 nodes may save Casts.
_PRODUCTS_RETRIED = 4
_MOST_SINGLED_OUT = 16  # Each takes a bisection.
_T = TypeVar("_T")

Passes = Callable[[Sequence[Group]], bool]


def select(
    groups: Sequence[Group],
    survey: Survey,
    spare_share: float,
    passes: Passes,
    slowdown: Callable[[Group], float],
) -> list[Group]:
    """The groups to keep in FP32, holding at most `spare_share` of the multiply-adds.

    The impacts only order the candidates; `passes` tries each choice on the converted graph. If
    none passes, the result is all that could be afforded. `slowdown` is the share of the plan's
    cost that a group adds.
    """
    weights = max(weight_bytes(survey.interpreter.model), 1)

    def cost(group: Group) -> float:
        nodes = group.nodes
        work = survey.share(nodes)
        # A table that is read in FP32 is stored in FP32.
        tables = [node.inputs[0] for node in nodes if node.op_type == "Gather"]
        stored = sum(t.const_value.nbytes for t in tables if t and t.const_value) / weights
        return _SHARE_PRICE * (work + stored) + max(slowdown(group), _LEAST_SLOWDOWN)

    ranked = []
    taken: set[ir.Node] = set()  # Groups from two samples overlap.
    for group in sorted(groups, key=lambda s: -s.impact / cost(s)):
        if survey.share(taken.union(group.nodes)) <= spare_share + 1e-12:
            ranked.append(group)
            taken.update(group.nodes)
    chosen = _shortest_prefix(ranked, passes, known_to_fail=0)
    if chosen is None:
        return ranked

    # A prefix overshoots. Products are given back first, then the Casts that buy nothing.
    products = [group for group in chosen if is_product(group.nodes[0])]
    others = [group for group in chosen if not is_product(group.nodes[0])]
    least_needed = sorted(products[:-1], key=lambda s: s.impact / math.sqrt(cost(s)))
    for group in least_needed[:_PRODUCTS_RETRIED]:
        fewer = [other for other in products if other is not group]
        if passes(fewer + others):
            products = fewer
    for _ in range(_PRODUCTS_RETRIED if products else 0):
        largest = max(products, key=lambda group: cost(group) * (len(group.units) > 1))
        rest = [group for group in products if group is not largest]
        smaller = ([*rest, half] for half in largest.halves())
        if not (fewer := next((some for some in smaller if passes(some + others)), [])):
            break
        products = fewer
    if products:
        needed = _shortest_prefix(others, lambda some: passes([*products, *some]), known_to_fail=-1)
        others = others if needed is None else needed
    return products + others


def fewest(ranked: Sequence[_T], passes: Callable[[Sequence[_T]], bool]) -> list[_T]:
    """Items that pass together, and of which none is idle; earlier ones are preferred."""
    needed: list[_T] = []
    rest = list(ranked)
    while prefix := _shortest_prefix(rest, lambda some: passes([*needed, *some]), -1):
        *rest, last = prefix
        needed.append(last)
        if len(needed) == _MOST_SINGLED_OUT:
            return [*needed, *rest]
    return needed


def _shortest_prefix(
    ranked: Sequence[_T], passes: Callable[[Sequence[_T]], bool], known_to_fail: int
) -> list[_T] | None:
    low, high = known_to_fail, len(ranked) + 1
    while high - low > 1:
        middle = (low + high) // 2
        if passes(ranked[:middle]):
            high = middle
        else:
            low = middle
    return list(ranked[:high]) if high <= len(ranked) else None
