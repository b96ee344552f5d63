"""The files beside an exported graph that say how to feed it and how to read it."""

import contextlib
import dataclasses
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.json_file import read_json_object, require_format
from enginesmith.common.inputs.text_file import one_to_a_line
from enginesmith.models.hf.generation.rules import Rules
from enginesmith.models.hf.processors import Processors
from enginesmith.runtime.model import Model

_FORMAT, _VERSION = "enginesmith.hf", 2
INDEX, _FOLDER = "_task.json", "_processor"
_PROCESSORS = {"text": "tokenizer", "images": "image_processor", "audio": "audio_processor"}


@dataclass(frozen=True)
class TextPreprocessing:
    """What sentence-transformers does to a text before it tokenises it."""

    prompt: str = ""
    lower_case: bool = False
    longest: int | None = None  # Tokens

    def __call__(self, text: str) -> str:
        return (self.prompt + text).lower() if self.lower_case else self.prompt + text


@dataclass(frozen=True)
class Manifest:
    auto_class: str
    reads: list[str]
    outputs: dict[str, str]  # The model's name for each output, to the graph's
    labels: list[str]
    start_token: int
    stop_tokens: list[int]
    wording: TextPreprocessing = TextPreprocessing()  # Under the name that is stored
    generation: Rules | None = None  # Of a decoder with a cache
    graph: str = ""  # The one that this describes, of an encoder and a decoder


def processor_files(
    model: Any, processors: Processors, reads: list[str], writes: bool
) -> dict[str, bytes]:
    """Those of `STEM_processor`, by their endings. `writes` says that the model gives text."""
    # With --samples none has been loaded yet, and the model may have none.
    for kind in (*reads, *(["text"] if writes else [])):
        with contextlib.suppress(InputError):
            getattr(processors, _PROCESSORS[kind])
    configs = {"config.json": model.config}
    if model.can_generate():
        configs["generation_config.json"] = model.generation_config
    found = processors.files() | {n: c.to_json_string().encode() for n, c in configs.items()}
    return {f"{_FOLDER}/{name}": content for name, content in found.items()}


def files(facts: Manifest) -> dict[str, bytes]:
    """Endings and contents."""
    index = {"format": _FORMAT, "version": _VERSION} | dataclasses.asdict(facts)
    found = {INDEX: json.dumps(index, indent=2).encode() + b"\n"}
    if facts.labels:
        found["_labels.txt"] = one_to_a_line(facts.labels)
    return found


def opened(model: Model) -> tuple[Manifest, tempfile.TemporaryDirectory[str]]:
    """The facts, and a folder that transformers can load the processors from."""
    path = model.side_file(INDEX)
    index = read_json_object(path)
    require_format(index, path, _FORMAT, _VERSION)
    try:
        facts = pydantic.TypeAdapter(Manifest).validate_python(index)
        # Version 1 lists the files that it has under the stem, such as `STEM_tokenizer.json`.
        names = [Path(name).name for name in index.get("files", ())]
    except (TypeError, pydantic.ValidationError) as error:
        raise InputError(f"{path} is malformed: {error!r}. Export the model again.") from error
    own = path.name.removesuffix(f"_{facts.graph}{INDEX}" if facts.graph else INDEX) + _FOLDER
    targets = {file.name: file for file in path.with_name(own).glob("*")}
    if not (targets := targets or {name: model.side_file(f"_{name}") for name in names}):
        raise InputError(f"{model.path} needs the folder {own} beside it, which the export wrote.")
    folder = tempfile.TemporaryDirectory()
    for name, target in targets.items():
        Path(folder.name, name).symlink_to(target.resolve())
    return facts, folder
