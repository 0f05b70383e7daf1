"""Draw a report of `python -m bench`: each variant's speed against stock, job by job."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from bench.report import Json

GROUP_WIDTH = 0.84
# A chart is read away from the benchmark's help, where these variants' names say too little.
LEGEND = {
    "cold": "Simmer, cold",
    "warm": "Simmer, warm",
    "compile": "torch.compile",
    "compile+simmer": "torch.compile with Simmer",
    "tunableop": "TunableOp",
    "cudnn-benchmark": "cudnn.benchmark",
}


def speeds_of(report: Json) -> dict[str, dict[str, float | None]]:
    """By variant and job. None stands for a run that failed, which the chart must not hide."""
    speeds: dict[str, dict[str, float | None]] = {}
    for run in report["runs"]:
        if run["variant"] != "stock":
            ratio = None if run["error"] else run["figures"].get("ratio")
            speeds.setdefault(run["variant"], {})[run["job"]] = ratio
    return speeds


def draw(report: Json) -> Figure:
    speeds = speeds_of(report)
    if report["options"]["command"] != "speed" or not speeds:
        raise ValueError("it compares no variant's speed with stock's")
    jobs = list(dict.fromkeys(job for by_job in speeds.values() for job in by_job))
    figure = Figure(figsize=(max(6, 0.27 * len(jobs) * (len(speeds) + 1)), 4), layout="constrained")
    axes = figure.subplots()
    width = GROUP_WIDTH / len(speeds)
    for index, (variant, by_job) in enumerate(speeds.items()):
        offset = (index + 0.5) * width - GROUP_WIDTH / 2
        places = [jobs.index(job) + offset for job in by_job]
        heights = [speed or 0 for speed in by_job.values()]
        bars = axes.bar(places, heights, width, label=LEGEND.get(variant, variant))
        labels = [f"{speed:.2f}" if speed else "no result" for speed in by_job.values()]
        axes.bar_label(bars, labels, padding=3, rotation=90, fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(jobs)), jobs)
    axes.set_ylabel("speed, with stock at 1")
    axes.set_title("{device}, torch {torch}".format_map(report["machine"]), fontsize=9)
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=min(len(speeds), 6), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("report", type=Path, help="the benchmark's JSON")
    parser.add_argument("picture", type=Path, help="an .svg or .png file to write")
    arguments = parser.parse_args()
    try:
        draw(json.loads(arguments.report.read_text())).savefig(arguments.picture)
    except (KeyError, TypeError):
        parser.error(f"{arguments.report} is not a report of `python -m bench`")
    except (OSError, ValueError) as error:
        parser.error(f"cannot draw {arguments.report}: {error}")


if __name__ == "__main__":
    main()
