"""Hand memory that this process is done with back to the system. Without glibc, it stays."""

import ctypes
import gc
import mmap
import os

import psutil

_LIBC = ctypes.CDLL(None)
_GLIBC = hasattr(_LIBC, "malloc_trim")


def release_heap() -> None:
    gc.collect()
    if _GLIBC:
        _LIBC.malloc_trim(0)


def release_file(path: str) -> None:
    """Drop the pages of a file that is mapped for reading. They return as they are next read."""
    for mapping in psutil.Process().memory_maps(grouped=False) if _GLIBC else []:
        if mapping.path == os.path.realpath(path) and mapping.perms == "r--s":
            start, end = (int(address, 16) for address in mapping.addr.split("-"))
            _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
