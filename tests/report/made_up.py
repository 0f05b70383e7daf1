"""Caches written from docs/cache.md alone."""

import json
import zlib

H100 = {"name": "NVIDIA H100", "capability": 90, "processors": 132}
A100 = {"name": "NVIDIA A100", "capability": 80, "processors": 108}


def finding(implementation, us, verdict="passed", **fields):
    return {"implementation": implementation, "verdict": verdict, "device_us": us} | fields


def record(op, case, stock_us, winner="stock", us=None, losers=(), **fields):
    findings = [finding("stock", stock_us), *([finding(winner, us)] if us else []), *losers]
    return {
        "gpu": H100,
        "torch": "2.11.0",
        "op": op,
        "case": case,
        "class": "any",
        "time": 1,
        "winner": winner,
        "speedup": stock_us / (us or stock_us),
        "findings": findings,
    } | fields


def fill_cache(shell, records):
    shell.cache.mkdir(exist_ok=True)
    with (shell.cache / "made-up.jsonl").open("w") as file:
        for text in map(json.dumps, records):
            file.write(
                f'{{"format":1,"crc32":"{zlib.crc32(text.encode()):08x}","record":{text}}}\n'
            )
