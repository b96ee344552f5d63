"""The files beside an exported graph that say how to feed it and how to read it."""

import dataclasses
import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.json_file import read_json_object, require_format
from enginesmith.common.inputs.text_file import one_to_a_line
from enginesmith.runtime.kinds import side_file

_FORMAT, _VERSION = "enginesmith.hf", 1
_INDEX = "_task.json"


@dataclass(frozen=True)
class Companion:
    auto_class: str
    reads: list[str]
    outputs: dict[str, str]  # The model's name for each output, to the graph's
    labels: list[str]
    start_token: int
    stop_tokens: list[int]


def files(facts: Companion, saved: Mapping[str, bytes]) -> dict[str, bytes]:
    """Endings and contents. `saved` has transformers' files, each of which becomes `STEM_NAME`."""
    index = {"format": _FORMAT, "version": _VERSION, "files": list(saved)}
    index |= dataclasses.asdict(facts)
    found = {f"_{name}": content for name, content in saved.items()}
    found[_INDEX] = json.dumps(index, indent=2).encode() + b"\n"
    if facts.labels:
        found["_labels.txt"] = one_to_a_line(facts.labels)
    return found


def opened(artifact: Path) -> tuple[Companion, tempfile.TemporaryDirectory[str]]:
    """The facts, and a folder that transformers can load the processors from."""
    path = side_file(artifact, _INDEX)
    index = read_json_object(path)
    require_format(index, path, _FORMAT, _VERSION)
    try:
        facts = Companion(
            **{field.name: index[field.name] for field in dataclasses.fields(Companion)}
        )
        names = [Path(name).name for name in index["files"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is malformed: {error!r}. Export the model again.") from error
    targets = {name: side_file(artifact, f"_{name}").resolve() for name in names}
    folder = tempfile.TemporaryDirectory()
    for name, target in targets.items():
        Path(folder.name, name).symlink_to(target)
    return facts, folder
