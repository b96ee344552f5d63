"""`enginesmith run doclayout`: the regions of the user's pages, as JSON and as pictures."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base import progress
from enginesmith.common.inputs.images import result_stems
from enginesmith.common.inputs.json_file import write_json
from enginesmith.models.doclayout.kind import KIND
from enginesmith.models.doclayout.overlay import overlay
from enginesmith.models.doclayout.pages import page_files, read_pages
from enginesmith.models.doclayout.predict import Predictor
from enginesmith.models.pipeline.artifact import open_artifact


def run_doclayout(path: Path, inputs: Sequence[Path], folder: Path, threshold: float) -> list[str]:
    """Writes a JSON file and a picture for each page, and returns a line about each."""
    stems = result_stems(page_files(inputs))
    pages = (page for file in stems for page in read_pages(file))
    lines = []
    with open_artifact(path, KIND) as model, progress.task("Finding the layout") as advance:
        predictor = Predictor(model)
        while some := list(itertools.islice(pages, predictor.batch)):
            each = predictor.regions([page.pixels for page in some], threshold)
            for page, found in zip(some, each, strict=True):
                stem = stems[page.file] + (f"_page{page.number}" if page.number else "")
                content = {"input": page.file.name, "page": page.number or 1}
                write_json(
                    folder / f"{stem}_layout.json",
                    content | predictor.described(page.pixels, found),
                )
                overlay(page.pixels, found, predictor.labels).save(folder / f"{stem}_layout.png")
                lines.append(f"{page.name}: {len(found)} region{'' if len(found) == 1 else 's'}")
                advance()
    return lines
