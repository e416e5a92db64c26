"""The unsharded model's state: gathered from the slices, or loaded into them."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from tpo._sharding.agreement import all_or_none
from tpo._sharding.layout import Layout
from tpo._sharding.mesh import groups_of
from tpo._sharding.slices import fill, local_of, require_loadable, slice_of
from tpo._sharding.whole import whole_of
from tpo.errors import ArgumentError

State = Mapping[str, torch.Tensor]

#: Constants that older checkpoints hold, and that today's models compute.
_CONSTANTS = re.compile(r"\.attn\.(masked_)?bias$|\.rotary_emb\.inv_freq$")


def full_state_dict(
    model: nn.Module, *, rank: int | None = None, gradients: bool = False
) -> dict[str, torch.Tensor]:
    """The state of `model` as if it were not sharded, on the CPU. All ranks call this together.

    With `rank`, only that rank of the group gets it, and the others get an empty dictionary. With
    `gradients`, it holds the gradient of each parameter that has one.
    """
    groups = groups_of(model.parameters())
    if rank is not None and not all(0 <= rank < group.size for group in groups):
        raise ArgumentError(f"the group has no rank {rank}; count within the tensor-parallel group")
    for group in groups:
        group.synchronize()
    local: dict[str, Any] = model.state_dict(keep_vars=True)
    if gradients:
        local = {
            name: each.grad for name, each in model.named_parameters() if each.grad is not None
        }
    return gather_all(local, all(rank in (None, group.rank) for group in groups))


def gather_all(state: Mapping[str, Any], is_wanted: bool) -> dict[str, Any]:
    """Whole and on the CPU. Tied parameters stay one tensor, and other values stay as they are."""
    gathered: dict[int, Any] = {}
    for each in state.values():
        if isinstance(each, torch.Tensor) and id(each) not in gathered:
            whole = _join_slices(each) if isinstance(each, DTensor) else each.detach()
            if is_wanted:
                whole = whole.to("cpu", copy=True, memory_format=torch.contiguous_format)
            gathered[id(each)] = whole if is_wanted else None
    return {name: gathered.get(id(each), each) for name, each in state.items() if is_wanted}


def _join_slices(tensor: DTensor) -> torch.Tensor:
    """Through the group where it can, which also serves a backend that takes no GPU tensors."""
    groups, (placement, *others) = groups_of([tensor]), tensor.placements
    if others or not groups or not placement.is_shard():
        whole: torch.Tensor = whole_of(tensor.detach())
        return whole
    group, dimension = groups[0], placement.dim  # type: ignore[attr-defined]
    layout = Layout(tuple(tensor.shape), dimension, ())
    shapes = [layout.local_shape(rank, group.size) for rank in range(group.size)]
    return torch.cat(group.gather(local_of(tensor), shapes), dimension)


def load_full_state_dict(model: nn.Module, state: State) -> None:
    """Loads what `full_state_dict` gives, from any group size, or the unsharded model's state."""
    own = model.state_dict(keep_vars=True)
    with all_or_none(groups_of(model.parameters())):
        names = _match(own, state, "the state")
        for name in state:
            if isinstance(own[name], torch.Tensor):
                require_loadable(name, state[name], own[name])
        _require_tied_alike(own, state)
    others = {}
    for name in names:
        if isinstance(own[name], DTensor):  # One at a time, since each passes through the device.
            fill(own[name], state[name])
        else:
            others[name] = state[name]
    model.load_state_dict(others, strict=False)


def load_checkpoint(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Loads the safetensors of `save_pretrained`. Each rank reads only its own slices."""
    own = model.state_dict(keep_vars=True)
    with contextlib.ExitStack() as files:
        with all_or_none(groups_of(model.parameters())):
            stored = _open(Path(folder), files)
            # A checkpoint of a bare model, such as GPT-2's, leaves out the first part of the names.
            base = getattr(model, "base_model_prefix", "")
            stored = {
                f"{base}.{name}" if f"{base}.{name}" in own and name not in own else name: each
                for name, each in stored.items()
                if name in own or not _CONSTANTS.search(name)
            }
            names = _match(own, stored, str(folder))
            for name, each in stored.items():
                _require_fit(name, own[name], each)
            _require_tied_alike(own, stored)
        for name in names:
            fill(own[name], stored[name])


def _open(folder: Path, files: contextlib.ExitStack) -> dict[str, Any]:
    from safetensors import SafetensorError, safe_open

    index = folder / "model.safetensors.index.json"
    single = folder / "model.safetensors"
    if not single.is_file() and not index.is_file():
        raise ArgumentError(
            f"{folder} holds no model.safetensors; give a folder that save_pretrained wrote, or "
            "the one that huggingface_hub.snapshot_download returns"
        )
    path = index
    try:
        file_of = {} if single.is_file() else dict(json.loads(index.read_bytes())["weight_map"])
        stored: dict[str, Any] = {}
        for name in [single.name] if single.is_file() else sorted(set(file_of.values())):
            path = folder / name
            file = files.enter_context(safe_open(path, framework="pt"))
            for key in file.keys():  # noqa: SIM118
                if file_of.get(key, name) == name:  # Another file may still hold an older copy.
                    stored[key] = file.get_slice(key)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise ArgumentError(f"cannot read {path}: {error}") from None
    return stored


def _match(own: Mapping[str, Any], given: Mapping[str, Any], origin: str) -> list[str]:
    """A name for each of the model's tensors. A tied one may be given by any of its names."""
    found = {id(each): name for name, each in reversed(list(own.items())) if name in given}
    unknown = sorted(given.keys() - own.keys())
    if missing := sorted(name for name, each in own.items() if id(each) not in found):
        instead = f"; it has others, such as {unknown[0]!r}" if unknown else ""
        if any(".lora_" in name for name in missing):
            instead += ". Load a base model's checkpoint before you add adapters"
        raise ArgumentError(
            f"{origin} lacks {len(missing)} of the model's tensors: {missing[:3]}{instead}"
        )
    if unknown:
        raise ArgumentError(f"the model lacks {len(unknown)} tensors of {origin}: {unknown[:3]}")
    return list(found.values())


def _require_fit(name: str, own: torch.Tensor, stored: Any) -> None:
    if stored.get_shape() != list(own.shape):
        raise ArgumentError(
            f"{name} has shape {stored.get_shape()} in the checkpoint, but {list(own.shape)} in "
            "the model"
        )
    if own.is_floating_point() and stored.get_dtype() not in ("F64", "F32", "F16", "BF16"):
        raise ArgumentError(f"{name} is {stored.get_dtype()}; tpo loads no quantized checkpoint")


def _require_tied_alike(own: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    first: dict[int, str] = {}
    for name, each in own.items():
        if name in given and (other := first.setdefault(id(each), name)) != name:
            ours, theirs = (slice_of(given[key], each) for key in (name, other))
            if not torch.allclose(ours.float(), theirs.float(), 0, 0, equal_nan=True):
                raise ArgumentError(
                    f"the model ties {name} to {other}, but their stored values differ; make the "
                    "model with tie_word_embeddings=False"
                )
