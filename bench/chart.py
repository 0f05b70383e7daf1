"""Draw a report of `python -m bench` as SVG: each variant's speed against stock, job by job."""

import argparse
import json
from html import escape
from itertools import cycle, islice
from math import ceil
from pathlib import Path

from bench.report import Json

# A chart is read away from the benchmark's help, where these variants' names say too little.
TITLES = {
    "cold": "Simmer, cold",
    "warm": "Simmer, warm",
    "compile": "torch.compile",
    "compile+simmer": "torch.compile under Simmer",
}
COLOURS = ("#6cb2eb", "#2474c4", "#d9892b", "#4aa564", "#a371f7", "#8b949e")
# The picture brings its own background, since a page's theme need not be the browser's.
STYLE = """svg{font:12px sans-serif;fill:#1f2328;color:#1f2328}.paper{fill:#fff}
@media(prefers-color-scheme:dark){svg{fill:#e6edf3;color:#e6edf3}.paper{fill:#0d1117}}"""
PANEL_WIDTH = 410
NAME_WIDTH = 94
LONGEST_BAR = 255
ROW_HEIGHT = 14
TOP = 40
MOST_ROWS = 9  # of jobs

# By job and variant. None stands for a run that failed, which the chart must not hide.
Speeds = dict[str, dict[str, float | None]]


def speeds_of(runs: list[Json]) -> Speeds:
    speeds: Speeds = {}
    for run in runs:
        if run["variant"] != "stock":
            ratio = None if run["error"] else run["figures"].get("ratio")
            speeds.setdefault(run["job"], {})[run["variant"]] = ratio
    return speeds


def text(x: float, y: float, content: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}">{escape(content)}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="12" fill="{colour}"/>'


def panels_of(runs: dict[str, Speeds]) -> list[tuple[str, Speeds]]:
    """A run of many jobs takes several of about one height, of which the first has its title."""
    panels = []
    for title, speeds in runs.items():
        rows = ceil(len(speeds) / ceil(len(speeds) / MOST_ROWS)) if speeds else 1
        for first in range(0, len(speeds), rows):
            panels.append(
                ("" if first else title, dict(islice(speeds.items(), first, first + rows)))
            )
    return panels


def draw(runs: dict[str, Speeds]) -> str:
    """The runs stand side by side under their titles, with the same scale."""
    panels = panels_of(runs)
    cells = [(job, *cell) for each in runs.values() for job in each for cell in each[job].items()]
    present = dict.fromkeys(variant for _, variant, _ in cells)
    variants = [variant for variant in TITLES | present if variant in present]
    colours = dict(zip(variants, cycle(COLOURS)))
    stock_length = LONGEST_BAR / max(1, *(speed or 0 for _, _, speed in cells))
    job_height = ROW_HEIGHT * (len(variants) + 1)
    bottom = TOP + max(len(speeds) for _, speeds in panels) * job_height - ROW_HEIGHT

    lines = []
    for column, (title, speeds) in enumerate(panels):
        left = column * PANEL_WIDTH + NAME_WIDTH
        stock = left + stock_length
        lines += [text(left, 18, title), text(stock - 26, TOP - 6, "stock: 1×")]
        for row, (job, by_variant) in enumerate(speeds.items()):
            top = TOP + row * job_height
            lines.append(text(left - NAME_WIDTH + 10, top + 10, job))
            for variant, speed in by_variant.items():
                y = top + variants.index(variant) * ROW_HEIGHT
                label = f"{speed:.2f}×" if speed else "no result"
                length = (speed or 0) * stock_length
                label_x = max(left + length, stock) + 4
                lines.append(bar(left, y, length, colours[variant]) + text(label_x, y + 10, label))
        lines.append(f'<path d="M{stock:.0f} {TOP - 3}V{bottom}" stroke="currentColor"/>')
    for index, (variant, colour) in enumerate(colours.items()):
        y = bottom + (index + 1) * ROW_HEIGHT
        title = TITLES.get(variant, variant)
        lines.append(bar(NAME_WIDTH, y, 12, colour) + text(NAME_WIDTH + 16, y + 10, title))

    size = f'width="{len(panels) * PANEL_WIDTH}" height="{bottom + job_height + 8}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>\n<style>{STYLE}</style>'
    return "\n".join([start, f'<rect class="paper" {size}/>', *lines, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("report", type=Path, help="the benchmark's JSON")
    parser.add_argument("picture", type=Path, help="the .svg file to write")
    arguments = parser.parse_args()
    if arguments.picture.suffix.lower() != ".svg":
        parser.error(f"the picture is SVG, so {arguments.picture} needs the ending .svg")
    try:
        report = json.loads(arguments.report.read_text())
        if report["options"]["command"] != "speed" or not (speeds := speeds_of(report["runs"])):
            raise ValueError("it compares no variant's speed with stock's")
        title = "{device}, torch {torch}".format_map(report["machine"])
        arguments.picture.write_text(draw({title: speeds}), encoding="utf-8")
    except (KeyError, TypeError):
        parser.error(f"{arguments.report} is not a report of `python -m bench`")
    except (OSError, ValueError) as error:
        parser.error(f"cannot draw {arguments.report}: {error}")


if __name__ == "__main__":
    main()
