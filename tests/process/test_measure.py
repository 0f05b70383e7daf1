"""`simmer bench --timings` and simmer_costs, as docs/model.md uses them."""

import json
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_bad_case_is_reported_and_the_others_are_timed(shell, simmer, build):
    (shell.folder / "cases").write_text(
        "# group tiny\nmm f32[8,3] f32[4,8]\n\nmm f32[64,32] f32[32,8]\n"
    )
    command = [simmer, "bench", "--timings", "timings", "--cases", "cases"]
    table = shell.run(*command, status=1).stdout
    assert "FAILED: the op does not accept this case" in table

    bad, good = map(json.loads, (shell.folder / "timings").read_text().splitlines())
    assert "failure" in bad
    assert (good["group"], good["case"]) == ("tiny", "f32[64,32] f32[32,8]")
    assert [row[0] for row in good["offered"]][:2] == ["stock", "eigen"]
    assert all(row[1] > 0 for row in good["offered"])
    assert "matmul" in shell.run(build / "bin/simmer_costs", "speed", "timings").stdout


def test_damaged_timings_are_refused_with_their_line(shell, build):
    (shell.folder / "timings").write_text('{"op": "mm"}\n')
    result = shell.run(build / "bin/simmer_costs", "fit", "timings", status=1)
    assert "timings:1: " in result.stderr


def test_the_committed_timings_are_of_the_generated_cases(shell):
    listed = shell.run(sys.executable, ROOT / "tools/measure/matmul_cases.py").stdout.splitlines()
    lines = map(json.loads, (ROOT / "model/timings/matmul.jsonl").read_text().splitlines())
    timed = [f"{line['op']} {line['case']}" for line in lines]

    def without_strides(text):
        return re.sub(r":\[.*?\]", "", text)

    assert list(map(without_strides, timed)) == list(map(without_strides, listed[1::2]))
