"""`enginesmith run hf`: feeds the user's text, photos or sound to an exported graph."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.inputs.images import image_files
from enginesmith.common.inputs.json_file import write_json
from enginesmith.models.hf import media
from enginesmith.models.hf.generation.writer import GenerationOptions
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
        jobs = [(item, predictor.job(item, trust_remote_code, options)) for item in items]
        for index, (item, job) in enumerate(progress.track(jobs, "Running the model")):
            name = item if isinstance(item, str) else item.name
            stem = f"{index}_" + re.sub(r"\W+", "_", name)[:40].strip("_")
            summary, result = predictor.read(job)
            write_json(folder / f"{stem}.json", {"input": name} | result)
            while job.arrays:
                output, array = job.arrays.popitem()
                np.save(folder / f"{stem}_{output}.npy", array)
            while job.pictures:
                job.pictures.pop().save(folder / f"{stem}.png")
            lines.append(f"{name[:60]}: {summary}")
    return lines
