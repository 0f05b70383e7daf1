"""`simmer cache`, on files written from docs/cache.md alone."""

import gzip
import itertools
import json
import zlib
from pathlib import Path

import pytest

# Fleets keep their bundles for years. Never change a sample: add one for a new format.
FORMAT_1 = Path(__file__).parents[1] / "cache/samples/format1.jsonl"

RECORD = {
    "gpu": {"name": "NVIDIA H200", "capability": 90, "processors": 132},
    "torch": "2.11.0",
    "op": "mm",
    "case": "64x50257x768",
    "class": "ragged",
    "time": 1,
    "winner": "padded:align=8",
    "speedup": 2.5,
    "findings": [
        {"implementation": "stock", "verdict": "passed", "device_us": 25},
        {"implementation": "padded", "configuration": "align=8", "verdict": "passed"},
    ],
}


def line(record):
    text = json.dumps(record)
    return f'{{"format":1,"crc32":"{zlib.crc32(text.encode()):08x}","record":{text}}}\n'


def fill_cache(shell, text):
    shell.cache.mkdir()
    (shell.cache / "a.jsonl").write_text(text)


def test_an_empty_cache(shell, simmer):
    assert json.loads(shell.run(simmer, "cache", "list", "--json").stdout) == []
    assert str(shell.cache) in shell.run(simmer, "cache", "list").stdout
    assert not shell.cache.exists()


def test_the_table_has_a_row_per_case(shell, simmer):
    fill_cache(shell, line(RECORD | {"time": 0, "speedup": 9}) + line(RECORD))
    header, row = shell.run(simmer, "cache", "list").stdout.splitlines()
    assert row.split("  ")[0] == "NVIDIA H200"
    assert row.split()[2:] == ["2.11.0", "mm", "2.50x", "padded:align=8", "64x50257x768"]
    assert header.index("CASE") == row.index("64x")


def test_json_holds_the_whole_records_of_every_layer(shell, simmer):
    fill_cache(shell, line(RECORD))
    shipped = RECORD | {"op": "bmm"}
    (shell.folder / "bundle").write_text(line(shipped))
    result = shell.run(simmer, "cache", "list", "--json", SIMMER_CACHE_PATH="bundle")
    assert json.loads(result.stdout) == [shipped, RECORD]


def test_damage_is_named_on_stderr_and_the_rest_is_listed(shell, simmer):
    fill_cache(shell, "junk\n" + line(RECORD))
    result = shell.run(simmer, "cache", "list", "--json")
    assert json.loads(result.stdout) == [RECORD]
    assert "a.jsonl:1" in result.stderr


def exported(shell, simmer, **variables):
    shell.run(simmer, "cache", "export", "exported", **variables)
    return (shell.folder / "exported").read_text()


def records_in(text):
    return [json.loads(each)["record"] for each in text.splitlines()]


def test_the_sample_of_format_1_opens_whole(shell, simmer):
    assert not shell.run(simmer, "cache", "import", FORMAT_1).stderr
    cpu, untuned, full = records_in(FORMAT_1.read_text())
    assert records_in(exported(shell, simmer)) == [cpu | {"speedup": 1}, untuned, full]
    listed = json.loads(shell.run(simmer, "cache", "list", "--json").stdout)
    assert listed == [cpu | {"speedup": 1}, full]


def test_imports_give_one_result_in_any_order_and_a_rejection_wins(shell, simmer):
    stock, padded = RECORD["findings"]
    rejected = [stock, padded | {"verdict": "rejected", "reason": "wrong"}]
    bundles = {
        "old": RECORD | {"winner": "stock", "findings": rejected},
        "new": RECORD | {"time": 2},
        "a100": RECORD | {"gpu": {"name": "NVIDIA A100", "capability": 80, "processors": 108}},
    }
    for name, record in bundles.items():
        (shell.folder / name).write_text(line(record))
    results = set()
    for order in itertools.permutations(bundles):
        cache = shell.folder / "-".join(order)
        for name in order:
            shell.run(simmer, "cache", "import", name, SIMMER_CACHE_DIR=cache)
        files = set(cache.iterdir())
        again = shell.run(simmer, "cache", "import", *order, SIMMER_CACHE_DIR=cache)
        assert "0 of them new" in again.stdout
        assert set(cache.iterdir()) == files
        results.add(exported(shell, simmer, SIMMER_CACHE_DIR=cache))
    assert len(results) == 1

    listed = shell.run(simmer, "cache", "list", "--json", SIMMER_CACHE_PATH="exported").stdout
    winners = {record["gpu"]["name"]: record["winner"] for record in json.loads(listed)}
    assert winners == {"NVIDIA A100": "padded:align=8", "NVIDIA H200": "stock"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"\x89PNG\r\n", "not a Simmer record"),
        (json.dumps([RECORD], indent=2).encode(), "`simmer cache export` makes bundles"),
        (gzip.compress(line(RECORD).encode(), mtime=0), "gzip"),
        (b'{"format":2}\n', "newer than 1"),
    ],
    ids=["missing", "image", "json", "gzip", "newer"],
)
def test_a_file_that_is_no_bundle_stops_the_whole_import(shell, simmer, content, cause):
    if content is not None:
        (shell.folder / "bad").write_bytes(content)
    assert cause in shell.run(simmer, "cache", "import", FORMAT_1, "bad", status=1).stderr
    assert not shell.cache.exists()


def test_a_cut_bundle_gives_its_sound_records_and_fails(shell, simmer):
    (shell.folder / "cut").write_text(line(RECORD) + line(RECORD | {"op": "bmm"})[:90])
    assert "cut:2" in shell.run(simmer, "cache", "import", "cut", status=1).stderr
    assert records_in(exported(shell, simmer)) == [RECORD]


def test_an_import_over_the_limit_names_it_and_adds_nothing(shell, simmer):
    result = shell.run(simmer, "cache", "import", FORMAT_1, status=1, SIMMER_CACHE_LIMIT="1K")
    assert "limit of 1.0 KiB" in result.stderr
    assert not shell.cache.exists()


def test_a_failed_export_leaves_the_old_bundle(shell, simmer):
    (shell.folder / "bundle").write_text("old")
    result = shell.run(simmer, "cache", "export", "bundle", status=1, SIMMER_CACHE_PATH="typo")
    assert "typo" in result.stderr
    assert "regular file" in shell.run(simmer, "cache", "export", ".", status=1).stderr
    assert [(file.name, file.read_text()) for file in shell.folder.iterdir()] == [("bundle", "old")]
