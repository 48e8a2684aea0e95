"""Draw an Altair chart as small, themeable SVG whose marks have tooltips."""

import json
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar
from xml.etree import ElementTree

import altair as alt
import vl_convert

from rungkit.generator.reading.problems import printable

T = TypeVar("T")
Row = dict[str, Any]

WIDTH = 340
"""Charts are laid out for a phone; the stylesheet enlarges them, and thins their type, on wider screens."""
INK = "currentColor"
COLOURS = ("#7d8a9c", "#dd6417", "#1589cf", "#12a078", "#c86fa6", "#b8920a", "#8d6be0", "#d64545")
"""The first is the baseline's. All are legible on the light page and on the dark one."""
SHAPES = (
    ("circle", "●"),
    ("square", "■"),
    ("triangle-up", "▲"),
    ("diamond", "◆"),
    ("triangle-down", "▼"),
    ("cross", "✚"),
)
_TIP_MARK = "§"
_SVG = "{http://www.w3.org/2000/svg}"
_DROPPED = {"role", "aria-roledescription", "aria-label", "aria-hidden", "pointer-events", "class", "font-family"}
_DEFAULTS = {("opacity", "1"), ("transform", "translate(0,0)"), ("font-weight", "normal"), ("text-anchor", "start")}
_DEFAULTS |= {("stroke-width", "1"), ("fill-opacity", "1"), ("stroke-opacity", "1")}
_TEXT = {"labelColor": INK, "titleColor": INK, "labelFontSize": 12, "titleFontSize": 12, "titleFontWeight": "normal"}
_CONFIG = {
    "background": None,
    "padding": 3,
    "view": {"stroke": None},
    "axis": _TEXT
    | {"gridColor": INK, "gridOpacity": 0.12, "domain": False, "ticks": False, "labelPadding": 5, "tickCount": 5},
    "header": _TEXT | {"labelFontWeight": "bold"},
    "text": {"color": INK, "fontSize": 12},
}

alt.utils.schemapi.disable_debug_mode()  # validating each object as it is made takes longer than drawing it


def tip(text: str) -> str:
    """The value for a mark's `description` channel that becomes its tooltip."""
    return _TIP_MARK + printable(text).replace("\n", " ")


@cache
def chart(dataset: str) -> Any:
    """Kept, because Altair facets layers only if they hold the very same data object."""
    return alt.Chart(alt.NamedData(dataset))


def literal(field: str) -> dict[str, Any]:
    """A colour or shape channel whose data are the colours or shapes themselves."""
    return {"field": field, "type": "nominal", "scale": None}


def evenly(items: Sequence[T], most: int) -> list[T]:
    """At most `most` of `items`, which are sorted by value: both extremes stay."""
    most = max(2, most)
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


def draw(top: Any, datasets: dict[str, list[Row]], simulated: bool) -> str:
    spec = top.to_dict(validate=False) | {"datasets": datasets, "config": _CONFIG}
    if simulated:
        spec["title"] = {"text": "SIMULATED DATA", "anchor": "end", "color": COLOURS[-1], "fontSize": 12}
    return _render(json.dumps(spec))


@lru_cache(maxsize=128)
def _render(spec: str) -> str:
    root = ElementTree.fromstring(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))
    _tidy(root)
    root.attrib = {"viewBox": root.attrib["viewBox"], "aria-hidden": "true"}
    return ElementTree.tostring(root, encoding="unicode").replace(" />", "/>")


def _short(number: re.Match[str]) -> str:
    return f"{round(float(number[0]), 1) + 0:g}"


def _tidy(element: ElementTree.Element) -> None:
    label = element.get("aria-label", "")
    element.tag = element.tag.removeprefix(_SVG)
    element.attrib = {
        name: re.sub(r"-?\d+\.\d+(e-\d+)?", _short, value) if name in ("d", "transform") else value
        for name, value in element.attrib.items()
        if name not in _DROPPED and (name, value) not in _DEFAULTS
    }
    kept: list[ElementTree.Element] = []
    for child in element:
        if child.get("class") in ("background", "foreground") or child.get("opacity") == "0":
            continue
        _tidy(child)
        if child.tag != "g" or (len(child) and child.attrib):
            kept.append(child)
        else:
            kept += child
    element[:] = kept
    if label.startswith(_TIP_MARK):
        ElementTree.SubElement(element, "title").text = label.removeprefix(_TIP_MARK)
