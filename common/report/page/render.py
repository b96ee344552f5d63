"""A report as one HTML page that needs no other file and runs no script."""

import re
from pathlib import Path

import jinja2

from enginesmith.common.precision.formats import BF16, FORMATS, FP16
from enginesmith.common.report.kernels import megabytes
from enginesmith.common.report.page.charts import curve_chart, range_chart
from enginesmith.common.report.page.module_tree import module_tree
from enginesmith.common.report.report import Report, library_versions

_PAGES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_PAGES.filters |= {"megabytes": megabytes, "figure": lambda value: f"{value:.4g}"}
_DETAILS = re.compile(rb"<!-- details -->.*?<!-- /details -->", re.DOTALL)


def render(report: Report) -> bytes:
    """Every value is escaped, so that a name from a model stays text."""
    page, graph = map(_PAGES.get_template, ("report.html", "graph.html"))
    parts = {name: _graph(graph, part) for name, part in report.parts.items()}
    libraries = report.libraries or library_versions()
    text = page.render(report=report, details=report.details, parts=parts, libraries=libraries)
    return text.encode(errors="replace")


def render_again(report: Report, earlier: bytes) -> bytes | None:
    """The page of a stored report, with the details that only its `earlier` page has.

    None if that page does not mark them, so that they would be lost.
    """
    kept = _DETAILS.findall(earlier)
    if len(kept) != len(report.parts) + 1:  # Each graph's pictures, and the command
        return None
    return _DETAILS.sub(lambda _: kept.pop(0), render(report))


def _graph(template: jinja2.Template, report: Report) -> str:
    plan = (report.precision and report.precision.plan) or {}
    reasons = {e["node"]: f"rescaled, because {e['reason']}" for e in plan.get("rescaled", ())}
    reasons |= {entry["node"]: entry["reason"] for name in FORMATS for entry in plan.get(name, ())}
    present = {node.format for node in report.details.nodes}
    # The range chart shows what the narrowest floats hold, or what an FP32 graph would have to fit.
    narrow = BF16 if BF16.name in present and FP16.name not in present else FP16
    return template.render(
        report=report,
        details=report.details,
        chart=range_chart(report.details.nodes, narrow),
        narrow=narrow,
        formats=[name for name in reversed(FORMATS) if name in present],
        curve=curve_chart(report.precision.curve if report.precision else ()),
        tree=module_tree(report.details.nodes, reasons),
    )
