"""Runs Python in a fork of a process that has imported torch, which is most of a short job's time.

As a program, this file is that process: forks.py MODULE...
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

# A library may read these as it loads, so a server has only the jobs that agree on them.
READ_ON_IMPORT = ("CUDA_", "LD_", "MKL_", "OMP_", "PYTHON", "PYTORCH", "TORCH")
# Some imports ask CUDA for its devices, and then no fork can use it.
CAN_FORK = not Path("/dev/nvidiactl").exists()

servers = {}


def run(arguments, imports, cwd, env, timeout):
    """As subprocess.run does `python ARGUMENTS`, with the output captured as text."""
    command = [sys.executable, *map(str, arguments)]
    if not CAN_FORK:
        options = {"cwd": cwd, "env": env, "timeout": timeout}
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)
    key = imports, frozenset(item for item in env.items() if item[0].startswith(READ_ON_IMPORT))
    server = servers.pop(key, None) or start_server(imports, env)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        request = command[1:], str(cwd), env, list(map(str, outputs)), timeout
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        servers[key] = server  # not after an interruption, whose answer would still be due
        return subprocess.CompletedProcess(command, status, *map(Path.read_text, outputs))


def start_server(imports, env):
    return subprocess.Popen(
        (sys.executable, __file__, *imports),
        env={name: value for name, value in env.items() if not name.startswith("SIMMER_")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def stop_servers():
    while servers:
        servers.popitem()[1].communicate()


def serve(imports):
    """Returns only in a fork, with the request that it is for."""
    gc.disable()
    for name in imports:
        importlib.import_module(name)
    gc.freeze()  # or each fork would copy all of it, just to collect nothing
    gc.enable()
    triton = sys.modules.get("triton")
    if triton and tuple(map(int, triton.__version__.split(".")[:2])) > (3, 6):
        atexit.register(gc.unfreeze)  # or its bindings report the frozen objects as leaks
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def become(arguments, cwd, env, outputs, timeout):
    signal.alarm(timeout)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, name in enumerate([os.devnull, *outputs]):
        with Path(name).open("a" if descriptor else "r") as file:
            os.dup2(file.fileno(), descriptor)

    match arguments:
        case ["-m", module, *rest]:
            sys.path[0], sys.argv = cwd, [module, *rest]
            job = functools.partial(runpy.run_module, module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.path[0], sys.argv = "", ["-c", *rest]
            job = functools.partial(exec, code, {"__name__": "__main__"})
        case [script, *_]:
            sys.path[0], sys.argv = str(Path(script).resolve().parent), arguments
            job = functools.partial(runpy.run_path, str(Path(cwd, script)), run_name="__main__")
    if env.get("SIMMER_AUTOLOAD"):  # under `simmer run`, the last thing that `import torch` does
        importlib.import_module("_simmer_autoload").autoload()
    job()


if __name__ == "__main__":
    become(*serve(sys.argv[1:]))
