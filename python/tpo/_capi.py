"""The C API, as cffi reads it from tpo/tpo.h. A failed call raises.

Each `void *` is an integer here, since PyTorch gives addresses and streams as integers. A struct
does not keep alive the arrays that it points to, so its maker must hold them.
"""

import functools
import os
import re
from collections.abc import Callable
from typing import Any

import cffi

from tpo import _files, errors

_ERRORS: dict[str, type[errors.Error]] = {
    "invalid_argument": errors.ArgumentError,
    "invalid_plan": errors.PlanError,
    "unsupported": errors.UnsupportedError,
    "out_of_memory": errors.OutOfMemoryError,
    "timeout": errors.PeerError,
    "device_error": errors.DeviceError,
    "mismatch": errors.MismatchError,
}


def _declarations() -> str:
    """cffi has no preprocessor."""
    header = _files.header().read_text(encoding="utf-8")
    plain = re.sub(r"(?ms)^#ifdef __cplusplus.*?^#endif|^#.*?$", "", header)
    return re.sub(r"(const )?void \*", "uintptr_t ", plain)


ffi: Any = cffi.FFI()
ffi.cdef(_declarations())


class _Library:
    def __getattr__(self, name: str) -> Any:
        function = getattr(_load(), name)
        if ffi.typeof(function).result is ffi.typeof("tpo_status_t"):
            function = functools.partial(_call, function)
        setattr(self, name, function)
        return function


#: The runtime's functions, by their names in C.
library = _Library()


@functools.cache
def _load() -> Any:
    """It loads CUDA's libraries only with the first CUDA group, so after PyTorch's."""
    path = _files.runtime_library()
    try:
        # cffi closes it as Python exits, while the watchdog of an open group still runs its code.
        return ffi.dlopen(str(path), os.RTLD_NOW | os.RTLD_NODELETE)
    except OSError as error:
        raise errors.UnsupportedError(str(error)) from None


def _call(function: Callable[..., int], *arguments: object) -> None:
    if status := function(*arguments):
        message = string_at(library.tpo_last_error())
        raise _ERRORS.get(name_of("tpo_status_t", status), errors.Error)(message)


def struct(name: str, /, **fields: object) -> Any:
    """A pointer that owns a new one. Its `struct_size` is set, and fields not given are zero."""
    pointer, fields["struct_size"] = _describe(name)
    return ffi.new(pointer, fields)


@functools.cache
def _describe(name: str) -> tuple[Any, int]:
    return ffi.typeof(f"{name} *"), ffi.sizeof(name)


def callback(
    name: str, function: Callable[..., None], fail: Callable[[BaseException], None]
) -> Any:
    """A C function of type `name`, valid while it is held, which returns 0 or else 1.

    An exception cannot pass through the runtime, so it goes to `fail`.
    """

    def run(*arguments: object) -> int:
        try:
            function(*arguments)
        except BaseException as failure:
            fail(failure)
            return 1
        return 0

    return ffi.callback(name, run, error=1)


def name_of(enum: str, value: int) -> str:
    """Such as "bf16" for TPO_BF16."""
    return str(ffi.string(ffi.cast(enum, value))).removeprefix("TPO_").lower()


def string_at(pointer: Any) -> str:
    """Empty for NULL."""
    return str(ffi.string(pointer), errors="replace") if pointer else ""


def host_bytes(address: int, count: int) -> Any:
    """A writable buffer over the memory."""
    return ffi.buffer(ffi.cast("char *", address), count)
