"""A huge 3-D transposed convolution that doubles each side, as a convolution and a shuffle.

ONNX Runtime holds all 64 products of every input voxel at once, which is eight times the result.
Each of the eight output phases uses only a 2x2x2 part of the kernel, so one dense convolution with
eight times the channels does the same multiply-adds with no such buffer. An engine pays for the
shuffle, so this is only done where the buffer would keep a machine from running the gates.
"""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.passes.rewrite import Builder, Rewrite, dense_weights, select

SMALLEST_RESULT = 2**27  # Elements, for a buffer of 4 GiB
_DOUBLING = {"strides": [2] * 3, "pads": [1] * 6, "dilations": [1] * 3, "output_padding": [0] * 3}
_DEFAULTS = _DOUBLING | {"strides": [1] * 3, "pads": [0] * 6}


@Rewrite
def subpixel_deconv(model: ir.Model) -> Iterator[ir.Node]:
    for node in select(model.graph, "ConvTranspose"):
        weights, shape = dense_weights(node), node.outputs[0].shape
        if not weights or weights[0].shape[2:] != (4, 4, 4) or not _doubles(node):
            continue
        if shape and shape.is_static() and math.prod(shape.numpy()) >= SMALLEST_RESULT:
            _rewrite(node, weights, shape.numpy())
            yield node


def _doubles(node: ir.Node) -> bool:
    given = node.attributes
    is_plain = given.get_string("auto_pad", "NOTSET") == "NOTSET" and "output_shape" not in given
    found = {name: list(given.get_ints(name, default)) for name, default in _DEFAULTS.items()}
    return is_plain and found == _DOUBLING


def _rewrite(node: ir.Node, weights: list[np.ndarray], shape: tuple[int, ...]) -> None:
    batch, channels, *sides = shape
    places = [side // 2 + 1 for side in sides]
    add = Builder(node, "part{index}")

    def known(array: object) -> ir.Value:
        return add.constant(str(len(add.graph.initializers)), array)

    # Along an axis, place j gives result 2j - 1 from taps (2, 0), and 2j from taps (3, 1).
    taps = weights[0].reshape(-1, channels, *[2] * 6)[:, :, ::-1, :, ::-1, :, ::-1, :]
    kernel = taps.transpose(1, 3, 5, 7, 0, 2, 4, 6).reshape(8 * channels, -1, 2, 2, 2)
    biases = [known(bias.repeat(8)) for bias in weights[1:]]
    x = add("Conv", node.inputs[0], known(kernel), *biases, pads=[1] * 6)
    # One Gather interleaves the phases and drops the border. Its table is summed when it runs.
    voxels = math.prod(places)
    parts = []
    for axis, side in enumerate(sides):
        place, phase = np.divmod(np.arange(1, side + 1, dtype=np.int32), 2)
        offsets = place * math.prod(places[axis + 1 :]) + phase * (voxels << (2 - axis))
        parts.append(known(offsets.reshape(-1, *[1] * (2 - axis))))
    table = add("Add", parts[0], add("Add", *parts[1:]))
    x = add("Reshape", x, known([batch, channels, 8 * voxels]))
    add.replace(add("Gather", x, table, axis=2))
