from pathlib import Path
from unittest import mock

import numpy as np
from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.common.planning import tape
from enginesmith.common.runners.interpreter import Interpreter

X = testing.noise(0, 32, 16)
WEIGHTS = {"up": testing.noise(1, 16, 64, scale=0.2), "down": testing.noise(2, 64, 16, scale=0.2)}
BLOCK_BYTES = X.nbytes * (4 + 4 + 1 + 1)
LOOP = """Loop(three, yes, {}) <body = g (int64 i, bool go, float[32,16] v) => (bool on, w) {{
    on = Identity(go)  t = Tanh(v)  u = Mul(t, x)  w = Sin(u) }}>"""


def chain(depth, middle="Identity({})"):
    blocks = (
        f"a{i} = MatMul(h{i}, up)  b{i} = Tanh(a{i})  c{i} = MatMul(b{i}, down)  "
        + f"h{i + 1} = "
        + (middle.format(f"c{i}") if i == depth // 2 else f"Add(c{i}, h{i})")
        for i in range(depth)
    )
    text = f"""g (float[32,16] x) => (float[32,16] y) <int64 three = {{3}}, bool yes = {{1}}> {{
        h0 = Neg(x)  {" ".join(blocks)}  y = Add(h{depth}, h1) }}"""
    return Interpreter(testing.prepared(text, 19, **WEIGHTS))


def bytes_in(folder):
    """Of the open files that have no name there."""
    links = list(Path("/proc/self/fd").iterdir())
    return sum(f.stat().st_size for f in links if f.exists() and f.resolve().parent == folder)


class TapeTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir()).resolve()
        self.enter_context(mock.patch.object(tape, "_IN_MEMORY", 0))
        self.enter_context(mock.patch.object(tape, "_SEGMENT", BLOCK_BYTES))

    @parameterized.parameters("Identity({})", "RandomNormalLike({})", LOOP)
    def test_each_step_comes_back_last_first_with_the_tensors_that_it_had(self, middle):
        self.enter_context(mock.patch.object(tape, "_STORED", 1))
        seen = []

        def watching(node, arguments, compute):
            results = recorded.note(node, arguments, compute)
            if node.op_type != "Loop":
                seen.append((node, [array.copy() for array in (*arguments, *results)]))
            return results

        with tape.Tape(self.folder) as recorded:
            chain(8, middle)({"x": X}, watching)
            for entry in recorded.rewind():
                node, arrays = seen.pop()
                self.assertIs(entry.node, node)
                for tensor, array in zip((*entry.given, *entry.made), arrays, strict=True):
                    np.testing.assert_array_equal(tensor.read(), array)
        self.assertEmpty(seen)

    def test_a_long_run_takes_a_fraction_of_its_size_on_the_disk_and_leaves_nothing(self):
        with tape.Tape(self.folder) as recorded:
            chain(60)({"x": X}, recorded.note)
            most = max(bytes_in(self.folder) for _ in recorded.rewind())
        self.assertBetween(most, BLOCK_BYTES, 60 * BLOCK_BYTES / 4)
        self.assertEqual((bytes_in(self.folder), list(self.folder.iterdir())), (0, []))
