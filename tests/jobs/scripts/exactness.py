"""Reports what calls return or raise, down to the bit, and which of them Simmer served."""

import hashlib

import torch
from common import report

import simmer


def digest(call):
    try:
        result = call()
    except (RuntimeError, IndexError, ValueError) as error:
        return str(error).splitlines()[0]
    raw = result.cpu().contiguous().view(torch.uint8).numpy()
    return f"{result.dtype} {result.shape} {result.stride()} {hashlib.sha256(raw).hexdigest()}"


def report_calls(to_serve, to_pass_on):
    outcomes, served = {}, []
    for name, call in (to_serve | to_pass_on).items():
        before = simmer.stats()["replaced_calls"]
        outcomes[name] = digest(call)
        if simmer.stats()["replaced_calls"] > before:
            served.append(name)
    report(outcomes=outcomes, names_served=served, names_to_serve=list(to_serve))
