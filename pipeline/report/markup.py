"""Building HTML and SVG. Whatever is not `Markup` is text, and is escaped on its way in."""

import html
import math
from collections.abc import Iterable, Sequence


class Markup(str):
    """Needs no more escaping."""


def join(children: Iterable[object]) -> Markup:
    return Markup("".join(x if isinstance(x, Markup) else html.escape(str(x)) for x in children))


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`class_` becomes `class`, and `aria_label` becomes `aria-label`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(_attribute(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{written}>{join(children)}</{name}>")


def _attribute(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], kind: str) -> Markup:
    """Each cell carries its heading, which a narrow screen shows in place of the table's head."""
    head = tag("tr", *(tag("th", heading, scope="col") for heading in headings))
    body = (
        tag("tr", *(tag("td", x, data_heading=h) for h, x in zip(headings, row, strict=True)))
        for row in rows
    )
    return tag("table", tag("thead", head), tag("tbody", *body), class_=kind)


def facts(pairs: Iterable[tuple[str, object]], kind: str = "facts") -> Markup:
    return tag("dl", *(tag("div", tag("dt", k), tag("dd", x)) for k, x in pairs), class_=kind)


def note(text: str) -> Markup:
    return tag("p", text, class_="note")


def number(value: float) -> str:
    if not math.isfinite(value):
        return "not finite"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
