"""Typesets LaTeX as MathML, which browsers draw without a script, a font or a style attribute."""

import re
from functools import lru_cache
from html import escape, unescape
from xml.etree.ElementTree import Element

MAX_SOURCE_LENGTH = 5000
# The converter copies `\href` and `\style` arguments into attributes, and escapes no text.
_ALLOWED_ATTRIBUTES = {
    *("accent", "accentunder", "columnalign", "columnspacing", "depth", "display", "displaystyle"),
    *("fence", "form", "height", "largeop", "linethickness", "lspace", "mathvariant", "maxsize"),
    *("minsize", "movablelimits", "notation", "rowspacing", "rspace", "scriptlevel", "separator"),
    *("stretchy", "symmetric", "width"),
}
# A few definitions can expand exponentially.
_DEFINITION = re.compile(r"\\(?:(?:re)?new(?:command|environment)|def|DeclareMathOperator)\b")
_ALIGNED_ENVIRONMENT = re.compile(r"(\\(?:begin|end))\{aligned\}")
# In LaTeX, "%" comments out the rest of the line. In `5% + x` it is meant as a percent sign.
_PERCENT_SIGN = re.compile(r"(?<=\d)%|(?<!\\)%(?!.*\n)")


@lru_cache(maxsize=1024)
def render_mathml(source: str, is_block: bool) -> str:
    """Empty if `source` cannot be converted."""
    from latex2mathml.converter import convert_to_element

    if len(source) > MAX_SOURCE_LENGTH or _DEFINITION.search(source):
        return ""
    source = _ALIGNED_ENVIRONMENT.sub(r"\1{align*}", source)  # The converter lacks `aligned`.
    source = _PERCENT_SIGN.sub(r"\\%", source)
    try:
        return _serialize(convert_to_element(source, display="block" if is_block else "inline"))
    except Exception:  # Its errors have no common base class, and include IndexError.
        return ""


def _serialize(element: Element) -> str:
    attributes = "".join(
        f' {name}="{escape(value)}"'
        for name, value in element.items()
        if name in _ALLOWED_ATTRIBUTES
    )
    content = escape(unescape(element.text or "")) + "".join(map(_serialize, element))
    return f"<{element.tag}{attributes}>{content}</{element.tag}>"
