"""Text from a bundle, a list of cases or a file's name never steers a terminal or forges a line."""

import json
import re

import pytest
from bundles import text_of

STEERING = "\x1b[2J\x9bmarker\x7f\nforged"


def assert_is_plain(result):
    text = result.stdout + result.stderr
    assert "marker" in text
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]|^(simmer: )?forged", text, re.M), text


@pytest.fixture
def record(shell, simmer):
    """One that is for this machine, and has that text wherever it can."""
    met = {"gpu": {"name": "any", "capability": 0, "processors": 1}, "torch": "1", "op": "mm"}
    met |= {"case": "f32[8,8] f32[8,8]", "class": "", "time": 1, "findings": []}
    (shell.folder / "met").write_text(text_of([met]))
    shell.run(simmer, "warm", "met", SIMMER_CACHE_DIR="own")
    (real,) = json.loads(
        shell.run(simmer, "cache", "list", "--json", SIMMER_CACHE_DIR="own").stdout
    )
    findings = [*real["findings"], {"implementation": STEERING, "verdict": "rejected"}]
    return real | {"case": f"f32[8,8] {STEERING}", "class": STEERING, "findings": findings}


def test_in_a_job(shell, simmer, build, record):
    (shell.folder / "bundle").write_text(text_of([record]))
    job = simmer, "run", "--", build / "bin/product_plain"
    variables = {"SIMMER_MODE": "frozen", "SIMMER_LOG": "debug"}  # it waits for its cache
    assert_is_plain(shell.run(*job, SIMMER_CACHE_PATH="bundle", **variables))


def test_in_the_commands(shell, simmer, record):
    folder = shell.folder / "shipped"
    folder.mkdir()
    other = record | {"gpu": record["gpu"] | {"name": STEERING}, "torch": STEERING, "op": STEERING}
    (folder / f"{STEERING}.jsonl").write_text("junk\n" + text_of([record, other]))
    for status, *words in [
        (0, "cache", "list"),
        (0, "cache", "list", "--json"),
        (0, "cache", "export", "exported"),
        (1, "cache", "import", folder),
        (1, "cache", "import", f"absent{STEERING}"),
        (1, "cache", "verify"),
        (0, "explain"),
        (0, "report"),
        (0, "warm"),
    ]:
        assert_is_plain(shell.run(simmer, *words, status=status, SIMMER_CACHE_PATH=folder))
    listed = shell.run(simmer, "cache", "list", "--json").stdout
    assert STEERING in [each["op"] for each in json.loads(listed)]


def test_in_a_list_of_cases(shell, simmer):
    steering = STEERING.replace("\n", "")
    (shell.folder / "cases").write_text(f"# group {steering}\nmm {steering}\n")
    assert_is_plain(shell.run(simmer, "bench", "--list", "--cases", "cases", status=1))
