"""libsharp-client.so, as src/client/api/sharp_client.h declares it. Its calls release the GIL."""

import ctypes
import enum
import errno
from ctypes import c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

from torch.distributed import DistBackendError

NAME_SIZE = 256
ANY_SOURCE = -1
IN_PROGRESS = -errno.EINPROGRESS


class Collective(enum.IntEnum):
    """fi_collective_op and sharp_collective_op."""

    BARRIER = 0
    BROADCAST = 1
    ALLREDUCE = 3
    ALLGATHER = 4
    REDUCE_SCATTER = 5
    REDUCE = 6
    SCATTER = 7
    GATHER = 8
    ALLGATHERV = 64
    ALLTOALLV = 67
    REDUCE_SCATTERV = 68


def _load() -> ctypes.CDLL:
    package = Path(__file__).resolve().parent
    # Where pip and Meson install it, and where a checkout builds it.
    folders = [package / "lib", package / "../../..", package / "../../build/src/client"]
    for folder in folders:
        if (path := folder / "libsharp-client.so").exists():
            return ctypes.CDLL(str(path.resolve()))
    raise ImportError(
        f"sharp: libsharp-client.so was not installed with {package}; "
        "install the package with pip or with `meson install`"
    )


lib = _load()

_ID = c_int64
_KIND = (c_int, c_int, c_int, c_size_t)  # The collective, datatype, op and root.
_PROTOTYPES: dict[str, tuple[type | None, list[type]]] = {
    "reason": (c_char_p, []),
    "launch": (None, [c_void_p, c_void_p, c_void_p]),
    "open": (c_int64, [c_void_p, c_void_p, c_char_p, c_char_p]),
    "close": (None, [c_void_p]),
    "destroy": (None, [c_void_p]),
    "join": (_ID, [c_void_p, c_void_p, c_void_p, c_void_p, c_size_t, c_size_t, c_double]),
    "subgroup": (_ID, [c_void_p, _ID, c_void_p, c_size_t, c_uint64]),
    "is_on_one_host": (c_int64, [c_void_p, _ID]),
    "leave": (None, [c_void_p, _ID]),
    "collective": (_ID, [c_void_p, _ID, *_KIND, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p]),
    "send": (_ID, [c_void_p, _ID, c_int64, c_int64, c_void_p, c_size_t]),
    "receive": (_ID, [c_void_p, _ID, c_int64, c_int64, c_void_p, c_size_t]),
    "wait": (c_int64, [c_void_p, _ID, c_int]),
    "release": (None, [c_void_p, _ID]),
    "watch": (c_int64, [c_void_p, _ID]),
    "wait_watched": (_ID, [c_void_p, c_int]),
    "diagnose": (c_int64, [c_void_p, _ID, c_int]),
}
for _name, _prototype in _PROTOTYPES.items():
    _function = getattr(lib, f"sharp_client_{_name}")
    _function.restype, _function.argtypes = _prototype


def reason() -> str:
    """Why this thread's latest call failed."""
    text: bytes = lib.sharp_client_reason()
    return text.decode(errors="replace")


def check(result: int) -> int:
    if result < 0:
        raise DistBackendError(f"sharp: {reason()}")
    return result


def size_array(values: list[int]) -> "ctypes.Array[c_size_t]":
    return (c_size_t * len(values))(*values)
