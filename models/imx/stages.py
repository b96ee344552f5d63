"""The IMX500's two stages: the quantised ONNX file, and the converter's package."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from PIL import Image
from torch import fx

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, Figure, Finding, Gate, record, verdict
from enginesmith.common.gates.metrics import Comparison, Metric
from enginesmith.common.gates.trials import require_evidence
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.report.report import Report
from enginesmith.models.imx import agreement
from enginesmith.models.imx.card import INPUT, as_input
from enginesmith.models.imx.converter import ChipMemory
from enginesmith.models.imx.packaging import bits_per_layer, float_runner, write_onnx
from enginesmith.models.imx.quantisation import calibration
from enginesmith.models.imx.quantisation.memory import CHIP_BYTES, Memory
from enginesmith.models.imx.quantisation.quantising import quantise
from enginesmith.models.imx.sources.subject import Subject
from enginesmith.models.pipeline.stage import Stage

_NOT_TRIED = ("probes, since every quantised value is bounded", "the chip itself")
_ADVICE = "Calibrate on more images like the camera's, try --gptq, or choose a limit with --limit."


@dataclass(eq=False)
class QuantisedStage(Stage):
    name, compares = agreement.NAMES

    subject: Subject
    traced: fx.GraphModule
    images: calibration.Images
    metrics: Sequence[Metric]
    gptq_steps: int
    memory: Memory
    path: Path

    def __post_init__(self) -> None:
        self.pictures = self._drawn

    def make(self) -> None:
        if self.subject.card.task == "other":  # The others' metrics see that nothing is there.
            require_evidence(self._cases)
        quantised = quantise(self.traced, self.images, self.memory, self.gptq_steps)
        example = torch.from_numpy(as_input(self.images.calibration[:1]))
        with progress.task("Writing the quantised ONNX file"):
            write_onnx(quantised, self.subject.card, example, self.path)
        self._layers = bits_per_layer(quantised)

    def judge(self) -> Finding:
        found = agreement.agreement(self.path, self._cases, self.metrics)
        self.advice = _ADVICE if found.cause == "limits" else ""
        return found

    def enter(self, report: Report, gate: Gate) -> Gate:
        weights = sum(row["bytes"] or 0 for row in self._layers) + self.memory.beside_kernels
        estimate = _memory_row("estimate", weights, self.memory.run_time)
        report.tables = {"memory": [estimate], "layers": self._layers}
        report.contract = Contract.of(load_model(self.path)).stored()
        counts = len(self.images.held_out_names), len(self.images.held_out)
        return dataclasses.replace(gate, evidence=Evidence(*counts, not_tried=_NOT_TRIED))

    def note_converters(self, found: ChipMemory, report: Report) -> None:
        """Its figures take the place of the estimate."""
        rows = report.tables["memory"]
        beside = self.memory.beside_kernels + max(found.weights - rows[0]["weight_bytes"], 0)
        rows.append(_memory_row("converter", found.weights, found.run_time))
        self.memory = Memory(self.memory.kernels, beside, found.run_time, is_measured=True)

    def _drawn(self, c: Comparison) -> Mapping[str, Image.Image]:
        first = {INPUT: as_input(c.inputs[INPUT][:1])}
        return self.subject.card.vision.pictures(dataclasses.replace(c, inputs=first))

    @cached_property
    def _cases(self) -> list[Case]:
        views, reference = (
            self.images.held_out,
            float_runner(self.subject.module, self.subject.card),
        )
        name = f"{len(views)} views of {len(self.images.held_out_names)} held-out images"
        return record(reference, [Sample(name, {INPUT: views})], "Running the float model")


@dataclass(eq=False)
class ChipStage(Stage):
    name, compares = "chip", "the converter's memory report against the chip"
    advice = "Use a smaller model, or a smaller --imgsz."

    found: ChipMemory | None
    why_not: str  # If nothing was found

    def judge(self) -> Finding:
        if self.found is None:
            return Finding(Gate(self.name, self.compares, "not run", reason=self.why_not))
        used = (self.found.weights + self.found.run_time) / 1e6
        figure = Figure("chip_memory", used, CHIP_BYTES / 1e6, "MB")
        gate = verdict(self.name, self.compares, (figure,))
        if not self.found.fits:
            gate = dataclasses.replace(
                gate, status="failed", reason=gate.reason or "it does not fit"
            )
        return Finding(gate)


def _memory_row(source: str, weights: int, run_time: int) -> dict[str, object]:
    sizes = {"weight_bytes": weights, "run_time_bytes": run_time, "chip_bytes": CHIP_BYTES}
    return {"source": source, **sizes}
