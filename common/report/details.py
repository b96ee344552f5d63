"""What the HTML page shows beyond the JSON report. It is no stored format."""

import base64
import io
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from PIL import Image

from enginesmith.common.gates.gate import Finding, fault, fault_in_shapes
from enginesmith.common.graph.modules import place
from enginesmith.common.precision.formats import FP32
from enginesmith.common.precision.share import formats_in
from enginesmith.common.runners.survey import Survey
from enginesmith.common.vision.pictures import first_output

if TYPE_CHECKING:  # It would bring SciPy into every program that reads a report.
    from enginesmith.common.export.recipe import Illustrator

_PICTURE_SIDE = 560
_CONVERSIONS = ("Cast", "DequantizeLinear", "QuantizeLinear")


@dataclass(frozen=True)
class NodeFacts:
    """One node of a graph, as the emulation ran it."""

    name: str
    operator: str
    module: str
    format: str
    peak: float  # The largest magnitude in its results

    @property
    def is_narrow(self) -> bool:
        return self.format != FP32.name


@dataclass
class PageDetails:
    command: str = ""
    pictured: str = ""  # What the pictures compare, and on which sample
    pictures: dict[str, str] = field(default_factory=dict)  # Caption to PNG, in Base64
    nodes: list[NodeFacts] = field(default_factory=list)

    def illustrate(self, found: Finding, draw: "Illustrator | None") -> None:
        """The last gate's worst sample takes the place of an earlier gate's."""
        if (worst := found.comparison) and not fault_in_shapes(worst):
            # A task's own drawing need not cope with NaN.
            drawn = (draw if draw and not fault(worst) else first_output)(worst)
            self.pictured = f"{found.gate.compares}, on {found.sample}"
            self.pictures = {caption: _encoded(picture) for caption, picture in drawn.items()}

    def show_nodes(self, survey: Survey) -> None:
        """Those that have given floats, but for those that only change a type."""
        formats = formats_in(survey)
        peaks = survey.peaks | dict.fromkeys(survey.not_finite, math.inf)
        self.nodes = []
        for node in (node for node in survey.types if node.op_type not in _CONVERSIONS):
            kind = formats.get(node, FP32).name
            peak = max(peaks.get(value, 0.0) for value in node.outputs)
            self.nodes.append(NodeFacts(str(node.name), node.op_type, place(node), kind, peak))


def _encoded(picture: Image.Image) -> str:
    small, buffer = picture.copy(), io.BytesIO()
    small.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    small.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
