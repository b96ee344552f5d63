"""Every command and its flags. Those of an engine are in `engine_flags`, and a model has its own.

Nothing here imports a heavy library, so that `--help` answers at once.
"""

import argparse
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, FP16_BUDGET
from enginesmith.common.precision.options import QUANTIZED
from enginesmith.models.pipeline.command import ModelCommand, RecipeExport, add_limit, not_negative
from enginesmith.models.pipeline.options import PRECISIONS, STAGES
from enginesmith.tools.cli import engine_flags
from enginesmith.tools.cli.models import model_parsers

_DESCRIPTION = "Turns PyTorch models into verified ONNX, FP16 ONNX and TensorRT files."
_COMMANDS = {
    "export": "Take a model through the whole pipeline.",
    "fp16": "Convert any ONNX file to FP16, keeping in FP32 the least that the budget needs.",
    "quantize": "Convert any ONNX file to INT8, FP8 or BF16, as far as the budget allows.",
    "check": "Judge an ONNX file or an engine, whoever made it, against an FP32 graph; or a set.",
    "build": "Build a strongly typed TensorRT engine from an ONNX file, or for a report's set.",
    "verify": "Check that the files beside a report are the ones that passed its gates.",
    "eval": "Measure each file's accuracy on labelled data, beside the FP32 graph's.",
    "compare": "Show what changed from one report to another: contract, errors, plan and memory.",
    "run": "Run an ONNX file or an engine on your own files, and write results and a picture.",
    "bench": "Measure the latency and memory of an ONNX file, an engine, or a report's best file.",
    "bundle": "Write a model repository for a server from a report's verified files.",
    "doctor": "Show what is installed, which stages can run here, and how to get the rest.",
}
_DEVICES = ("cpu", "cuda")
_ARTIFACT = ".onnx, .engine or .report.json"


class UsageError(InputError):
    """The command line cannot be parsed."""

    def __init__(self, message: str, parser: ArgumentParser) -> None:
        super().__init__(message)
        self.parser = parser


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, self)


def parser_for(argv: Sequence[str]) -> ArgumentParser:
    """The `module` that it gives is the one in `commands` that executes the command."""
    parser = _Parser(prog="enginesmith", description=_DESCRIPTION, allow_abbrev=False)
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks and logs")
    choices, commands = parser.add_subparsers(required=True, metavar="COMMAND"), {}
    for name, text in _COMMANDS.items():
        commands[name] = choices.add_parser(name, help=text, description=text, allow_abbrev=False)
        commands[name].set_defaults(module=name)
    for name, add_model_flags in (("export", _export), ("run", _run)):
        for choice, model in model_parsers(commands[name], argv, name):
            add_model_flags(choice, model)
            _add_screen(choice)
    servers = commands["bundle"].add_subparsers(required=True, metavar="SERVER")
    triton = servers.add_parser("triton", help="Triton Inference Server", allow_abbrev=False)
    for add_flags in (_fp16, _quantize, _check, _build, _verify, _eval, _compare, _bench, _doctor):
        add_flags(command := commands[add_flags.__name__.removeprefix("_")])
        _add_screen(command)
    _bundle(triton)
    _add_screen(triton)
    return parser


def _export(parser: ArgumentParser, model: ModelCommand) -> None:
    model.export.add_arguments(parser)
    parser.set_defaults(export=model.export)
    if not isinstance(model.export, RecipeExport):
        return
    add = parser.add_argument_group("pipeline").add_argument
    add("-o", "--output", type=Path, metavar="STEM.onnx", help="names every file written")
    add("--until", choices=STAGES, default="engine", help="the last stage (%(default)s)")
    add("--precision", choices=PRECISIONS, default="fp16", help="of the engine (%(default)s)")
    add_limit(add)
    add("--opset", type=int, help="the ONNX opset, exactly")
    text = "fail if the last file cannot be run on a GPU here"
    add("--require-gpu", action="store_true", help=text)
    add("--skip-check", action="store_true", help="record the parity gates as not run")
    text = "gate this file in place of making one"
    for stage in STAGES:
        add(f"--reuse-{stage}", type=Path, metavar="FILE", help=text)
    _add_vectors(parser)
    _add_planning(parser, has_fp16_fallback=True)
    engine_flags.add_engine(parser)


