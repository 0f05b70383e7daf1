"""`simmer explain`, on a real job's cache and on made-up ones."""

import json

from bundles import with_planted_winner
from made_up import fill_cache, finding, record


def explain(shell, simmer, *arguments):
    return json.loads(shell.run(simmer, "explain", *arguments, "--json").stdout)


def test_a_tuned_case_is_current_and_has_its_figures(tuned, simmer):
    case = explain(tuned[0], simmer, "mm")[0]
    assert (case["status"], case["why"], case["for_this_machine"]) == ("current", "", True)
    assert case["flops"] > case["bytes"] > case["floor_us"] > 0


def test_a_winner_has_its_figures(tuned, simmer):
    # The model predicts from the second case of a class on.
    _, case = sorted(explain(tuned[0], simmer, "planted"), key=lambda case: case["time"])
    _, winner = case["findings"]
    assert (case["winner"], winner["verdict"]) == ("once", "passed")
    assert min(winner["predicted_us"], winner["device_us"], winner["error_to_limit"]) > 0


def test_stale_and_missing_records_say_why(tuned, shell, simmer):
    real = with_planted_winner(explain(tuned[0], simmer, "mm")[0])
    changed = [one | {"fingerprint": "old"} for one in real["findings"]]
    fill_cache(
        shell,
        [
            real | {"findings": changed},
            real | {"torch": "1.0.0"},
            real | {"op": "gla"},
            real | {"case": "f16[9,8] f16[8,8]", "winner": "fla", "findings": [finding("fla", 1)]},
            real | {"case": "f16[8,8] f16[8,8]", "findings": [], "winner": ""},
        ],
    )
    answers = sorted(f"{case['status']}: {case['why']}" for case in explain(shell, simmer))
    expected = (
        *("missing: a job met", "has changed from 'old'", "for torch 1.0.0"),
        "unchecked: it serves only a job that adds the op gla",
        "unchecked: it serves only a job that adds the implementation fla",
    )
    assert len(answers) == len(expected)
    for part in expected:
        assert sum(part in answer for answer in answers) == 1, answers
    assert sum(answer.startswith("stale: ") for answer in answers) == 2


def test_stale_records_come_last(tuned, shell, simmer):
    real = with_planted_winner(explain(tuned[0], simmer, "mm")[0])
    fill_cache(shell, [real | {"torch": "1.0.0"}, real, real | {"torch": "9.0.0"}])
    blocks = shell.run(simmer, "explain").stdout.split("\n\n")[:-1]
    assert ["stale" in block for block in blocks] == [False, True, True]


def test_try_lists_a_case_once_by_its_latest_record(shell, simmer):
    case = "mm", "f16[8,8] f16[8,8]"
    old = record(*case, 70, torch="2.10.0", floor_us=10)
    fill_cache(shell, [old, record(*case, 50, time=2, floor_us=10), old | {"torch": "2.9.1"}])
    rows = [line.split() for line in shell.run(simmer, "try").stdout.splitlines() if "f16" in line]
    assert [row[:3] for row in rows] == [["40", "50.0", "10.0"]]


def test_the_table_has_a_row_for_each_candidate(shell, simmer):
    hostile = "RMS error 3 > 2\n\x1b[2J\x9b"
    findings = [
        finding("stock", 100, host_us=17.5, predicted_us=110),
        finding("cublaslt", 5, "rejected", error_to_limit=1.5, reason=hostile),
        finding("cublaslt", 0, "timed", configuration="algo=1"),
        finding("cublaslt", 90, "timed", configuration="algo=2"),
        finding("padded", 40, host_us=20, setup_us=7, predicted_us=45, error_to_limit=0.51),
    ]
    wanted = record("mm", "bf16[8,8] bf16[8,255]", 100, "padded", 40, findings=findings)
    others = record("mm", "f32[8,8] f32[8,8]", 1), record("bmm", "bf16[1,8,255]", 1)
    fill_cache(shell, [wanted, *others])
    text = shell.run(simmer, "explain", "mm", "--case", "255").stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[0] == "mm bf16[8,8] bf16[8,255]"
    assert lines[1] == "NVIDIA H100, torch 2.11.0, 1970-01-01 00:00 UTC; not this machine's"
    assert lines[3:-2] == [
        "padded wins, 2.5x as fast as stock",
        "CANDIDATE PREDICTED DEVICE HOST SET-UP ERROR/LIMIT VERDICT",
        "padded 45 40 20 7 0.51 winner",
        "cublaslt:algo=2 - 90 - - - did not win, so not validated",
        "stock 110 100 17.5 - - slower",
        "cublaslt:algo=1 - - - - - does not suit the case",
        r"cublaslt - 5 - - 1.5 rejected: RMS error 3 > 2\x0a\x1b[2J\x9b",
    ]


def test_no_record_is_explained_and_an_unknown_op_is_an_error(shell, simmer):
    assert "No record of mm in" in shell.run(simmer, "explain", "mm").stdout
    error = shell.run(simmer, "explain", "matmul", status=1).stderr
    assert "there is no op 'matmul'" in error
    assert " bmm, " in error
