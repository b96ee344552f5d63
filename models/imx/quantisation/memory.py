"""How the chip's memory is shared between the weights and the tensors of a run."""

import math
from dataclasses import dataclass

from torch import fx, nn

from enginesmith.common.base.errors import InputError

CHIP_BYTES = 8_388_480
LAYERS = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
_NARROWEST_BITS = 2
# Beside the kernels: a bias and a scale for each channel, and a table or two for each layer.
_CHANNEL_BYTES, _LAYER_BYTES = 16, 1024
_IMAGE_CHANNELS, _CHANNEL_GROUP = 4, 32
_SCRATCH_BYTES = 65_536
# Norms and activations are fused with their layer, a view is no copy, and a sum overwrites a term.
_FUSED = {"batch_norm", "relu", "sigmoid", "silu"}
_VIEWS = {"getitem", "output", "reshape", "split"}
_IN_PLACE = _FUSED | _VIEWS | {"add", "mul", "sub"}
_SPARE = 0.01  # Of the chip, for what this estimate misses
_AT_BEST = 0.95  # Of the run-time estimate. The converter has needed 86 to 97 % of it.


@dataclass(frozen=True)
class Memory:
    """Estimates in bytes, made in a moment from the graph. The converter's figures take minutes."""

    kernels: int  # At 8 bits
    beside_kernels: int
    run_time: int
    is_measured: bool = False  # By the converter

    @property
    def kernel_budget(self) -> int:
        return int(CHIP_BYTES * (1 - _SPARE)) - self.run_time - self.beside_kernels

    @property
    def fits_at_8_bits(self) -> bool:
        """At best. The YOLOv8n models at 640 px are this close, and the converter has the say."""
        run_time = self.run_time * (1 if self.is_measured else _AT_BEST)
        return self.kernels + self.beside_kernels + run_time <= CHIP_BYTES

    @property
    def can_fit(self) -> bool:
        return self.fits_at_8_bits or self.kernels * _NARROWEST_BITS // 8 <= self.kernel_budget

    def require_fit(self, name: str) -> None:
        if self.can_fit:
            return
        least, whole = (
            self.kernels * bits / 8 + self.beside_kernels for bits in (_NARROWEST_BITS, 8)
        )
        raise InputError(
            f"{name} cannot fit the IMX500, which has {CHIP_BYTES / 1e6:.2f} MB. It needs about "
            f"{self.run_time / 1e6:.2f} MB at run time, and {least / 1e6:.2f} MB for its weights "
            f"even at {_NARROWEST_BITS} bits ({whole / 1e6:.2f} MB at 8). Use a smaller model, "
            "or a smaller --imgsz."
        )


def estimate(traced: fx.GraphModule, wide: list[str]) -> Memory:
    """`wide` names the nodes of 16 bits."""
    layers = [layer for layer in traced.modules() if isinstance(layer, LAYERS)]
    channels = sum(getattr(layer, "out_channels", len(layer.weight)) for layer in layers)
    constants = sum(
        math.prod(node.meta["shape"]) for node in traced.graph.nodes if node.op == "get_attr"
    )
    return Memory(
        kernels=sum(layer.weight.numel() for layer in layers),
        beside_kernels=channels * _CHANNEL_BYTES + len(layers) * _LAYER_BYTES + constants,
        run_time=_most_alive(traced, wide) + _SCRATCH_BYTES,
    )


def _most_alive(traced: fx.GraphModule, wide: list[str]) -> int:
    """The largest total of the tensors that are needed at one time."""
    alive: dict[fx.Node, int] = {}
    waiting = {node: set(node.users) for node in traced.graph.nodes}
    most = 0
    for node in (node for node in traced.graph.nodes if node.op != "get_attr"):
        parts = [node] if "shape" in node.meta else node.users  # A split's are its readers.
        alive[node] = sum(map(_stored_size, parts)) * (2 if node.name in wide else 1)
        with_inputs = sum(alive.values())
        for source in node.all_input_nodes:
            waiting[source].discard(node)
            if not waiting[source]:
                alive.pop(source, None)
        most = max(most, sum(alive.values()) if _works_in_place(node, traced) else with_inputs)
    return most


def _stored_size(node: fx.Node) -> int:
    """The converter's reports show feature maps stored in whole groups of channels."""
    shape = node.meta.get("shape", [0])
    if len(shape) != 4:
        return math.prod(shape)
    group = _IMAGE_CHANNELS if shape[1] <= _IMAGE_CHANNELS else _CHANNEL_GROUP
    return -(-shape[1] // group) * group * shape[2] * shape[3]


def _works_in_place(node: fx.Node, traced: fx.GraphModule) -> bool:
    if node.op != "call_module":
        return getattr(node.target, "__name__", node.target) in _IN_PLACE
    kind = type(traced.get_submodule(str(node.target)))
    return kind is nn.Identity or kind.__module__.endswith(("activation", "batchnorm", "dropout"))
