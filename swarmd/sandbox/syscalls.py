"""The seccomp filter: it closes what namespaces leave open. libseccomp compiles it."""

import ctypes
import errno
import os
from functools import cache

from swarmd.sandbox.errors import NoSandbox

# From <seccomp.h>.
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_ABOVE, _MASKED_EQUAL = 6, 7
_AF_NETLINK = 16


class _Condition(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("comparison", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


# These fail as on a kernel without them, which programs know how to live with.
_ABSENT = (
    # Keyrings and the kernel's log belong to no namespace.
    *("add_key", "keyctl", "request_key", "syslog"),
    # These hold memory that shows in no process and no folder.
    *("memfd_create", "memfd_secret", "msgget", "semget"),
    # io_uring would get round this filter; the rest is much kernel code that tests do not need.
    *("io_uring_setup", "bpf", "perf_event_open", "userfaultfd"),
)
_RULES: list[tuple[str, int, list[_Condition]]] = [
    *((name, errno.ENOSYS, []) for name in _ABSENT),
    # PostgreSQL needs one tiny segment.
    ("shmget", errno.ENOMEM, [_Condition(1, _ABOVE, 4096)]),
    # Later families include vsock, which reaches a hypervisor from any network namespace.
    ("socket", errno.EAFNOSUPPORT, [_Condition(0, _ABOVE, _AF_NETLINK)]),
    # Process 1 takes the sandbox down when the daemon dies, so it must not be tampered with.
    ("ptrace", errno.EPERM, [_Condition(1, _MASKED_EQUAL, 0xFFFFFFFF, 1)]),
    ("process_vm_writev", errno.EPERM, [_Condition(0, _MASKED_EQUAL, 0xFFFFFFFF, 1)]),
]


@cache
def compiled_filter() -> bytes:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise NoSandbox("libseccomp is not installed; run `apt install libseccomp2`") from None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(_ALLOW)))
    try:
        for name, error, conditions in _RULES:
            number = library.seccomp_syscall_resolve_name(name.encode())
            array = (_Condition * len(conditions))(*conditions)
            action = _FAIL_WITH | error
            if library.seccomp_rule_add_array(context, action, number, len(array), array):
                raise NoSandbox(f"libseccomp cannot filter {name}; upgrade it to 2.5.4 or later")
        read_end, write_end = os.pipe()
        with os.fdopen(read_end, "rb") as compiled:
            status = library.seccomp_export_bpf(context, write_end)
            os.close(write_end)
            if status:
                raise OSError(-status, os.strerror(-status))
            return compiled.read()
    finally:
        library.seccomp_release(context)
