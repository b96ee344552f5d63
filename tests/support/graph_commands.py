"""Runs `check` and `fp16` on graphs that are written in ONNX's text syntax."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.tests.support import commands

W = testing.noise(0, 8, 8)
PRODUCT = "g (float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }"


def graph(text: str = PRODUCT, w: np.ndarray = W, **domains: int) -> onnx.ModelProto:
    model = testing.proto(text, 18, **({"w": w} if re.search(r"\bw\b", text) else {}))
    for domain, version in domains.items():
        model.opset_import.add(domain=domain.replace("_", "."), version=version)
    return model


class GraphCase(parameterized.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.create_tempdir())
        self.use_samples({"x": testing.noise(seed, 2, 8)} for seed in range(1, 5))

    def use_samples(self, samples: Iterable[Mapping[str, np.ndarray]]) -> None:
        self.samples = Path(self.create_tempdir("samples"))
        for index, sample in enumerate(samples):
            np.savez(self.samples / f"{index}.npz", allow_pickle=False, **sample)

    def check(
        self, reference: onnx.ModelProto, candidate: onnx.ModelProto, *flags: object
    ) -> commands.Outcome:
        files = (
            testing.saved(self.folder, reference),
            testing.saved(self.folder, candidate, "c.onnx"),
        )
        return commands.enginesmith("check", *files, "--samples", self.samples, *flags)

    def convert(self, model: onnx.ModelProto, *flags: object) -> commands.Outcome:
        source, self.half = testing.saved(self.folder, model), self.folder / "half.onnx"
        words = "fp16", source, "--samples", self.samples, "-o", self.half
        return commands.enginesmith(*words, *flags)

    def report(self) -> Any:
        return json.loads((self.folder / "half.report.json").read_text())

    def assert_outcome(self, outcome: commands.Outcome, status: int, said: str = "") -> None:
        self.assertEqual(outcome.status, status, outcome.out + outcome.err)
        self.assertRegex(outcome.out + outcome.err, said or ".")
