"""Formats the results as a Markdown table."""

from statistics import median

from benchmarks.rows import Limit, Row

Results = dict[Row, list[float]]
HEADINGS = ["Work", "Ours", "Peer", "Ratio", "Target", "Met"]
EMPTY_CELL = "–"


def format_table(pilothouse: Results, peer: Results) -> str:
    lines = [
        HEADINGS,
        *(_format_cells(row, samples, peer.get(row)) for row, samples in pilothouse.items()),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = (map(str.ljust, line, widths, strict=True) for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def _format_cells(row: Row, pilothouse: list[float], peer: list[float] | None) -> list[str]:
    ratio = median(pilothouse) / median(peer) if peer and median(peer) else None
    compared_value, unit = (
        (median(pilothouse), row.unit) if isinstance(row.target, Limit) else (ratio, "")
    )
    return [
        row.label,
        _format_samples(pilothouse, row.unit),
        _format_samples(peer, row.unit) if peer else EMPTY_CELL,
        EMPTY_CELL if ratio is None else f"{ratio:.3f}",
        f"≤ {row.target.maximum:g} {unit}".strip() if row.target else EMPTY_CELL,
        EMPTY_CELL
        if compared_value is None or not row.target
        else "yes"
        if compared_value <= row.target.maximum
        else "no",
    ]


def _format_samples(samples: list[float], unit: str) -> str:
    value_range = (
        f"({_format_number(min(samples))}–{_format_number(max(samples))})"
        if len(set(samples)) > 1
        else ""
    )
    return " ".join(filter(None, [_format_number(median(samples)), unit, value_range]))


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
