"""The table of a run, as bars."""

import math

COLOURS = {
    "Hexwake": "#0f766e",
    "ClickHouse": "#ca8a04",
    "ClickHouse with projections": "#eab308",
    "PostGIS": "#2563eb",
}
LEFT, WIDTH, LINE = 400, 290, 15


def svg(figures: dict[str, dict[str, float]]) -> str:
    """Each group has a logarithmic scale of its own, on which a bar's length is how many times the best it is."""
    parts, y = [], 34
    widest = max(math.log(2 * max(row.values()) / min(row.values())) for row in figures.values())
    for label, row in figures.items():
        parts.append(f'<text x="10" y="{y + 11}" font-weight="bold">{label}</text>')
        for name, value in row.items():
            length = WIDTH * math.log(2 * value / min(row.values())) / widest
            parts.append(
                f'<text x="{LEFT - 6}" y="{y + 11}" text-anchor="end">{name}</text>'
                f'<rect x="{LEFT}" y="{y + 1}" width="{length:.0f}" height="{LINE - 3}" fill="{COLOURS[name]}"/>'
                f'<text x="{LEFT + length + 6:.0f}" y="{y + 11}">{value:,.{2 if value < 10 else 0}f}</text>'
            )
            y += LINE
        y += 10
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 {y}" font-family="sans-serif" font-size="12">'
        f'<rect width="740" height="{y}" fill="#fff"/>'
        '<text x="10" y="18">Shorter is better. The scale is logarithmic.</text>'
    )
    return "\n".join([head, *parts, "</svg>\n"])
