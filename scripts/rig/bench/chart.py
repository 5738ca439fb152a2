"""Draws the ratios to the C driver as an SVG bar chart."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from rig.bench.plan import LOADED, ROWS, Case
from rig.bench.results import Results

# A bar's legend, its colour, and the pairs of which it shows the worst.
SERIES = (("Rust to Rust", "#b7410e", ("rust",)), ("Rust with C", "#8fa3b8", ("rust-c", "c-rust")))
EACH_ROW = [(row.replace("-", " "), Case("", row, LOADED)) for row in ROWS]
SECTIONS = {
    "Instructions": [(label, "instructions", case) for label, case in EACH_ROW],
    "Work requests": [(label, "requests", case) for label, case in EACH_ROW],
    "Memory": [
        ("interface", "interface_kib", Case("", depth=8)),
        *(
            (f"depth {depth}, {state}", f"connection_{state}_kib", Case("", depth=depth))
            for depth in (8, 32)
            for state in ("idle", "peak")
        ),
    ],
}
LABEL, UNIT, PANEL = 100, 150, 290
TOP, BAR, LINE = 62, 11, 29


def _add(svg: ElementTree.Element, tag: str, text: str = "", **attributes: object) -> None:
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    ElementTree.SubElement(svg, tag, named).text = text


def _draw_panel(svg: ElementTree.Element, results: Results, title: str, left: int) -> None:
    axis, lines = left + LABEL, SECTIONS[title]
    _add(svg, "text", title, x=axis, y=TOP - 12, font_weight="bold")
    bottom = TOP + LINE * len(lines)
    _add(svg, "line", x1=axis + UNIT, x2=axis + UNIT, y1=TOP - 6, y2=bottom, stroke="#bbb")
    _add(svg, "text", "C = 1", x=axis + UNIT, y=bottom + 13, text_anchor="middle")
    for number, (label, measure, case) in enumerate(lines):
        top = TOP + LINE * number
        _add(svg, "text", label, x=axis - 6, y=top + BAR + 3, text_anchor="end")
        for place, (_, colour, pairs) in enumerate(SERIES):
            found = (results.ratio_to_c(measure, replace(case, drivers=pair)) for pair in pairs)
            if ratios := [ratio for ratio in found if ratio is not None]:
                y, width = top + BAR * place, round(max(0, *ratios) * UNIT, 1)
                _add(svg, "rect", x=axis, y=y, width=width, height=BAR - 1, fill=colour)
                _add(svg, "text", f"{max(ratios):.2f}", x=axis + width + 4, y=y + 9, font_size=10)


def write(results: Results, path: Path) -> None:
    width, height = PANEL * len(SECTIONS), TOP + LINE * len(ROWS) + 24
    svg = ElementTree.Element("svg", {"font-family": "sans-serif", "font-size": "12"})
    svg.attrib |= {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {width} {height}"}
    _add(svg, "rect", width=width, height=height, fill="white")
    caption = f"Cost beside C to C, on Soft-RoCE at concurrency {LOADED}. Lower is better."
    _add(svg, "text", caption, x=12, y=22)
    for place, (legend, colour, _) in enumerate(SERIES):
        left = width - 260 + 120 * place
        _add(svg, "rect", x=left, y=12, width=BAR, height=BAR, fill=colour)
        _add(svg, "text", legend, x=left + BAR + 5, y=22)
    for number, title in enumerate(SECTIONS):
        _draw_panel(svg, results, title, PANEL * number)
    ElementTree.indent(svg)
    path.write_text(ElementTree.tostring(svg, encoding="unicode") + "\n")
