"""`enginesmith run doclayout`: the regions of the user's pages, as JSON and as pictures."""

from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base import progress
from enginesmith.common.inputs.images import result_stems
from enginesmith.common.inputs.json_file import write_json
from enginesmith.models.doclayout.kind import KIND
from enginesmith.models.doclayout.pages import page_files, read_pages
from enginesmith.models.doclayout.predict import Predictor
from enginesmith.models.doclayout.regions import drawn
from enginesmith.models.pipeline.artifact import open_artifact


def run_doclayout(path: Path, inputs: Sequence[Path], folder: Path, threshold: float) -> list[str]:
    """Writes a JSON file and a picture for each page, and returns a line about each."""
    stems, lines = result_stems(page_files(inputs)), []
    with open_artifact(path, KIND) as model, progress.task("Finding the layout") as advance:
        predictor = Predictor(model)
        for page in (page for file in stems for page in read_pages(file)):
            found = predictor.regions(page.pixels, threshold)
            stem = stems[page.file] + (f"_page{page.number}" if page.number else "") + "_layout"
            content = {"input": page.file.name, "page": page.number or 1}
            write_json(folder / f"{stem}.json", content | predictor.described(page.pixels, found))
            drawn(page.pixels, found, predictor.label).save(folder / f"{stem}.png")
            lines.append(f"{page.name}: {len(found)} region{'' if len(found) == 1 else 's'}")
            advance()
    return lines