def _fp16(parser: ArgumentParser) -> None:
    parser.set_defaults(precision="fp16")
    _add_conversion(parser, FP16_BUDGET)
    _add_planning(parser, has_fp16_fallback=False)


def _quantize(parser: ArgumentParser) -> None:
    text = "the format for as much as can have it (%(default)s)"
    parser.add_argument("--precision", choices=QUANTIZED, default="int8", help=text)
    _add_conversion(parser, EIGHT_BIT_BUDGET)
    _add_planning(parser, has_fp16_fallback=True)


def _check(parser: ArgumentParser) -> None:
    add = parser.add_argument
    text = "an FP32 graph; or a report, to gate its set by its own test vectors"
    add("reference", type=Path, metavar="REFERENCE.onnx|M.report.json", help=text)
    text = "an .onnx file, or an .engine (needs a GPU)"
    add("candidate", type=Path, nargs="?", metavar="CANDIDATE", help=text)
    _add_samples(parser)
    _add_budget(parser, FP16_BUDGET)
    add("--require-gpu", action="store_true", help="for a report: fail unless it runs on a GPU")
    engine_flags.add_axis(add, "in place of the reference's own")
    text = "for an ONNX file: emulate it (the default), or run it; for a report: only there"
    add("--device", choices=_DEVICES, help=text)
    engine_flags.add_backend(add)
    text = "the engine's graph, to show what the emulation predicts; by default STEM_fp16.onnx"
    add("--built-from", type=Path, metavar="FP16.onnx", help=f"{text} or its like")
    add("-o", "--output", type=Path, metavar="PAGE.html", help="by default CANDIDATE.check.html")


def _build(parser: ArgumentParser) -> None:
    add = parser.add_argument
    text = "a graph, whose types decide the precision; or a report, to gate the engine and enter it"
    add("model", type=Path, metavar="M.onnx|M.report.json", help=text)
    text = "for a graph, the engine; for a report, a folder in which to build a copy of the set"
    add("-o", "--output", type=Path, metavar="M.engine|FOLDER", help=text)
    add("--require-gpu", action="store_true", help="for a report: fail unless the engine runs here")
    engine_flags.add_engine(parser)


