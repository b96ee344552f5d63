"""All that a model supplies to the pipeline."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.fields import Names, validate
from enginesmith.common.base.limits import USUAL_IMAGES
from enginesmith.common.evaluation.accuracy import Data
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.metrics import Comparison, Metric, relative_error

if TYPE_CHECKING:
    import onnx_ir as ir
    from PIL import Image
    from torch import nn

    from enginesmith.common.inputs.images import Photo
    from enginesmith.common.vision.camera import Camera
    from enginesmith.common.vision.preprocessing import Preprocessing
    from enginesmith.common.vision.tasks import Task

# From a sample's two results to pictures, by their captions.
Illustrator = Callable[[Comparison], Mapping[str, "Image.Image"]]


@dataclass(frozen=True)
class Axis:
    """A dynamic axis. Inputs whose axes have one name have one size there.

    The sizes are the engine's range, unless the user gives another. They go up from `smallest` by
    `step`. Where the model itself refuses the sizes between, the step is found by trying.
    """

    name: str
    smallest: int
    best: int
    largest: int
    step: int = 1


@dataclass(frozen=True)
class BuiltIn:
    """Names a built-in model, with the plain data and arrays that it makes its metrics from."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    """A model, ready to export.

    Attributes:
        name: Names the default output folder, and the model in the report.
        module: Is called with the inputs as keyword arguments, in evaluation mode. It returns a
            tensor, or tensors in tuples, lists, dicts, dataclasses or other objects.
        samples: Real inputs. The first is traced, and gives the graph's shapes and types.
        outputs: The outputs' names, in order. By default a dict's keys, or `output`.
        dynamic_axes: Input name to axis index to its range. A name or a `torch.export.Dim` may
            stand for the `Axis`; docs/python.md says what range that gets.
        onnx_metrics: Judge the FP32 graph against PyTorch.
        fp16_metrics: Judge the FP16 graph against the FP32 one, and are the planner's budget.
            They also judge the engine.
        keep_fp32: Patterns of modules or nodes that stay FP32 whatever is measured.
        min_fp16_share: The least share of multiply-adds for the FP16 graph to deserve its name.
        opset: Used unless the user asks for another. The default rises if an operator needs that.
        exporter: Which of PyTorch's exporters traces the module.
        optimize: Whether constants are folded and the graph is simplified.
        origin: Where the weights came from, for the report.
        notes: Sentences that the user should read, for the screen and the report.
        side_files: Ending (such as `.yaml`) to content; written beside the graph, under its stem.
        metadata: Goes into the ONNX files.
        annotate: Adds to the exported graph's metadata, before it is saved.
        reference: Where `module` is a form written for export, the model that it has to equal.
            It is called and returns as `module` does.
        pictures: From a sample's two results to pictures by their captions, for the HTML report.
        identity: Text that changes whenever the module's function does, such as a digest of its
            weights. With it, a rerun after an interruption reuses the finished stages.
        disposable: The module's weights may be freed once the FP32 graph has been judged.
        describe: Given the verified FP32 file and the output's stem, returns more side files.
        quantized_metrics: As `fp16_metrics`, for INT8, FP8 and BF16. By default they are your own
            `fp16_metrics`, or else a relative error of 0.05.
        title: Heads the report, in place of `name`.
        carried: Inputs and outputs that only go from one call to another, such as a cache. The
            narrow graph has them in FP16, wherever it would at once round them to that.
        kind: Only for the built-in models, whose metrics a target machine can make again.
        instructions: From the name of the graph to deploy, to lines on how to use it.
        preprocessing: How a photo becomes the module's one input. The fields below need it.
        task: What the outputs mean. It brings metrics, to which any of your own are added.
        images: Photos, or folders of them, which take the place of `samples`.
        max_images: Of more photos than this, so many are picked.
        camera: The graph takes its frames, and does the preprocessing.
        data: Labelled data, for a limit such as `map_loss`.
    """

    name: str
    module: nn.Module
    samples: Sequence[Sample] = ()
    outputs: Sequence[str] = ()
    dynamic_axes: Mapping[str, Mapping[int, Axis]] = field(default_factory=dict)
    onnx_metrics: Sequence[Metric] = (relative_error(EXPORT_BUDGET, "onnx_error"),)
    fp16_metrics: Sequence[Metric] = (relative_error(FP16_BUDGET, "fp16_error"),)
    keep_fp32: Sequence[str] = ()
    min_fp16_share: float | None = None
    opset: int = 18
    exporter: Literal["dynamo", "torchscript"] = "dynamo"
    optimize: bool = True
    origin: str = "given by the caller"
    notes: Sequence[str] = ()
    side_files: Mapping[str, bytes] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    annotate: Callable[[ir.Model], None] | None = None
    describe: Callable[[Path, Path], Mapping[str, bytes]] | None = None
    reference: nn.Module | None = None
    pictures: Illustrator | None = None
    identity: str | None = None
    disposable: bool = False
    quantized_metrics: Sequence[Metric] = ()
    title: str = ""
    carried: Sequence[str] = ()
    kind: BuiltIn | None = None
    instructions: Callable[[str], Sequence[str]] | None = None
    preprocessing: Preprocessing | None = None
    task: Task | None = None
    images: Sequence[Photo] = ()
    max_images: int = USUAL_IMAGES
    camera: Camera | None = None
    data: Data | None = None

    @property
    def metrics_for_8_bits(self) -> Sequence[Metric]:
        usual = (relative_error(EIGHT_BIT_BUDGET, "quantized_error"),)
        has_own = tuple(self.fp16_metrics) != Recipe.fp16_metrics
        return self.quantized_metrics or (self.fp16_metrics if has_own else usual)

    def __post_init__(self) -> None:
        names = dict.fromkeys(("outputs", "keep_fp32", "notes", "carried"), Names)
        validate(self, **names, exporter=Literal["dynamo", "torchscript"], max_images=PositiveInt)
        if isinstance(self.images, str | os.PathLike):
            object.__setattr__(self, "images", [self.images])
        if isinstance(self.data, str | os.PathLike):
            object.__setattr__(self, "data", Data(Path(self.data).expanduser()))
