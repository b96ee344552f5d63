"""`enginesmith run hf`: feeds the user's text, photos or sound to an exported graph."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.json_file import write_json
from enginesmith.models.hf import companion, media, readers
from enginesmith.models.hf.processors import Features, Processors
from enginesmith.models.hf.sizes import DEFAULTS
from enginesmith.models.hf.tasks import task_named
from enginesmith.models.pipeline.artifact import Artifact, open_artifact


def run_hf(
    path: Path, arguments: Sequence[str], folder: Path, trust_remote_code: bool
) -> list[str]:
    """Writes a JSON file for each input, with a picture or arrays, and returns a line for each."""
    lines = []
    with (
        companion.opened(path) as (facts, saved),
        open_artifact(path, list(facts.outputs.values())) as artifact,
    ):
        processors = Processors(str(saved), trust_remote_code)
        items = list(_items(facts.reads, arguments, artifact, processors))
        tracked = progress.track(items, "Running the model")
        for index, (name, features, pixels) in enumerate(tracked):
            stem = re.sub(r"\W+", "_", name)[:40].strip("_")
            job = readers.Job(
                lambda inputs: _run(artifact, facts, inputs),
                features,
                pixels,
                facts,
                processors,
                folder / f"{index}_{stem}",
            )
            summary, result = readers.read(task_named(facts.auto_class), job)
            write_json(job.path(".json"), {"input": name} | result)
            lines.append(f"{name[:60]}: {summary}")
    return lines


def _side(artifact: Artifact, name: str, axis: int) -> int | None:
    """The fixed size of an input's axis."""
    side = (artifact.inputs[name].shape or ())[axis] if name in artifact.inputs else None
    return side if isinstance(side, int) else None


def _items(
    reads: Sequence[str], arguments: Sequence[str], artifact: Artifact, processors: Processors
) -> Iterator[tuple[str, Features, np.ndarray | None]]:
    paths = [Path(argument) for argument in arguments]
    decoder = {}
    if "decoder_input_ids" in artifact.inputs:
        length = _side(artifact, "decoder_input_ids", 1) or DEFAULTS["sequence_length"]
        decoder["decoder_input_ids"] = np.zeros((1, length), np.int64)
    if list(reads) == ["text"]:
        length = _side(artifact, "input_ids", 1) or DEFAULTS["sequence_length"]
        for text in media.texts(arguments):
            if (count := len(processors.tokenizer(text)["input_ids"])) > length:
                progress.note(f"A text of {count} tokens is cut to the graph's {length}.")
            yield text, processors.text(text, length) | decoder, None
    elif list(reads) == ["images"]:
        height, width = _side(artifact, "pixel_values", 2), _side(artifact, "pixel_values", 3)
        for name, pixels in media.photos(paths):
            size = (height, width) if height and width else None
            yield name, processors.image(pixels, size) | decoder, pixels
    elif list(reads) == ["audio"]:
        for name, wave in media.sounds(paths, processors.audio_processor.sampling_rate):
            yield name, processors.audio(wave, _side(artifact, "input_values", 1)) | decoder, None
    else:
        raise InputError(
            f"`run hf` feeds one kind of input, and this model reads {' and '.join(reads)}."
        )


def _run(artifact: Artifact, facts: companion.Companion, features: Features) -> Features:
    """One item through a graph of any batch size, with the outputs under the model's names."""
    if missing := artifact.inputs.keys() - features.keys():
        raise InputError(f"No processor makes the graph's input {min(missing)!r}.")
    feed = {
        name: features[name].astype(spec.dtype).repeat(_side(artifact, name, 0) or 1, axis=0)
        for name, spec in artifact.inputs.items()
    }
    results = artifact.run(feed)
    return {own: results[name][0] for own, name in facts.outputs.items()}
