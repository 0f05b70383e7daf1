"""The chart of a benchmark, on made-up reports."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from bench.chart import draw, speeds_of
from bench.options import REPOSITORY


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


def test_gains_losses_and_failures_stand_beside_their_jobs():
    report = report_of(
        ("gpt2", "stock", 1, None),
        ("gpt2", "cold", 1.5, None),
        ("bert", "cold", 0.75, None),
        ("bert", "liger", 3, "the process died"),
    )
    picture = ElementTree.fromstring(draw({"<a GPU>": speeds_of(report["runs"])}))
    heights = {text.text: int(text.get("y")) for text in picture.findall("{*}text")}
    rows = ["<a GPU>", "stock: 1×", "gpt2", "1.50×", "bert", "0.75×", "no result"]
    assert sorted(heights, key=heights.get) == [*rows, "Simmer, cold", "liger"]
    assert (heights["gpt2"], heights["bert"]) == (heights["1.50×"], heights["0.75×"])
    _, gain, loss, failure, cold, liger = picture.findall("{*}rect")
    assert int(gain.get("width")) == pytest.approx(2 * int(loss.get("width")), abs=1)
    assert failure.get("width") == "0"
    assert gain.get("fill") == loss.get("fill") == cold.get("fill") != liger.get("fill")


def test_many_jobs_take_a_second_column():
    picture = ElementTree.fromstring(draw({"GPU": {f"job {i}": {"cold": 1} for i in range(10)}}))
    places = {text.text: (text.get("x"), text.get("y")) for text in picture.findall("{*}text")}
    assert places["job 0"][0] == places["job 4"][0] != places["job 5"][0]
    assert places["job 0"][1] == places["job 5"][1]


def test_the_command_writes_a_picture(tmp_path):
    assert run_chart(tmp_path, json.dumps(report_of(("gpt2", "cold", 1.5, None)))).returncode == 0
    assert ">a GPU, torch 2.11.0<" in (tmp_path / "chart.svg").read_text()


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
