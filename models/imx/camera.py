"""How to see a package at work in picamera2's demos, and label files that those index rightly."""

from collections.abc import Sequence

from enginesmith.models.imx.card import Card

_LABELS, _DEMO_LABELS = "labels.txt", "picamera2_labels.txt"
# The classification demo takes only a file of about this many labels, and drops the first of them
# if the network has one output fewer.
_DEMO_LINES = 1001
_DEMO_SHOWS = 3  # It fails on a network that has no more classes than this.


def label_files(card: Card) -> dict[str, Sequence[str]]:
    """The lines of each, by its name."""
    files: dict[str, Sequence[str]] = {_LABELS: card.labels}
    if card.task == "classify" and not _obstacle(card):
        padding = ["unused"] * (_DEMO_LINES - len(card.labels))
        files[_DEMO_LABELS] = (
            [*padding, *card.labels] if len(padding) == 1 else [*card.labels, *padding]
        )
    return files


def instructions(card: Card) -> list[str]:
    packing = "On a Raspberry Pi, in the package's folder: imx500-package -i packerOut.zip -o ."
    if obstacle := _obstacle(card):
        return [packing, f"Read its outputs with picamera2's IMX500.get_outputs: {obstacle}."]
    if card.task == "classify":
        words = ["imx500_classification_demo.py --model network.rpk --labels", _DEMO_LABELS]
        words += ["--softmax"] if card.gives_logits else []
    else:
        words = ["imx500_object_detection_demo.py --model network.rpk --labels", _LABELS]
        words += ["--bbox-normalization --bbox-order xy"]
    words += ["--preserve-aspect-ratio"] if card.preprocessing.fit == "crop" else []
    shows = "its boxes" if card.task in ("pose", "segment") else "it"
    lines = [packing, f"Then see {shows} with picamera2's demo: python3 {' '.join(words)}"]
    if card.task == "classify" and len(card.labels) <= _DEMO_SHOWS:
        lines.append("For so few classes, make its `argpartition(x, 3)` an `argsort(x)` first.")
    return lines


def _obstacle(card: Card) -> str | None:
    if card.task == "other":
        return "no demo knows what they mean"
    if card.task == "classify" and len(card.labels) > _DEMO_LINES:
        return f"its demo takes at most {_DEMO_LINES:,} classes"
    if card.task != "classify" and card.preprocessing.height != card.preprocessing.width:
        return "its demo places boxes rightly only for a square input"
    return None
