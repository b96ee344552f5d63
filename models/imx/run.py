"""`enginesmith run imx`: what the quantised model finds in the user's photos, with no camera."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import image_files, read_rgb, result_stems
from enginesmith.common.inputs.json_file import write_json
from enginesmith.common.vision.results import summary
from enginesmith.models.imx.kind import KIND
from enginesmith.models.imx.predict import Predictor
from enginesmith.models.pipeline.artifact import open_artifact


def run_imx(path: Path, inputs: Sequence[Path], folder: Path, threshold: float | None) -> list[str]:
    """`path` is the ONNX file, its report or its folder. Returns a line about each photo."""
    stems, lines = result_stems(image_files(inputs)), []
    predictor = Predictor(open_artifact(_graph_in(path), KIND))
    for file in progress.track(stems, "Running the quantised model"):
        (found, picture), stem = predictor.seen(read_rgb(file), threshold), f"{stems[file]}_imx"
        if picture is None:
            np.savez(folder / f"{stem}.npz", allow_pickle=False, **found)
            lines.append(f"{file.name}: " + ", ".join(f"{n} {a.shape}" for n, a in found.items()))
            continue
        picture.save(folder / f"{stem}.png")
        write_json(folder / f"{stem}.json", {"input": file.name} | found)
        lines.append(f"{file.name}: {summary(found['results'])}")
    return lines


def _graph_in(path: Path) -> Path:
    graphs = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
    if len(graphs) != 1:
        raise InputError(
            f"{path} holds {len(graphs)} ONNX files. Give NAME_imx.onnx, or its folder."
        )
    return graphs[0]
