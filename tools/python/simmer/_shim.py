"""The C functions of libsimmer.so, through ctypes so that one build serves every Python."""

import ctypes
from pathlib import Path

# A wheel has the libraries inside this package. Elsewhere it is lib/simmer/python/simmer.
_PACKAGE = Path(__file__).resolve().parent
_IN_WHEEL = _PACKAGE / "_native/lib"
_LIBRARY = (_IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parents[2]) / "libsimmer.so"


class Shim:
    """The loaded library. Raises ImportError if it cannot be loaded."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(str(_LIBRARY))
        except OSError as error:
            raise ImportError(f"{error} (keep the package inside Simmer's lib folder)") from error
        self._library.simmer_start.restype = None
        self._library.simmer_stop.restype = None
        self._library.simmer_stats.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
        self._library.simmer_stats.restype = ctypes.c_size_t

    def start(self) -> None:
        self._library.simmer_start()

    def stop(self) -> None:
        self._library.simmer_stop()

    def stats_json(self) -> bytes:
        buffer = ctypes.create_string_buffer(4096)
        # The text can grow between two calls.
        while (size := self._library.simmer_stats(buffer, len(buffer))) >= len(buffer):
            buffer = ctypes.create_string_buffer(2 * size)
        return buffer.value
