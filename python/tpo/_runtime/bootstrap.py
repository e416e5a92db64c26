"""Makes a group in the runtime, whose ranks find each other through the host's all-gather."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tpo._capi import ffi, host_bytes, library
from tpo.errors import ArgumentError

AllGather = Callable[[bytes], Sequence[bytes]]

#: The bootstraps under way, by their context in the runtime: each one's all-gather, its number of
#: ranks, and what the all-gather has raised.
_under_way: dict[int, tuple[AllGather, int, list[BaseException]]] = {}
_contexts = itertools.count(1)


def create_group(options: Any, all_gather: AllGather, handle: Any) -> None:
    """Writes to `handle`, a `tpo_group_t **`. Ctrl-C can raise here after it has done so."""
    failures: list[BaseException] = []
    options.all_gather, options.all_gather_context = _CALLBACK, (context := next(_contexts))
    _under_way[context] = all_gather, options.size, failures
    try:
        library.tpo_group_create(options, handle)
    except Exception:
        if failures:
            raise failures[0] from failures[0].__cause__
        raise
    finally:
        del _under_way[context]


def _gather(context: int, mine: int, everyone: int, count: int) -> int:
    if (bootstrap := _under_way.get(context)) is None:
        return 1
    all_gather, ranks, failures = bootstrap
    try:
        pieces = all_gather(bytes(host_bytes(mine, count)))
        if [len(piece) for piece in pieces] != [count] * ranks:
            raise ArgumentError(f"all_gather must return {ranks} x {count} bytes")
        host_bytes(everyone, count * ranks)[:] = b"".join(pieces)
    except BaseException as failure:  # It cannot pass through the runtime.
        failures.append(failure)
    return len(failures)


#: It lives for ever, since a call that misses the deadline outlives its bootstrap.
_CALLBACK = ffi.callback("tpo_all_gather_fn", _gather, error=1)
