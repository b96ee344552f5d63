"""Takes a gradient from a node's result back to one of its inputs, with no PyTorch."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import is_float
from enginesmith.common.graph.products import padding_before
from enginesmith.common.precision.operators import PLACING, VIEWS
from enginesmith.common.runners.kernels import Kernel, computed, kernel

_NUDGE = 2.0**-9  # Of a value, for a difference quotient: a few roundings, and far above FP32's


@dataclass(frozen=True)
class Step:
    """One run of a node."""

    node: ir.Node
    arguments: list[Any]
    results: list[Any]
    compute: Kernel
    opsets: Mapping[str, int]

    def setting(self, name: str, default: Any = None) -> Any:
        found = self.node.attributes.get(name)
        return default if found is None else found.value

    def with_input(self, index: int, array: np.ndarray) -> list[Any]:
        return self.compute([*self.arguments[:index], array, *self.arguments[index + 1 :]])


def effect(gradient: np.ndarray, error: np.ndarray) -> float:
    """The square of how far an `error` in a tensor moves the output.

    Within a channel errors may all point one way, as a weight's do. Channels are independent.
    """
    if gradient.size <= 1:
        return float(np.nan_to_num(np.square(gradient * error, dtype=np.float64)).sum())
    channels = 1 if gradient.ndim > 3 and gradient.shape[1] > 1 else gradient.ndim - 1
    shape = math.prod(gradient.shape[:channels]), gradient.shape[channels], -1
    sums = np.einsum("acb,acb->c", gradient.reshape(shape), error.reshape(shape))
    # NaN is a masked value's infinity times no gradient.
    return float(np.square(np.nan_to_num(sums), dtype=np.float64).sum())


def pulled_back(step: Step, index: int, gradients: Mapping[int, np.ndarray]) -> np.ndarray:
    """The gradient at the input `index`, from those at the results."""
    x, rule = step.arguments[index], _RULES.get("" if step.node.domain else step.node.op_type)
    if not x.size or not any(gradient.size for gradient in gradients.values()):
        return np.zeros_like(x)
    # A rule may lack a form, or ONNX Runtime a kernel. Its errors share no base class.
    with contextlib.suppress(Exception):
        if step.node.op_type in _MOVES and not step.setting("reduction"):
            return _moved(step, index, gradients)
        if rule and 0 in gradients:
            return _summed_to(np.asarray(rule(step, index, gradients[0]), np.float32), x.shape)
    return _measured(step, index, gradients)


def _measured(step: Step, index: int, gradients: Mapping[int, np.ndarray]) -> np.ndarray:
    """For any other operator: the gradient, fitted to the input's shape, times its noise gain."""
    x, g = step.arguments[index], max(gradients.values(), key=np.size)
    noise = x * (_NUDGE * (2 * np.random.default_rng(0).random(x.shape, np.float32) - 1))
    if g.ndim == x.ndim:
        g = g[np.ix_(*(np.arange(n) * m // n for n, m in zip(x.shape, g.shape, strict=True)))]
    g, passed = np.resize(g, x.shape), 0.0
    with contextlib.suppress(Exception):  # A setting, such as a scale, may bear no noise.
        nudged = step.with_input(index, np.asarray(x + noise))
        pairs = ((g_, nudged[i], step.results[i]) for i, g_ in gradients.items())
        passed = sum(effect(g_, new - old) for g_, new, old in pairs if new.shape == old.shape)
    given = float(np.nansum(np.square(g * noise, dtype=np.float64)))
    return np.asarray(g * math.sqrt(passed / given if given else 0), np.float32)


def _moved(step: Step, index: int, gradients: Mapping[int, np.ndarray]) -> np.ndarray:
    """The node is run on its input's positions, which shows where each value went."""
    x = step.arguments[index]
    kind = np.float32 if x.size < 2**24 else np.float64  # One that counts so far
    given = [np.zeros(a.shape, kind) if is_float(a) else a for a in step.arguments]
    given[index] = np.arange(1, x.size + 1, dtype=kind).reshape(x.shape)
    places = kernel(step.node, given, step.opsets)(given)
    found = np.zeros(x.size + 1, np.float32)
    for place, gradient in gradients.items():
        np.add.at(found, places[place].ravel().astype(np.intp), gradient.ravel())
    return found[1:].reshape(x.shape)


def _summed_to(gradient: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Undoes broadcasting."""
    sides = [1] * (gradient.ndim - len(shape)) + list(shape)
    axes = tuple(axis for axis, n in enumerate(gradient.shape) if n != sides[axis])
    return np.asarray(gradient.sum(axes) if axes else gradient).reshape(shape)


def _elementwise(step: Step, index: int, g: np.ndarray) -> np.ndarray:
    x = step.arguments[index]
    if index and step.node.op_type == "BatchNormalization":
        raise NotImplementedError
    # These are steep near 0. The others may be nearly constant there, as Exp is.
    least = 0 if step.node.op_type in ("Log", "Pow", "Reciprocal", "Sqrt") else _NUDGE**0.5
    change = np.copysign(_NUDGE * np.maximum(np.abs(x), least), x)
    slope = (step.with_input(index, np.asarray(x + change))[0] - step.results[0]) / change
    return g * np.where(np.isfinite(slope), slope, 0)


def _floor(step: Step, index: int, g: np.ndarray) -> np.ndarray:
    """Where it parts a position from its fraction, the whole has no jumps."""
    if all(reader.op_type not in ("Cast", "Sub") for reader in step.node.successors()):
        raise NotImplementedError
    return np.zeros_like(g)


def _dense(step: Step, index: int, g: np.ndarray) -> np.ndarray:
    if index == 2:
        return g * step.setting("beta", 1.0)
    if min(array.ndim for array in step.arguments[:2]) < 2:
        raise NotImplementedError
    turned = step.setting("transA"), step.setting("transB")
    a, b = (x.mT if turns else x for x, turns in zip(step.arguments, turned, strict=False))
    found = computed("MatMul", [a.mT, g] if index else [g, b.mT]) * step.setting("alpha", 1.0)
    return found.mT if turned[index] else found


def _einsum(step: Step, index: int, g: np.ndarray) -> np.ndarray:
    given, arrow, made = step.setting("equation").replace(" ", "").partition("->")
    terms, arrays = given.split(","), list(step.arguments)
    own, terms[index], arrays[index] = terms[index], made, g
    if not arrow or len(set(own)) < len(own) or not set(own) <= set("".join(terms)):
        raise NotImplementedError
    return np.einsum(f"{','.join(terms)}->{own}", *arrays, optimize=True)


def _convolution(step: Step, index: int, g: np.ndarray) -> np.ndarray:
    if index:
        raise NotImplementedError
    x, kind = step.arguments[0], step.node.op_type
    settings = {n: step.setting(n) for n in ("strides", "dilations", "group") if step.setting(n)}
    if kind == "AveragePool":
        window, settings["group"] = step.setting("kernel_shape"), x.shape[1]
        weight = np.full((x.shape[1], 1, *window), 1 / math.prod(window), np.float32)
    else:
        weight = step.arguments[1]
    if kind == "ConvTranspose":
        before = padding_before(step.node, g.shape[2:], weight.shape[2:], x.shape[2:])
        after = np.multiply(weight.shape[2:], settings.get("dilations", 1)).tolist()
        return _window(computed("Conv", [g, weight], pads=before + after, **settings), x.shape)
    before = padding_before(step.node, x.shape[2:], weight.shape[2:], g.shape[2:])
    return _window(_transposed(g, weight, settings), x.shape, before)


def _transposed(g: np.ndarray, weight: np.ndarray, settings: Mapping[str, Any]) -> np.ndarray:
    """With no stride it is a Conv. A ConvTranspose would hold its result once for every tap."""
    if max(settings.get("strides", [1])) > 1:
        return computed("ConvTranspose", [g, weight], **settings)
    window, groups = weight.shape[2:], settings.get("group", 1)
    turned = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    taps = tuple(range(2, weight.ndim))
    turned = np.flip(turned.reshape(-1, len(weight) // groups, *window), taps)
    pads = np.multiply(np.subtract(window, 1), settings.get("dilations", 1)).tolist()
    return computed("Conv", [g, np.ascontiguousarray(turned)], pads=2 * pads, **settings)


def _window(array: np.ndarray, shape: Sequence[int], start: Sequence[int] = ()) -> np.ndarray:
    starts = [0, 0, *start] if start else [0] * len(shape)
    part = array[tuple(slice(at, at + n) for at, n in zip(starts, shape, strict=True))]
    return np.pad(part, [(0, n - m) for n, m in zip(shape, part.shape, strict=True)])


def _max_pool(step: Step, _index: int, g: np.ndarray) -> np.ndarray:
    x, names = step.arguments[0], step.node.attributes.keys() - {"storage_order"}
    places = computed("MaxPool", [x], result=1, **{n: step.setting(n) for n in sorted(names)})
    return np.bincount(places.ravel(), g.ravel(), x.size).reshape(x.shape)


def _reduction(step: Step, _index: int, g: np.ndarray) -> np.ndarray:
    x, kind = step.arguments[0], step.node.op_type
    axes = step.setting("axes", [*step.arguments, None][1])
    if axes is None or not len(axes):
        axes = range(2 if kind.startswith("Global") else 0, x.ndim if g.shape != x.shape else 0)
    kept = [1 if i in axes or i - x.ndim in axes else n for i, n in enumerate(x.shape)]
    g, y = np.broadcast_to(g.reshape(kept), x.shape), step.results[0].reshape(kept)
    if "Max" in kind or "Min" in kind:
        return g * (x == y)
    if kind == "ReduceL2":
        return g * x / np.maximum(y, np.finfo(np.float32).tiny)
    return g if kind == "ReduceSum" else g * (y.size / x.size)


def _softmax(step: Step, _index: int, g: np.ndarray) -> np.ndarray:
    y, axis = step.results[0], step.setting("axis", -1)
    if step.node.op_type == "LogSoftmax":
        return g - np.exp(y) * g.sum(axis, keepdims=True)
    return y * (g - (g * y).sum(axis, keepdims=True))


def _norm(step: Step, index: int, g: np.ndarray) -> np.ndarray:
    (x, gain), kind = step.arguments[:2], step.node.op_type
    if index:
        raise NotImplementedError
    if kind in ("LayerNormalization", "RMSNormalization"):
        rows = math.prod(x.shape[: step.setting("axis", -1)])
    else:
        rows = len(x) * step.setting("num_groups", x.shape[1])
        gain = np.repeat(gain, x.shape[1] // len(gain)).reshape(-1, *[1] * (x.ndim - 2))
    g, own = (g * gain).reshape(rows, -1), x.reshape(rows, -1)
    if kind != "RMSNormalization":
        g, own = (array - array.mean(1, keepdims=True) for array in (g, own))
    variance = np.square(own).mean(1, keepdims=True) + step.setting("epsilon", 1e-5)
    along = (g * own).mean(1, keepdims=True) / variance
    return ((g - own * along) / np.sqrt(variance)).reshape(x.shape)


def _part(step: Step, index: int, g: np.ndarray) -> np.ndarray:
    axis = step.setting("axis")
    return np.split(g, np.cumsum([x.shape[axis] for x in step.arguments]), axis)[index]


_MOVES = PLACING | {"ScatterElements", "ScatterND"}
_ELEMENTWISE = """Abs Atan BatchNormalization Celu Clip Cos Elu Erf Exp Gelu HardSigmoid HardSwish
    LeakyRelu Log Max Min Mish Neg PRelu Pow Reciprocal Selu Sigmoid Sin Softplus Sqrt Tanh"""
_REDUCTIONS = "GlobalAveragePool GlobalMaxPool ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum"
_RULES: dict[str, Callable[[Step, int, np.ndarray], np.ndarray]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_REDUCTIONS.split(), _reduction),
    **dict.fromkeys((*VIEWS, "Cast"), lambda s, i, g: g.reshape(s.arguments[i].shape)),
    **dict.fromkeys(("Add", "Expand", "Sum"), lambda _s, _i, g: g),
    **dict.fromkeys(("AveragePool", "Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("Gemm", "MatMul"), _dense),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    **{f"{kind}Normalization": _norm for kind in ("Group", "Instance", "Layer", "RMS")},
    "Concat": _part,
    "Div": lambda s, i, g: (-g * s.results[0] if i else g) / s.arguments[1],
    "Einsum": _einsum,
    "Floor": _floor,
    "MaxPool": _max_pool,
    "Mul": lambda s, i, g: g * s.arguments[1 - i],
    "Relu": lambda s, _i, g: g * (s.results[0] > 0),
    "Sub": lambda _s, i, g: -g if i else g,
    "Transpose": lambda s, _i, g: g.transpose(np.argsort(s.setting("perm", range(g.ndim)[::-1]))),
    "Where": lambda s, i, g: g * (s.arguments[0] == (i == 1)),
}
