"""`enginesmith run` for a vision model: results and pictures for photos and video."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs import video
from enginesmith.common.inputs.images import image_files, read_bytes, result_stems
from enginesmith.common.inputs.json_file import write_json
from enginesmith.common.vision.objects import Objects
from enginesmith.common.vision.predictor import Predictor
from enginesmith.common.vision.results import drawn, summary
from enginesmith.models.pipeline.artifact import open_artifact
from enginesmith.runtime.kinds import Kind


def run_vision(
    path: Path,
    kinds: Sequence[Kind],
    inputs: Sequence[Path],
    folder: Path,
    threshold: float | None,
    ending: str = "_results",
) -> list[str]:
    """Returns a line about each file. The `kinds` have one predictor."""
    stems, lines = result_stems(image_files(inputs, video.SUFFIXES)), []
    with open_artifact(path, *kinds) as model:
        reader = cast(Predictor, kinds[0].predictor(model))
        for file in progress.track(stems, "Running the model"):
            run = _video if video.is_video(file) else _photo
            said = run(reader, file, folder / (stems[file] + ending), threshold)
            lines.append(f"{file.name}: {said}")
    return lines


def _photo(reader: Predictor, file: Path, stem: Path, threshold: float | None) -> str:
    if not (task := reader.card.task):
        outputs = reader(file, threshold)
        np.savez(f"{stem}.npz", allow_pickle=False, **outputs)
        return ", ".join(f"{name} {array.shape}" for name, array in outputs.items())
    result = reader.result(pixels := read_bytes(file), threshold)
    drawn(pixels, result, task.label).save(f"{stem}.png")
    found = reader.entries(result)
    write_json(Path(f"{stem}.json"), {"input": file.name, "results": found})
    if isinstance(result, Objects) and result.prototypes is not None:
        np.savez_compressed(f"{stem}_masks.npz", masks=result.masks(*pixels.shape[:2]))
    elif isinstance(result, np.ndarray) and result.ndim == 2:
        # What was not seen becomes the type's largest number.
        kind = np.uint8 if len(task.labels) < 256 else np.uint16
        Image.fromarray(result.astype(kind)).save(f"{stem}_classes.png")
    return summary(found)


def _video(reader: Predictor, file: Path, stem: Path, threshold: float | None) -> str:
    """The drawn frames, and a line of JSON for each."""
    if not (task := reader.card.task):
        raise InputError(f"To draw results on {file}, the model's recipe has to state its task.")
    clip, count = video.Video(file), 0
    with (
        video.writing(Path(f"{stem}.mp4"), clip.rate) as write,
        Path(f"{stem}.jsonl").open("w", encoding="utf-8") as lines,
    ):
        for count, frame in enumerate(clip, 1):
            result = reader.result(frame, threshold)
            write(np.asarray(drawn(frame, result, task.label)))
            lines.write(json.dumps({"frame": count - 1, "results": reader.entries(result)}) + "\n")
    return f"{count} frames"
