"""The chart of a benchmark, on made-up reports."""

import json
import subprocess
import sys

import pytest

from bench.options import REPOSITORY

pytest.importorskip("matplotlib", reason="needs matplotlib, from bench/requirements.txt")


def report_of(*runs, command="speed"):
    return {
        "options": {"command": command},
        "machine": {"device": "a GPU", "python": "3.12.0", "torch": "2.11.0"},
        "runs": [
            {"job": job, "variant": variant, "error": error, "figures": {"ratio": ratio}}
            for job, variant, ratio, error in runs
        ],
    }


def run_chart(folder, text):
    (folder / "report.json").write_text(text)
    command = [sys.executable, "-m", "bench.chart", folder / "report.json", folder / "chart.svg"]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)


def test_gains_losses_and_failures_stand_over_their_jobs():
    from bench.chart import draw

    report = report_of(
        ("gpt2", "stock", 1, None),
        ("gpt2", "cold", 1.5, None),
        ("bert", "cold", 0.75, None),
        ("bert", "liger", 3, "the process died"),
    )
    (axes,) = draw(report).axes
    jobs = [label.get_text() for label in axes.get_xticklabels()]
    bars = [
        (group.get_label(), jobs[round(bar.get_center()[0])], bar.get_height())
        for group in axes.containers
        for bar in group
    ]
    cold = "Simmer, cold"
    assert bars == [(cold, "gpt2", 1.5), (cold, "bert", 0.75), ("liger", "bert", 0)]
    assert [text.get_text() for text in axes.texts] == ["1.50", "0.75", "no result"]
    assert axes.get_title() == "a GPU, torch 2.11.0"


def test_the_command_writes_a_picture(tmp_path):
    assert run_chart(tmp_path, json.dumps(report_of(("gpt2", "cold", 1.5, None)))).returncode == 0
    assert "<svg" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "cannot draw"),
        ("[]", "is not a report"),
        (json.dumps(report_of(("gpt2", "stock", 1, None))), "compares no variant's speed"),
        (json.dumps(report_of(("gpt2", "cold", 1, None), command="fidelity")), "compares no"),
    ],
)
def test_another_file_is_refused(tmp_path, text, message):
    result = run_chart(tmp_path, text)
    assert (result.returncode, (tmp_path / "chart.svg").exists()) == (2, False)
    assert message in result.stderr
