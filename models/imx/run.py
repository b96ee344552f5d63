"""`enginesmith run imx`: what the quantised model finds in the user's photos, with no camera."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import image_files, read_rgb, result_stems
from enginesmith.common.inputs.json_file import write_json
from enginesmith.models.imx.card import INPUT
from enginesmith.models.imx.metrics import SHOWN_SCORE
from enginesmith.models.imx.overlay import shown
from enginesmith.models.imx.simulation import Simulation


def run_imx(path: Path, inputs: Sequence[Path], folder: Path, threshold: float | None) -> list[str]:
    """`path` is the ONNX file, or its folder. Returns a line about each photo."""
    stems, simulation = result_stems(image_files(inputs)), Simulation(_graph_in(path))
    card, lines = simulation.card, []
    if threshold is not None and not card.suppression:
        raise InputError(f"--threshold is for a detector, and {path} is none.")
    least_score = SHOWN_SCORE if threshold is None else threshold
    for file in progress.track(stems, "Running the quantised model"):
        pixels, stem = read_rgb(file), f"{stems[file]}_imx"
        outputs = simulation({INPUT: card.preprocessing.fitted(pixels)[None]})
        if card.task == "other":
            np.savez(folder / f"{stem}.npz", allow_pickle=False, **outputs)
            lines.append(f"{file.name}: " + ", ".join(f"{n} {a.shape}" for n, a in outputs.items()))
            continue
        entries, picture = shown(pixels, outputs, card, least_score)
        picture.save(folder / f"{stem}.png")
        write_json(folder / f"{stem}.json", {"input": file.name, "results": entries})
        best = ", ".join(f"{entry['label']} {entry['score']:.2f}" for entry in entries[:5])
        lines.append(f"{file.name}: {best or 'nothing found'}")
    return lines


def _graph_in(path: Path) -> Path:
    graphs = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
    if len(graphs) != 1:
        raise InputError(
            f"{path} holds {len(graphs)} ONNX files. Give NAME_imx.onnx, or its folder."
        )
    return graphs[0]
