"""`simmer cache list`, on files written from docs/cache.md alone."""

import json
import zlib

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
    assert row.split()[2:] == ["2.11.0", "mm", "2.50x", "64x50257x768", "padded:align=8"]
    assert header.index("WINNER") == row.index("padded")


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
