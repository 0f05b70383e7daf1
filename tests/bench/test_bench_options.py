"""Mistakes on the benchmarks' command line are caught before any time is spent."""

from pathlib import Path

import pytest

from bench.options import JOB_NAMES, parse_options


def test_the_default_is_the_speed_of_all_jobs_cold_and_warm() -> None:
    options = parse_options([])
    assert (options.command, options.jobs) == ("speed", JOB_NAMES)
    assert options.variants == ("cold", "warm")


def test_options_need_no_command() -> None:
    assert parse_options(["--jobs", "bert,gpt2"]).jobs == ("bert", "gpt2")


@pytest.mark.parametrize(
    ("arguments", "seconds"),
    [("", 8), ("--settle-seconds 0", 0), ("--tiny", 0), ("--tiny --settle-seconds 3", 3)],
)
def test_toy_models_settle_only_if_asked(arguments: str, seconds: int) -> None:
    assert parse_options(arguments.split()).settle_seconds == seconds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--jobs gpt3", "'gpt3' is not one of gpt2, llama"),
        ("--steps 0", "'0' is not a positive whole number"),
        ("--settle-seconds -1", "'-1' is not a whole number"),
        ("--varlen-steps 1", "at least 2"),
        ("--variants warm,cold", "warm needs its cold variant first"),
        ("card run.json --output ./run.json", "must be another file"),
        ("--profile compile", "--profile names compile, which --variants lacks"),
    ],
)
def test_a_mistake_is_named(
    arguments: str, message: str, capsys: pytest.CaptureFixture[str]
) -> None:
    with pytest.raises(SystemExit):
        parse_options(arguments.split())
    assert message in capsys.readouterr().err


def test_a_kept_cache_serves_warm_but_not_cold(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    cache = tmp_path / "gpt2" / "close"
    cache.mkdir(parents=True)
    (cache / "records").touch()
    arguments = ["--jobs", "gpt2", "--cache-dir", str(tmp_path), "--variants"]

    assert parse_options([*arguments, "warm"]).variants == ("warm",)
    with pytest.raises(SystemExit):
        parse_options([*arguments, "cold"])
    assert f"cold needs an empty cache: remove {cache}" in capsys.readouterr().err