def _verify(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("report", type=Path, metavar="STEM.report.json")
    add("files", type=Path, nargs="*", metavar="FILE", help="only these, wherever they are")
    add("--all-gates", action="store_true", help="also fail if a gate was not run")


def _eval(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("report", type=Path, metavar="STEM.report.json")
    text = "YOLO's .yaml, COCO's .json, or a folder: of classes, of images and masks, or of pairs"
    add("--data", type=Path, required=True, help=text)
    add("--images", type=Path, metavar="DIR", help="where a COCO file's images are")
    add_limit(add)


def _compare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("old", type=Path, metavar="OLD.report.json")
    add("new", type=Path, metavar="NEW.report.json")
    add("--fail-on-regression", action="store_true", help="exit 1 if anything is worse")
    text = "the share by which an error or a size may grow (%(default)s)"
    add("--tolerance", type=not_negative, default=0.1, help=text)


def _run(parser: ArgumentParser, model: ModelCommand) -> None:
    add = parser.add_argument
    add("artifact", type=Path, metavar="ARTIFACT", help=_ARTIFACT)
    model.run.add_arguments(parser)
    parser.set_defaults(run=model.run)
    add("-o", "--output", type=Path, default=Path("out/run"), help="a folder (%(default)s)")


def _bench(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("artifact", type=Path, metavar="ARTIFACT", help=_ARTIFACT)
    _add_samples(parser, or_random=False)
    add("--shapes", default={}, help="of dynamic inputs", **engine_flags.SHAPES)
    add("--runs", type=int, default=50, help="timed runs (%(default)s)")
    add("--warm-up", type=int, default=5, help="runs before those (%(default)s)")
    add("--device", choices=_DEVICES, help="by default CUDA, if it can be used")
    engine_flags.add_backend(add)


def _bundle(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("report", type=Path, metavar="STEM.report.json")
    add("-o", "--output", type=Path, required=True, metavar="REPOSITORY")
    text = "auto is the first of the others that has a file to serve"
    backends = "auto", "tensorrt", "onnxruntime", "python"
    add("--backend", choices=backends, default="auto", help=text)
    add("--device", choices=_DEVICES, help="by default a GPU, if the server has one")
    add("--name", help="the model's name on the server; by default the stem")
    add("--model-version", type=int, default=1, metavar="N", help="(%(default)s)")


def _doctor(parser: ArgumentParser) -> None:
    text = "run every path that needs a GPU, and say which held"
    parser.add_argument("--gpu", action="store_true", help=text)


def _add_screen(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("output on the screen").add_argument
    text = "show tracebacks and the libraries' logs"
    add("-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=text)
    try:
        add("-q", "--quiet", action="store_true", help="show no progress")
    except argparse.ArgumentError:  # A script that we replace has a -q of its own.
        add("--quiet", action="store_true", help="show no progress")
    add("--json", action="store_true", help="print the result as JSON")


def _add_conversion(parser: ArgumentParser, budget: float) -> None:
    parser.set_defaults(module="convert")
    parser.add_argument("model", type=Path, metavar="M.onnx", help="the FP32 graph")
    _add_samples(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx")
    _add_budget(parser, budget)
    _add_vectors(parser)
    engine_flags.add_axis(parser.add_argument, "which is then tried and stored")


def _add_samples(parser: ArgumentParser, or_random: bool = True) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    text = ".npz files keyed by input name, folders of them, or Polygraphy's input JSON"
    add("--samples", type=Path, nargs="+", action="extend", help=text)
    if or_random:
        text = "use N (4) samples of seeded noise, which are no evidence about real inputs"
        add("--random-samples", type=int, nargs="?", const=4, metavar="N", help=text)


def _add_vectors(parser: ArgumentParser) -> None:
    add = parser.add_argument
    text = "the samples to store as test vectors: globs of their names, all or none (the first few)"
    add("--vectors", nargs="+", action="extend", default=[], metavar="NAME", help=text)


def _add_budget(parser: ArgumentParser, usual: float) -> None:
    add = parser.add_argument
    text = "the largest relative L2 error of any output on any sample (%(default)s)"
    add("--budget", type=not_negative, default=usual, help=text)
    text = "also limit the fall of top-1 accuracy on the samples' `labels`"
    add("--max-accuracy-drop", type=not_negative, metavar="PERCENT", help=text)


def _add_planning(parser: ArgumentParser, has_fp16_fallback: bool) -> None:
    add = parser.add_argument_group("precision").add_argument
    add("--plan", type=Path, help="apply this saved plan (or report) in place of searching")
    text = "pin the nodes whose name, operator or module matches this glob; repeatable"
    add("--keep-fp32", action="append", default=[], metavar="PATTERN", help=text)
    parser.set_defaults(keep_fp16=[])
    if has_fp16_fallback:
        text = "the same, for nodes that get no INT8, FP8 or BF16"
        add("--keep-fp16", action="append", metavar="PATTERN", help=text)
    text = "blocklist converts with onnxconverter-common, under the same gate"
    add("--strategy", choices=("measured", "blocklist"), default="measured", help=text)
    add("--min-share", type=float, metavar="0..1", help="of the multiply-adds, in that format")
