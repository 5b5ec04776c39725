"""Draws the README's chart: for each flow, a bar for each program's rate."""

from html import escape

WIDTH, LABEL, BAR, ROW = 720, 100, 430, 22
INK, OWN, OTHER = "#1f2328", "#0b6e99", "#9aa4ae"


def text(x: float, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 15}"{style}>{escape(words)}</text>'


def draw(flows: dict[str, dict[str, float]], caption: str) -> str:
    """`flows` gives MB/s by title and program. The first program is ours. Each flow has a scale of its own."""
    parts, y = [], 12
    for title, rates in flows.items():
        parts.append(text(12, y, title, ' font-weight="bold"'))
        for place, (program, rate) in enumerate(rates.items()):
            y += ROW
            width = BAR * rate / max(rates.values())
            parts.append(text(12, y, program))
            colour = OTHER if place else OWN
            parts.append(f'<rect x="{LABEL}" y="{y + 2}" width="{width:.0f}" height="17" fill="{colour}"/>')
            parts.append(text(LABEL + width + 8, y, f"{rate:,.0f} MB/s"))
        y += ROW + 14
    parts.append(text(12, y, caption, ' font-size="12"'))
    size, font = f'width="{WIDTH}" height="{y + 30}"', f'font-family="sans-serif" font-size="14" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>\n<rect {size} fill="#fff"/>'
    return "\n".join([head, *parts, "</svg>\n"])
