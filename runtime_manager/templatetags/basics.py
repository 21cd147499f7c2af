"""Built-in tags and filters, available in every template."""

import time
from datetime import datetime
from functools import cache
from html import escape
from typing import Any

from django import template
from django.templatetags.static import static
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext
from lucide.templatetags.lucide import lucide

from runtime_manager.channels.model_registry import ModelChoice

register = template.Library()


@register.simple_tag(name="icon")
@cache
def render_icon(name: str) -> SafeString:
    attributes: dict[str, Any] = {"aria_hidden": "true", "class": "icon"}
    svg = lucide(name, size=16, **attributes)
    return mark_safe(" ".join(svg.split()))


@register.filter(name="moment")
def render_timestamp(timestamp: datetime) -> SafeString:
    """Render a <time> element in UTC. A script converts it to the browser's time zone."""
    utc = timestamp.strftime("%Y-%m-%d %H:%M UTC")
    return format_html(
        '<time datetime="{}">{}</time>', timestamp.isoformat(timespec="seconds"), utc
    )


@register.filter(name="duration")
def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    return (
        f"{minutes} min {remaining_seconds} s"
        if minutes < 60
        else f"{minutes // 60} h {minutes % 60} min"
    )


@register.filter
def count_seconds_until(timestamp: float) -> int:
    return max(0, round(timestamp - time.time()))


@register.filter(name="short_count")
def format_short_count(count: int) -> str:
    for magnitude, suffix in ((10**9, "B"), (10**6, "M"), (1000, "k")):
        if count >= magnitude * 0.9995:
            return f"{count / magnitude:.3g}{suffix}"
    return str(count)


@register.filter(name="dollars")
def format_dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


@register.filter
def format_cost(amount: float, unpriced_tokens: int) -> str:
    if not unpriced_tokens:
        return format_dollars(amount)
    if not amount:
        return gettext("cost unknown")
    return gettext("{amount} + unknown").format(amount=format_dollars(amount))


@register.filter
def describe_model(choice: ModelChoice) -> str:
    if choice.context:
        context = gettext("{count} context").format(count=format_short_count(choice.context))
    else:
        context = gettext("context unknown")
    if choice.input_price is None or choice.output_price is None:
        price = gettext("price unknown")
    elif not (choice.input_price or choice.output_price):
        price = gettext("free")
    else:
        price = gettext("{input_price} in, {output_price} out").format(
            input_price=_format_price(choice.input_price),
            output_price=_format_price(choice.output_price),
        )
    return f"{context} · {price}"


def _format_price(price: float) -> str:
    """At least two decimals, and up to four for a price such as $0.075."""
    return f"${price:,.4f}".removesuffix("0").removesuffix("0")


@register.simple_tag(name="preload")
def render_preload_links(*modules: str) -> SafeString:
    urls = ([static(f"js/{name}.js")] for name in modules)
    return format_html_join("", '<link rel="modulepreload" href="{}">', urls)


@register.filter(name="marked")
def highlight_matches(parts: list[str]) -> SafeString:
    """Join `parts`, and wrap those at odd indexes, which are the matches, in <mark>."""
    return mark_safe(
        "".join(
            f"<mark>{escape(part)}</mark>" if index % 2 else escape(part)
            for index, part in enumerate(parts)
        )
    )
