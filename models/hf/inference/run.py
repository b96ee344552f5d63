"""`enginesmith run hf`: feeds the user's text, photos or sound to an exported graph."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.inputs.images import image_files
from enginesmith.common.inputs.json_file import write_json
from enginesmith.models.hf import media
from enginesmith.models.hf.generation.writer import GenerationOptions
from enginesmith.models.hf.inference import readers
from enginesmith.models.hf.inference.predict import Predictor
from enginesmith.models.hf.kind import KIND
from enginesmith.models.pipeline.artifact import open_artifact


def run_hf(
    path: Path,
    arguments: Sequence[str],
    folder: Path,
    trust_remote_code: bool,
    options: GenerationOptions,
) -> list[str]:
    """Writes a JSON file for each input, with a picture or arrays, and returns a line for each."""
    lines = []
    with open_artifact(path, KIND) as model:
        predictor, paths = Predictor(model), [Path(argument) for argument in arguments]
        items: Sequence[str | Path]
        if predictor.reads == "text":
            items = media.texts(arguments)
        else:
            items = image_files(paths) if predictor.reads == "images" else media.sound_files(paths)
        jobs: Iterator[readers.Job] = (predictor.job(x, trust_remote_code, options) for x in items)
        if predictor.reads != "images":  # One that is too long is refused before any is run.
            jobs = iter(list(jobs))
        for index, item in enumerate(progress.track(items, "Running the model")):
            name = item.name if isinstance(item, Path) else str(item)
            stem = f"{index}_" + re.sub(r"\W+", "_", name)[:40].strip("_")
            found = readers.read(predictor.task, next(jobs))
            write_json(folder / f"{stem}.json", {"input": name} | found.content)
            for output, array in found.arrays.items():
                np.save(folder / f"{stem}_{output}.npy", array)
            if found.picture:
                found.picture.save(folder / f"{stem}.png")
            lines.append(f"{name[:60]}: {found.line}")
    return lines
