"""What the HTML page shows beyond the JSON report. It is no stored format."""

import base64
import io
from dataclasses import dataclass, field

from PIL import Image

from enginesmith.common.gate import Worst, fault_in_shapes
from enginesmith.common.pictures import Illustrator, first_output

_PICTURE_SIDE = 560


@dataclass(frozen=True)
class NodeFacts:
    """One node of a graph, as the emulation ran it."""

    name: str
    operator: str
    module: str
    half: bool
    peak: float  # The largest magnitude in its results


@dataclass
class Exhibits:
    command: str = ""
    pictured: str = ""  # What the pictures compare, and on which sample
    pictures: dict[str, str] = field(default_factory=dict)  # Caption to PNG, in Base64
    nodes: list[NodeFacts] = field(default_factory=list)

    def illustrate(self, compares: str, worst: Worst, draw: Illustrator | None) -> None:
        """The last gate's worst sample takes the place of an earlier gate's."""
        if worst.comparison and not fault_in_shapes(worst.comparison):
            # A task's own drawing need not cope with NaN.
            drawn = (draw if draw and not worst.is_faulty else first_output)(worst.comparison)
            self.pictured = f"{compares}, on {worst.sample}"
            self.pictures = {caption: _encoded(picture) for caption, picture in drawn.items()}


def _encoded(picture: Image.Image) -> str:
    small, buffer = picture.copy(), io.BytesIO()
    small.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    small.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
