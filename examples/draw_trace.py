"""Draws Chrome traces from `tpo simulate --trace` on one time axis, and prints the SVG.

Each trace is titled with its file's name, and shows the lanes of its first rank.
"""

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import NamedTuple

WIDTH, LEFT, RIGHT, ROW = 900, 60, 20, 26
LETTER_WIDTH = 8
#: The legend's words and the colour, by a step's name. Any other step is a kernel.
KINDS = {
    "gemm": ("GEMM", "#8fc7ea"),
    "kernel": ("other kernel", "#8fd4b8"),
    "send": ("transfer", "#f4b266"),
    "collective": ("transfer", "#f4b266"),
    "signal": ("signal", "#666666"),
    "wait": ("wait", "#e6e6e6"),
}


class Step(NamedTuple):
    name: str
    block: int | None
    lane: int
    start_us: float
    end_us: float


def read_steps(trace: Path) -> list[Step]:
    spans = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    rank = min(span["pid"] for span in spans)
    return [
        Step(s["name"], s.get("args", {}).get("block"), s["tid"], s["ts"], s["ts"] + s["dur"])
        for s in spans
        if s["pid"] == rank
    ]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 17}"{style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, colour: str, tooltip: str) -> str:
    shape = f'x="{x:.1f}" y="{y + 2}" width="{width:.1f}" height="{ROW - 4}"'
    return f'<rect {shape} fill="{colour}" stroke="white"><title>{escape(tooltip)}</title></rect>'


def draw_step(step: Step, y: int, pixels_per_us: float, has_blocks: bool) -> list[str]:
    x, width = LEFT + step.start_us * pixels_per_us, (step.end_us - step.start_us) * pixels_per_us
    labels = [step.name]
    if has_blocks and step.block is not None and step.name not in ("signal", "wait"):
        labels = [f"{step.name} {step.block}", str(step.block)]
    shapes = [box(x, y, width, KINDS.get(step.name, KINDS["kernel"])[1], labels[0])]
    label = next((each for each in labels if len(each) * LETTER_WIDTH < width), None)
    if label:
        shapes.append(text(x + width / 2, y, label, ' text-anchor="middle"'))
    return shapes


def draw(traces: dict[str, list[Step]]) -> str:
    end_us = max(step.end_us for steps in traces.values() for step in steps)
    pixels_per_us = (WIDTH - LEFT - RIGHT) / end_us
    shapes, y = [], 4
    for title, steps in traces.items():
        shapes.append(text(10, y, title, ' font-weight="bold"'))
        has_blocks = any(step.block for step in steps)
        for lane in sorted({step.lane for step in steps}):
            y += ROW
            shapes.append(text(10, y, f"lane {lane}"))
            for step in steps:
                if step.lane == lane:
                    shapes += draw_step(step, y, pixels_per_us, has_blocks)
        y += ROW + 4
    tick_us = 10 ** max(0, math.floor(math.log10(end_us / 1.2)))
    for time_us in range(0, math.ceil(end_us), tick_us):
        x = LEFT + time_us * pixels_per_us
        shapes += [f'<path d="M{x:.1f} {y}v20" stroke="black"/>', text(x + 4, y, f"{time_us:,} us")]
    y += ROW + 8
    for index, (words, colour) in enumerate(dict.fromkeys(KINDS.values())):
        x = LEFT + 130 * index
        shapes += [box(x, y, ROW, colour, words), text(x + ROW + 6, y, words)]
    frame = f'viewBox="0 0 {WIDTH} {y + ROW + 6}" font-family="sans-serif" font-size="12"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *shapes, "</svg>"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, nargs="+", metavar="TRACE")
    print(draw({trace.stem: read_steps(trace) for trace in parser.parse_args().traces}))


if __name__ == "__main__":
    main()
