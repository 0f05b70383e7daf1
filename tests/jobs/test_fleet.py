"""An operator's way: tune once, ship a bundle, and look after the cache."""

import pytest
from bundles import planted_products, records_in, text_of


def edited(bundle, edit):
    return text_of(map(edit, records_in(bundle)))


def of_an_older_build(record):
    findings = [
        finding | {"fingerprint": "older"} if finding["implementation"] != "stock" else finding
        for finding in record["findings"]
    ]
    return record | {"findings": findings}


@pytest.fixture
def bundle(by_device, device, job, shell, simmer):
    """A real job's records with planted winners, as `cache export` writes them; one a device."""
    if device not in by_device:
        job("train.py", SIMMER_CACHE_DIR="tuned")
        (shell.folder / "planted").write_text(text_of(planted_products(shell, simmer, "tuned")))
        shell.run(simmer, "cache", "export", "made", SIMMER_CACHE_PATH="planted")
        by_device[device] = (shell.folder / "made").read_text()
    return by_device[device]


def test_a_frozen_job_serves_from_a_bundle_alone(bundle, job, shell):
    (shell.folder / "bundle").write_text(bundle)
    stats, stderr = job("train.py", SIMMER_MODE="frozen", SIMMER_CACHE_PATH="bundle")
    assert stats["cases_from_cache"] == len(bundle.splitlines()) > 0
    assert (stats["trials"], stats["replaced_calls"] > 0) == (0, True)
    assert "simmer" not in stderr
    assert not shell.cache.exists()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda record: record | {"torch": "1.0.0"}, "torch 1.0.0"),
        (of_an_older_build, "has changed from 'older'"),
    ],
    ids=["torch", "fingerprint"],
)
def test_a_wholly_stale_bundle_warns_once(bundle, job, shell, edit, cause):
    (shell.folder / "bundle").write_text(edited(bundle, edit))
    stats, stderr = job("train.py", SIMMER_MODE="frozen", SIMMER_CACHE_PATH="bundle")
    (warning,) = [line for line in stderr.splitlines() if "simmer" in line]
    assert "no record in" in warning
    assert cause in warning
    assert stats["served/measured"] == stats["cases_from_cache"] == 0


def test_verify_names_each_bad_line_and_fails_only_on_damage(bundle, shell, simmer):
    sound = len(bundle.splitlines())
    first = bundle.splitlines(keepends=True)[0]
    text = edited(first, of_an_older_build) + bundle
    (shell.folder / "stale").write_text(text)
    (shell.folder / "damaged").write_text(text + first.replace('"time":', '"time":1') + "junk\n")
    stale = shell.run(simmer, "cache", "verify", "stale").stdout
    assert stale.startswith("stale:1: stale: ")
    assert f"{sound} sound, 1 stale, 0 damaged" in stale
    damaged = shell.run(simmer, "cache", "verify", status=1, SIMMER_CACHE_PATH="damaged").stdout
    assert f"damaged:{sound + 2}: damaged: its checksum" in damaged
    assert f"damaged:{sound + 3}: damaged: it is not a Simmer record" in damaged


def test_verify_does_not_take_an_op_that_a_job_adds_for_stale(bundle, shell, simmer):
    first = bundle.splitlines(keepends=True)[0]
    (shell.folder / "added").write_text(edited(first, lambda record: record | {"op": "gla"}))
    assert "1 sound, 0 stale" in shell.run(simmer, "cache", "verify", "added").stdout


def test_verify_does_not_judge_a_record_by_its_own_number_of_threads(bundle, shell, simmer):
    (shell.folder / "lost").write_text(edited(bundle, lambda record: record | {"winner": "stock"}))
    threads = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    assert " sound, 0 stale" in shell.run(simmer, "cache", "verify", "lost", **threads).stdout


def test_prune_drops_only_what_is_surely_stale_unless_told(bundle, shell, simmer):
    first = bundle.splitlines(keepends=True)[0]
    others = "".join(
        edited(first, edit)
        for edit in (
            lambda record: of_an_older_build(record) | {"torch": "1.0.0"},
            lambda record: record | {"gpu": record["gpu"] | {"name": "Another GPU"}},
            lambda record: record | {"op": "a_programs_own"},
        )
    )
    (shell.folder / "all").write_text(bundle + others + edited(first, of_an_older_build))
    shell.run(simmer, "cache", "import", "all")

    def prune(*options):
        output = shell.run(simmer, "cache", "prune", *options).stdout
        shell.run(simmer, "cache", "export", "left")
        return output, (shell.folder / "left").read_text()

    output, left = prune("--others", "--dry-run")
    assert "Would drop as stale" in output
    assert len(left.splitlines()) == len(bundle.splitlines()) + 4
    output, left = prune()
    assert "Another GPU" in output.partition("--others")[2]
    assert len(left.splitlines()) == len(bundle.splitlines()) + 3
    assert prune("--others")[1] == bundle
