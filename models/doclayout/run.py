"""`enginesmith run doclayout`: the regions of the user's pages, as JSON and as pictures."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.inputs.images import result_stems
from enginesmith.common.inputs.json_file import write_json
from enginesmith.common.inputs.text_file import read_lines
from enginesmith.models.doclayout import conventions as graph
from enginesmith.models.doclayout.overlay import overlay
from enginesmith.models.doclayout.pages import Page, network_input, page_files, read_pages
from enginesmith.models.doclayout.regions import Region, regions
from enginesmith.models.pipeline.artifact import Artifact, open_artifact, side_file
from enginesmith.trt.engine_file import is_engine

_OUTPUTS = (graph.LOGITS, graph.BOXES, graph.ORDER)


def run_doclayout(path: Path, inputs: Sequence[Path], folder: Path, threshold: float) -> list[str]:
    """Writes a JSON file and a picture for each page, and returns a line about each."""
    stems = result_stems(page_files(inputs))
    pages = (page for file in stems for page in read_pages(file))
    lines = []
    with open_artifact(path) as artifact, progress.task("Finding the layout") as advance:
        batch, _, height, width = artifact.image_shape([graph.INPUT], "document layout")
        labels = _labels(artifact)
        while some := list(itertools.islice(pages, batch)):
            feed = [network_input(page.pixels, height, width) for page in some]
            feed += feed[-1:] * (batch - len(feed))
            outputs = artifact.results({graph.INPUT: np.stack(feed)}, _OUTPUTS)
            for index, page in enumerate(some):
                found = regions(outputs, index, page.pixels, threshold)
                ending = f"_page{page.number}" if page.number else ""
                _write(folder, f"{stems[page.file]}{ending}_layout", page, found, labels)
                lines.append(f"{page.name}: {len(found)} region{'s' * (len(found) != 1)}")
                advance()
    return lines


def _labels(artifact: Artifact) -> dict[int, str]:
    if is_engine(artifact.path):
        return dict(enumerate(read_lines(side_file(artifact.path, graph.LABELS_ENDING))))
    if graph.LABELS_KEY not in artifact.metadata:
        progress.note(f"{artifact.path} does not name its classes, so they are numbered.")
    return dict(enumerate(json.loads(artifact.metadata.get(graph.LABELS_KEY, "[]"))))


def _write(
    folder: Path, stem: str, page: Page, found: Sequence[Region], labels: dict[int, str]
) -> None:
    height, width = page.pixels.shape[:2]
    content = {"input": page.file.name, "page": page.number or 1, "width": width, "height": height}
    listed = [dataclasses.asdict(r) | {"label": r.name(labels), "class": r.label} for r in found]
    write_json(folder / f"{stem}.json", content | {"regions": listed})
    overlay(page.pixels, found, labels).save(folder / f"{stem}.png")
