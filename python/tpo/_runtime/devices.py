"""The device of a group: choosing it, and waiting for it before memory is freed."""

from __future__ import annotations

import atexit
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from tpo._capi import library
from tpo.errors import ArgumentError, UnsupportedError

DEVICES = ("cpu", "cuda")


def on_release(
    owner: object, device: torch.device, destroy: Callable[[Any], object], handle: object
) -> Callable[[], object]:
    """Calls `destroy` once the GPU is idle, when the result is called or `owner` is collected."""
    process = os.getpid()

    def release() -> None:
        if os.getpid() == process:  # A forked data loader must not end its parent's group.
            wait_for(device)
            destroy(handle)

    finalizer = weakref.finalize(owner, release)
    # At exit, CUDA graphs may still hold the handle. Peers only need this rank's work finished.
    finalizer.atexit = False
    _finish_at_exit(device)
    return finalizer


@functools.cache
def _finish_at_exit(device: torch.device) -> None:
    process = os.getpid()
    atexit.register(lambda: wait_for(device) if os.getpid() == process else None)


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def resolve_device(name: torch.device | str | None, ranks: object) -> torch.device:
    if name is None and isinstance(ranks, DeviceMesh):
        name = ranks.device_type
    elif name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type not in DEVICES:
        raise ArgumentError(f"tpo cannot run on {device}; use 'cuda' or 'cpu'")
    if device.type == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ArgumentError(f"PyTorch sees no GPU, so tpo cannot run on {device}; use 'cpu'")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def probe_device(device: torch.device) -> None:
    if device.type == "cuda":
        try:
            with torch.cuda.device(device):
                library.tpo_device_probe(DEVICES.index("cuda"))
        except UnsupportedError as error:
            build = f"PyTorch {torch.__version__} is built for CUDA {torch.version.cuda}"
            raise UnsupportedError(f"{error} ({build}, and tpo uses its libraries)") from None
