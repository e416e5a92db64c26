"""PyTorch's tensors as the runtime's memory, and the other way round."""

from collections.abc import Sequence
from typing import Any

import torch

from tpo._capi import host_bytes
from tpo.errors import ArgumentError

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "i32": torch.int32}
TENSOR_ALIGNMENT_BYTES = 16
BLOCK_ALIGNMENT_BYTES = 256


def dtype_name(dtype: torch.dtype) -> str:
    """The compiler's name for a type that a plan can compute in."""
    for name, known in DTYPES.items():
        if known == dtype and dtype.is_floating_point:
            return name
    raise ArgumentError(f"tpo cannot compute in {dtype}; use bfloat16, float16 or float32")


def allocate_block(count: int, device: torch.device) -> torch.Tensor:
    """Bytes for scratch or saved activations."""
    if device.type == "cuda":  # PyTorch aligns these to 512 bytes.
        return torch.empty(count, dtype=torch.uint8, device=device)
    memory = torch.empty(count + BLOCK_ALIGNMENT_BYTES, dtype=torch.uint8, device=device)
    return memory.narrow(0, -memory.data_ptr() % BLOCK_ALIGNMENT_BYTES, count)


def as_matrix(tensor: torch.Tensor) -> torch.Tensor:
    """A layer's experts lie one above the other."""
    if tensor.dim() == 3:
        return tensor.flatten(0, 1)
    return tensor.unsqueeze(1) if tensor.dim() == 1 else tensor


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if the runtime can read it, and otherwise a copy."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % TENSOR_ALIGNMENT_BYTES else tensor


def without_offset(piece: torch.Tensor) -> torch.Tensor:
    """The same memory, at the start of a storage. `piece` is contiguous.

    Neither torch.compile nor `copy.deepcopy` takes a DTensor whose slice has an offset.
    """
    if not (start := piece.storage_offset() * piece.itemsize):
        return piece
    storage = piece.untyped_storage()[start : start + piece.nbytes]
    return piece.new_empty(0).set_(storage, 0, piece.shape, piece.stride())


def stack_rows(parts: Sequence[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    """As `torch.cat`, but with no copy of parts that already lie one after the other."""
    first = whole = parts[0]
    if len(parts) > 1:
        end, rows = first.data_ptr(), 0
        for part in parts:
            is_next = part.data_ptr() == end and part.dtype == first.dtype and part.is_contiguous()
            if not is_next or part.shape[1:] != first.shape[1:]:
                return torch.cat([each.to(dtype) for each in parts])
            end, rows = end + part.nbytes, rows + part.shape[0]
        storage = first.untyped_storage()
        if end > storage.data_ptr() + storage.nbytes():  # Neighbours only by chance.
            return torch.cat([each.to(dtype) for each in parts])
        whole = first.as_strided((rows, *first.shape[1:]), (*first.shape[1:], 1))
    return dense(whole.to(dtype))


def address_of(
    tensor: torch.Tensor, rows: int, columns: int, dtype: torch.dtype, on: torch.device
) -> int:
    """Checks all that the runtime cannot see from an address. The caller names the tensor."""
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentError(f"must be a tensor, not {type(tensor).__name__}")
    if tensor.shape != (rows, columns) and (columns != 1 or tensor.shape != (rows,)):
        raise ArgumentError(f"has shape {list(tensor.shape)}, not {[rows, columns]}")
    if tensor.dtype != dtype:
        raise ArgumentError(f"is {tensor.dtype}, not {dtype}; convert it with .to()")
    if tensor.device != on:
        raise ArgumentError(f"is on {tensor.device}, but the group is on {on}")
    if tensor.layout != torch.strided or not tensor.is_contiguous():
        raise ArgumentError("is not dense and contiguous; pass .contiguous()")
    address = tensor.data_ptr()
    if address % TENSOR_ALIGNMENT_BYTES and rows:
        raise ArgumentError(f"is not {TENSOR_ALIGNMENT_BYTES}-byte aligned; pass .clone()")
    return address


def view_memory(
    address: int,
    rows: int,
    columns: int,
    pitch: int,
    dtype: torch.dtype,
    device: torch.device,
) -> torch.Tensor:
    """A matrix over memory that the runtime owns."""
    if not rows or not address:
        return torch.empty(rows, columns, dtype=dtype, device=device)
    count = ((rows - 1) * pitch + columns) * dtype.itemsize
    if device.type == "cuda":
        memory = torch.as_tensor(_CudaBytes(address, count), device=device)
    else:
        memory = torch.frombuffer(host_bytes(address, count), dtype=torch.uint8)
    return memory.view(dtype).as_strided((rows, columns), (pitch, 1))


class _CudaBytes:
    def __init__(self, address: int, count: int) -> None:
        self.__cuda_array_interface__: dict[str, Any] = {
            "shape": (count,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }
