"""What a user can choose about an export, whatever the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.fields import Names, UserPath, validate
from enginesmith.common.precision.options import NARROW_FORMATS, QUANTIZED, Fp16Options
from enginesmith.trt.options import EngineOptions

STAGES = ("onnx", *NARROW_FORMATS, "engine")  # A run has at most one of those between the ends.
PRECISIONS = ("fp16", "fp32", *QUANTIZED)
Until = Literal["onnx", "fp16", "int8", "fp8", "bf16", "engine"]
PrecisionName = Literal["fp16", "fp32", "int8", "fp8", "bf16"]


@dataclass(frozen=True)
class ExportOptions:
    """The flags that every `enginesmith export` takes.

    Attributes:
        output: `STEM.onnx`; by default `out/NAME/NAME.onnx`.
        until: The last stage to run: `onnx`, the precision's own name, or `engine`.
        precision: Of the second graph, `STEM_PRECISION.onnx`, and of the engine that is built from
            it. With `fp32` there is no second graph.
        limits: Metric name to a limit other than the recipe's.
        opset: By default the recipe's.
        reuse: Stage to a file that is taken in place of making it. It is gated all the same.
        skip_check: Records the gates that compare outputs as not run.
        only_fp16: `STEM.onnx` is the FP16 graph. The FP32 one is made and gated, and not kept.
        external_data: Whether a graph over 2 GB may have its weights in a second file.
        command: What reproduces the run, for the HTML report.
        vectors: Globs of the samples to store as test vectors, or `all` or `none`. By default
            the first few are.
    """

    output: UserPath | None = None
    until: Until = "engine"
    precision: PrecisionName = "fp16"
    limits: Mapping[str, float] = field(default_factory=dict)
    opset: int | None = None
    fp16: Fp16Options = field(default_factory=Fp16Options)
    engine: EngineOptions = field(default_factory=EngineOptions)
    reuse: Mapping[str, UserPath] = field(default_factory=dict)
    skip_check: bool = False
    only_fp16: bool = False
    external_data: bool = True
    command: str = ""
    vectors: Names = ()

    @property
    def stages(self) -> tuple[str, ...]:
        wanted = STAGES[: STAGES.index(self.until) + 1]
        return tuple(stage for stage in wanted if stage in ("onnx", self.precision, "engine"))

    @property
    def narrows(self) -> bool:
        """Whether the run has a second graph."""
        return self.precision in self.stages

    def __post_init__(self) -> None:
        """Refuses every choice that would have no effect."""
        validate(self)
        if self.until not in self.stages:
            last = "onnx" if self.precision == "fp32" else self.precision
            raise InputError(
                f"--until {self.until} contradicts --precision {self.precision}. "
                f"Use --until {last}."
            )
        if self.only_fp16 and "fp16" not in self.stages:
            raise InputError("-q fp16 contradicts --until onnx and any other --precision.")
        if self.narrows:
            self.fp16.require_fit_for(self.precision)
        for stage in self.reuse:
            if stage not in self.stages:
                raise InputError(f"--reuse-{stage} was given, but this run has no {stage} stage.")
        if self.fp16 != Fp16Options() and (not self.narrows or self.precision in self.reuse):
            raise InputError(
                "--plan, --keep-fp32, --strategy and --min-share steer the making of the narrow "
                "graph, and this run makes none."
            )
        flags = self.engine.given()
        if "engine" in self.reuse:
            flags = [flag for flag in flags if flag not in ("--backend", "--require-gpu")]
        else:  # The graphs' gates try the ranges too.
            flags = [flag for flag in flags if flag != "--axis"]
        if self.until == self.precision:  # Its gate on a GPU is then the last.
            flags = [flag for flag in flags if flag != "--require-gpu"]
        if flags and ("engine" not in self.stages or "engine" in self.reuse):
            raise InputError(f"{flags[0]} is about building an engine, and this run builds none.")
        if self.opset is not None and "onnx" in self.reuse:
            raise InputError("--opset cannot change the graph given by --reuse-onnx.")
        if self.skip_check and (self.engine.require_gpu or self.reuse):
            raise InputError("--skip-check contradicts --require-gpu and the --reuse flags.")
        if self.skip_check and self.vectors:
            raise InputError("--skip-check stores no test vectors, so it contradicts --vectors.")
        for name, limit in self.limits.items():
            if not 0 <= limit < float("inf"):
                raise InputError(f"The limit of {name} must be a finite number, at least 0.")
