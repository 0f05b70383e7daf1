"""Caches written from docs/cache.md alone."""

from bundles import text_of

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
    (shell.cache / "made-up.jsonl").write_text(text_of(records))
