"""Hands tpo the C attention of attention.c, so that a launch never comes back to Python."""

import ctypes
from pathlib import Path

import torch

import tpo

from .cache import FEATURES, PagedCache


class NativeAttention(ctypes.Structure):
    """A paged_cache_t. It must outlive the executable's launches."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("keys", "values", "tables")),
        *((name, ctypes.c_int64) for name in ("table_width", "pages", "page_tokens")),
    )

    def __init__(self, library: Path, executable: tpo.Executable, cache: PagedCache) -> None:
        if cache.keys.is_cuda or cache.keys.dtype != torch.float32:
            raise ValueError("the C attention is for f32 on the CPU; use the Python one")
        addresses = (tensor.data_ptr() for tensor in (cache.keys, cache.values, cache.tables))
        super().__init__(*addresses, cache.tables.shape[1], *cache.keys.shape[1:3])
        function = getattr(ctypes.CDLL(str(library.absolute())), "paged_attention", None)
        if function is None:
            raise ValueError(f"{library} has no function paged_attention; compile attention.c")
        executable.set_native_attention(function, ctypes.addressof(self), features=FEATURES)
