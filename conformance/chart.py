"""Draws the README's chart from the output of `bench`.

conformance/bench PREFIX | python3 conformance/chart.py > docs/speed.svg
"""

import re
import sys
from statistics import geometric_mean

GROUPS = {
    "prompt": "Prompts",
    "generate": "Generation",
    "batch-4": "Batches of 4",
    "batch-16": "Batches of 16",
    "long-prompt": "Long prompt",
    "long-generate": "Long context",
    "family-prompt": "Families: prompts",
    "family-generate": "Families: generation",
    "net": "Networks",
}
SERIES = [("ggml-rs", "#d9480f"), ("ggml 1.0", "#c4cad1"), ("ik_llama.cpp, or ONNX Runtime for networks", "#74808c")]
ROW = re.compile(r"(\S+) \S+ +([\d.]+) +([\d.]+) +([\d.]+) +[\d.]+ +[\d.]+")
WIDTH, LEFT, TOP, BAR, PITCH = 680, 140, 56, 12, 48


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="{BAR - 1}" fill="{colour}"/>'


def speedups(report: str) -> dict[str, list[float]]:
    """For each group, the geometric mean of each series over upstream."""
    rows: dict[str, list[list[float]]] = {}
    for match in map(ROW.fullmatch, report.splitlines()):
        if match and match[1] in GROUPS:
            ours, upstream, peer = map(float, match.groups()[1:])
            rows.setdefault(GROUPS[match[1]], []).append([ours / upstream, 1.0, peer / upstream])
    return {group: [geometric_mean(column) for column in zip(*ratios, strict=True)] for group, ratios in rows.items()}


def draw(groups: dict[str, list[float]]) -> str:
    height, scale = TOP + PITCH * len(groups), (WIDTH - LEFT - 60) / max(map(max, groups.values()))
    shapes = [f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>']
    shapes.append(text(LEFT, 20, "Speed relative to ggml 1.0"))
    for place, (name, colour) in enumerate(SERIES):
        shapes += [bar(LEFT + 120 * place, 31, BAR, colour), text(LEFT + 120 * place + 18, 41, name)]
    for row, (group, ratios) in enumerate(groups.items()):
        shapes.append(text(LEFT - 10, TOP + PITCH * row + 22, group, "end"))
        for place, (ratio, (_, colour)) in enumerate(zip(ratios, SERIES, strict=True)):
            y = TOP + PITCH * row + BAR * place
            shapes += [bar(LEFT, y, scale * ratio, colour), text(LEFT + scale * ratio + 5, y + 10, f"{ratio:.2f}")]
    size = f'width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(draw(speedups(sys.stdin.read()) or sys.exit("The input has no row of bench that includes a peer.")))
