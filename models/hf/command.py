"""The flags of `export hf`, which are those of `winml export`, and of `run hf`."""

from __future__ import annotations

import argparse
import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.common.base.errors import InputError
from enginesmith.models.hf.settings import MAX_SIZE, HfSettings, settings_from_files
from enginesmith.models.hf.tasks import WITH_PAST
from enginesmith.models.pipeline.command import PATHS, ModelCommand, RecipeExport, Run
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.vision.flags import add_camera, camera_of

if TYPE_CHECKING:
    from enginesmith.common.export.recipe import Recipe
    from enginesmith.common.export.recipe_set import RecipeSet


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add, either = parser.add_argument, argparse.BooleanOptionalAction
    switch = functools.partial(add, action="store_true")
    json_file = functools.partial(add, type=Path, metavar="JSON")
    text = "a name on huggingface.co, a folder, or its config.json"
    add("-m", "--model", required=True, type=_source, help=text)
    add("-t", "--task", help="by default the one that the checkpoint was saved for")
    add("--revision", help="a branch, a tag or a commit on the hub (main)")
    _add_trust(parser)
    add("--dynamo", action=either, help="trace with torch.export, not with TorchScript")
    add("--hierarchy", action=either, help="tag each node with its modules' classes (the default)")
    text = "the same as --no-hierarchy"
    add("--clean-onnx", action="store_false", dest="hierarchy", default=None, help=text)
    text = "also tag these torch.nn classes"
    add("--torch-module", default="", metavar="LayerNorm,Embedding", help=text)
    switch("--with-report", help="show the module tree, and write the two htp files")
    add("--batch-size", type=int, help="(1)")
    switch("--dynamic-batch", help="make the batch axis dynamic")
    switch("--dynamic-sequence", help="make the sequence axes dynamic")
    text = "the most tokens of a prompt and its answer, for the tasks -with-past (512)"
    add("--max-length", type=_count, metavar="N", help=text)
    json_file("--input-specs", help="shapes and types of inputs, by name")
    json_file("--shape-config", help='such as {"sequence_length": 256}')
    json_file("--export-config", help="export settings; flags beat them")
    json_file("-c", "--config", help="loader and export settings; --export-config beats them")
    add = parser.add_argument_group("your own samples, in place of the bundled ones").add_argument
    texts = "texts, or .txt files of one per line; a pair is 'QUESTION ||| PASSAGE'"
    add("--text", nargs="+", action="extend", default=[], help=texts)
    add("--images", **PATHS, help="photos, or folders of them")
    add("--audio", **PATHS, help="WAV files, or folders of them")
    add("--samples", **PATHS, help="ready inputs: .npz files, folders, or Polygraphy's JSON")
    add_camera(parser)


def export_options(args: argparse.Namespace, options: ExportOptions) -> ExportOptions:
    usual = Path("out", "hf", f"{Path(args.model).absolute().name}.onnx")
    return dataclasses.replace(options, output=args.output or usual)


def recipe(args: argparse.Namespace, options: ExportOptions) -> Recipe | RecipeSet:
    fields = settings_from_files(
        args.config, args.export_config, args.shape_config, args.input_specs
    )
    flags = {"task": args.task, "dynamo": args.dynamo, "tags": args.hierarchy}
    fields |= {name: value for name, value in flags.items() if value is not None}
    if args.batch_size is not None:
        if not 0 < args.batch_size <= MAX_SIZE:
            raise InputError(f"--batch-size must be from 1 to {MAX_SIZE:,}.")
        fields["sizes"] = fields.get("sizes", {}) | {"batch_size": args.batch_size}
    settings = HfSettings(
        args.model,
        trust_remote_code=args.trust_remote_code,
        torch_modules=tuple(name.strip() for name in args.torch_module.split(",") if name.strip()),
        with_report=args.with_report,
        dynamic_batch=args.dynamic_batch,
        dynamic_sequence=args.dynamic_sequence,
        revision=args.revision,
        max_length=args.max_length,
        camera=camera_of(args),
        # A generation is verified out to their ends.
        ranges=options.engine.axes if fields.get("task", "").endswith(WITH_PAST) else {},
        **fields,
    )
    if settings.torch_modules and not (settings.tags or settings.with_report):
        raise InputError("--torch-module adds to the tags, and this export has none.")
    from enginesmith.models.hf.inputs import Sources
    from enginesmith.models.hf.recipe import recipe_or_set

    return recipe_or_set(settings, Sources(args.text, args.images, args.audio, args.samples))


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="texts, photos or WAV files")
    _add_trust(parser)
    add = parser.add_argument_group("for the tasks -with-past").add_argument
    add("--max-new-tokens", type=_count, metavar="N", help="stop after this many")
    add("--chat", action="store_true", help="put the text into the model's chat template")
    add("--language", metavar="CODE", help="of the speech, such as de; by default it is detected")


def run(args: argparse.Namespace, folder: Path) -> list[str]:
    from enginesmith.models.hf.generation.writer import GenerationOptions
    from enginesmith.models.hf.inference.run import run_hf

    options = GenerationOptions(args.max_new_tokens, args.chat, args.language)
    return run_hf(args.artifact, args.inputs, folder, args.trust_remote_code, options)


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= MAX_SIZE:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {MAX_SIZE:,}")
    return int(text)


def _source(text: str) -> str:
    """Bazel can name only files, so a model's config.json stands for its folder."""
    return str(Path(text).parent) if Path(text).name == "config.json" else text


def _add_trust(parser: argparse.ArgumentParser) -> None:
    text = "run the Python code that comes with the model"
    parser.add_argument("--trust-remote-code", action="store_true", help=text)


COMMAND = ModelCommand(
    RecipeExport(add_export_arguments, recipe, export_options), Run(add_run_arguments, run)
)
