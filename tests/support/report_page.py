"""A run whose report has something in every part, and names that would be markup."""

from pathlib import Path

import numpy as np

from enginesmith.common.graph import testing
from enginesmith.common.graph.modules import MODULE_KEY
from enginesmith.tests.support import commands

HOSTILE = "</title></svg><script>document.title='run'</script><img src=x onerror=alert(1)>\"'&"


def convert_hostile(folder: Path, *flags: str) -> commands.Outcome:
    """A norm whose squares overflow, between `folder/in.onnx` and `folder/m.onnx`."""
    model = testing.proto(
        """g (float[32,32] x) => (float[32,32] y) {
            a = MatMul(x, w)  b = Mul(a, a)  c = ReduceMean(b)  d = Sqrt(c)  y = Div(a, d) }""",
        w=testing.noise(0, 32, 32, scale=100),
    )
    for node in model.graph.node:
        node.name = f"{node.op_type}{HOSTILE}"
        node.metadata_props.add(key=MODULE_KEY, value=f"block.{HOSTILE}")
    sample = folder / "<b>é.npz"
    np.savez(sample, x=testing.noise(1, 32, 32))
    source = testing.saved(folder, model, "in.onnx")
    return commands.enginesmith(
        "fp16", source, "--samples", sample, "-o", folder / "m.onnx", *flags
    )
