"""`simmer bench --timings` and simmer_costs, as docs/internals/model.md uses them."""

import json
import re
import sys
from pathlib import Path

import pytest

from bench.options import FURTHER_JOB_NAMES

ROOT = Path(__file__).parents[2]
SAMPLERS = ROOT / "tools/costs/samplers"


def test_a_bad_case_is_reported_and_the_others_are_timed(shell, simmer, build):
    (shell.folder / "cases").write_text(
        "# group tiny\nmm f32[8,3] f32[4,8]\n\nmm f32[64,32] f32[32,8]\n"
    )
    command = [simmer, "bench", "--timings", "timings", "--cases", "cases"]
    table = shell.run(*command, status=1).stdout
    assert "FAILED: the op does not accept this case" in table

    card, bad, good = map(json.loads, (shell.folder / "timings").read_text().splitlines())
    assert (card["capability"], card["bytes_per_us"] > 0) == (0, True)
    assert "failure" in bad
    assert (good["group"], good["case"]) == ("tiny", "f32[64,32] f32[32,8]")
    assert [row[0] for row in good["offered"]][:2] == ["stock", "eigen"]
    assert all(row[1] > 0 for row in good["offered"])
    assert "matmul" in shell.run(build / "bin/simmer_costs", "speed", "timings").stdout


def test_damaged_timings_are_refused_with_their_line(shell, build):
    (shell.folder / "timings").write_text('{"op": "mm"}\n')
    result = shell.run(build / "bin/simmer_costs", "fit", "timings", status=1)
    assert "timings:1: no line before it describes the card" in result.stderr


def test_untouched_timings_count_only_where_they_are_new_and_can_fail(shell, build):
    if not json.loads((build / "lib/simmer/build.json").read_text())["cuda"]:
        pytest.skip("the timings are of GPU candidates, which a CPU-only build lacks")
    card, *lines = (ROOT / "model/timings/matmul.jsonl").read_text().splitlines(keepends=True)
    (shell.folder / "known").write_text(card + "".join(lines[:30]))

    def evaluate(lines, status):
        (shell.folder / "new").write_text(card + "".join(lines))
        command = build / "bin/simmer_costs", "evaluate", "--shipped", "--untouched=new", "known"
        result = shell.run(*command, status=status)
        return result.stdout + result.stderr

    def where_stock_is_best(line):
        timed = json.loads(line)
        timed["offered"][0][1:3] = 0.1, 0.1
        return json.dumps(timed) + "\n"

    assert re.search(r"^all +40 \|", evaluate(lines[20:70], 0), re.M)
    assert "no new case" in evaluate(lines[:30], 1)
    assert "FAILED: faster than stock" in evaluate(map(where_stock_is_best, lines[30:70]), 1)


@pytest.mark.parametrize("sampler", sorted(SAMPLERS.glob("*_cases.py")), ids=lambda path: path.stem)
def test_the_committed_timings_are_of_the_generated_cases(shell, sampler):
    timings = ROOT / f"model/timings/{sampler.stem.removesuffix('_cases')}.jsonl"
    listed = shell.run(sys.executable, sampler).stdout.splitlines()
    # Cases that a job recorded have its name for their group.
    groups = {line.removeprefix("# group ") for line in listed[::2]} - set(FURTHER_JOB_NAMES)
    lines = map(json.loads, timings.read_text().splitlines())
    timed = [f"{line['op']} {line['case']}" for line in lines if line.get("group") in groups]

    def operands(text):
        return (text.split()[0], *re.findall(r"\w+\[.*?\]", text))

    assert timed
    assert set(map(operands, timed)) <= set(map(operands, listed[1::2]))
