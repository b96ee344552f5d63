"""A report as one HTML page that needs no other file and runs no script."""

from pathlib import Path

import jinja2

from enginesmith.common.precision.formats import FORMATS, FP16, FP32
from enginesmith.common.report.page.module_tree import module_tree
from enginesmith.common.report.page.range_chart import range_chart
from enginesmith.common.report.report import Report, library_versions, megabytes

_TEMPLATE = Path(__file__).with_name("report.html")


def render(report: Report) -> bytes:
    """Every value is escaped, so that a name from a model stays text."""
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters |= {"megabytes": megabytes, "figure": lambda value: f"{value:.4g}"}
    plan = (report.precision and report.precision.plan) or {"fp32": [], "rescaled": []}
    reasons = {entry["node"]: entry["reason"] for entry in plan["fp32"]}
    reasons |= {e["node"]: f"rescaled, because {e['reason']}" for e in plan["rescaled"]}
    narrow = FORMATS[report.precision.format] if report.precision else FP32
    narrow = FP16 if narrow == FP32 else narrow  # What an FP32 graph would have to fit
    text = pages.from_string(_TEMPLATE.read_text(encoding="utf-8")).render(
        report=report,
        details=report.details,
        chart=range_chart(report.details.nodes, narrow),
        narrow=narrow,
        tree=module_tree(report.details.nodes, reasons),
        libraries=library_versions(),
    )
    return text.encode(errors="replace")
