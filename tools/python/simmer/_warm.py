"""The child of `simmer warm` for ops that need Python. tools/commands/warm/child.cpp starts it."""

import resource
import signal
import socket
import sys

import torch

from simmer import _catalogue, _core
from simmer._compiling import job_waits

# As in child.h and case_tuner.h.
_CHANNEL = 3
_LONGEST_MESSAGE = 1 + (1 << 15)
_READY = "\0"


@job_waits()
def main() -> None:
    kind, local_rank, timeout_s = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not _core.is_present:
        sys.exit("simmer: Simmer does not run in this Python; set SIMMER_PYTHON")
    index = int(local_rank) % max(torch.cuda.device_count(), 1)
    device = torch.device(f"cuda:{index}" if kind == "cuda" else kind)
    with socket.socket(fileno=_CHANNEL) as channel:
        channel.set_inheritable(False)
        request = _READY
        while request:
            _catalogue.resolve(request[1:].partition(" ")[0])
            signal.alarm(int(timeout_s))
            answer = _core.call("warm", request, device)
            signal.alarm(0)
            channel.send(answer.encode()[:_LONGEST_MESSAGE])
            request = channel.recv(_LONGEST_MESSAGE).decode(errors="replace")


if __name__ == "__main__":
    main()
