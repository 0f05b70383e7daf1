"""Bundles as docs/cache.md describes them."""

import json
import zlib


def text_of(records):
    texts = map(json.dumps, records)
    return "".join(
        f'{{"format":1,"crc32":"{zlib.crc32(text.encode()):08x}","record":{text}}}\n'
        for text in texts
    )


def records_in(text):
    return [json.loads(line)["record"] for line in text.splitlines()]


def with_planted_winner(record):
    """A job's record as if its first sound candidate had won, whichever did on this machine."""
    stock, *others = record["findings"]
    first = next(one for one in others if one["verdict"] != "rejected" and "device_us" in one)
    winner = first | {"verdict": "passed", "device_us": 10, "host_us": 1}
    name = ":".join(filter(None, (winner["implementation"], winner.get("configuration"))))
    findings = [stock | {"device_us": 100, "host_us": 1}]
    findings += [winner if one is first else one for one in others]
    return record | {"winner": name, "speedup": 10, "findings": findings}


def planted_products(shell, simmer, cache):
    """The tuned products of a job's cache, none of which stock has won."""
    listed = shell.run(simmer, "cache", "list", "--json", SIMMER_CACHE_DIR=cache).stdout
    products = [record for record in json.loads(listed) if record["op"] in ("mm", "addmm")]
    assert products
    return list(map(with_planted_winner, products))
