"""Makes `DistributedDataParallel` average tpo's DTensors, and refuse ranks that hold other slices.

On its own it cannot. Its reducer takes no DTensor, and with `device_mesh=` it replaces each by a
plain slice, which unties and unfreezes parameters and hides them from clipping and saving. It
offers no hook before it overwrites the weights, so its constructor is wrapped. A module that holds
nothing of tpo's passes through unchanged.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ddp as ddp_of_dtensors
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_leaves

from tpo._sharding.autograd import leaves_under
from tpo._sharding.inner import TablelessStandIn, inner_forward
from tpo._sharding.mesh import groups_of
from tpo._sharding.slices import is_fully_sharded, like, local_of
from tpo.errors import ArgumentError
from tpo.group import Group

SPANNING_ADVICE = (
    "give it only ranks that hold the same slices, as in DistributedDataParallel(model, "
    'device_mesh=mesh["dp"]); in place of transformers.Trainer, use tpo.Trainer'
)


@functools.cache
def install() -> None:
    construct = DistributedDataParallel.__init__

    @functools.wraps(construct)
    def wrapped(ddp: Any, module: nn.Module, *arguments: Any, **keywords: Any) -> None:
        if not (groups := groups_of(module.parameters())):
            return construct(ddp, module, *arguments, **keywords)
        if any(map(is_fully_sharded, module.parameters())):
            raise ArgumentError(
                "FSDP has sharded some of the parameters; call fully_shard on the whole model too, "
                "in place of DistributedDataParallel"
            )
        call = inspect.signature(construct).bind(ddp, module, *arguments, **keywords)
        replicas = _take_replicas(call.arguments, groups)
        _ignore_tables(module)
        stand_ins = _StandIns(module)
        try:
            construct(*call.args, **call.kwargs)
        finally:
            stand_ins.leave()
        stand_ins.connect(ddp)
        ddp.join_hook = _refuse_join
        for group in groups:
            group.add_replicas(replicas)
        return None

    DistributedDataParallel.__init__ = wrapped  # type: ignore[method-assign,assignment]
    localize = functools.partial(_refuse_replicate, ddp_of_dtensors._localize_dtensor)
    ddp_of_dtensors._localize_dtensor = localize


def _refuse_replicate(stock: Any, module: nn.Module, *arguments: Any, **keywords: Any) -> None:
    """PyTorch's composable form takes the parameters apart before it makes the wrapper."""
    if groups_of(module.parameters()):
        raise ArgumentError(
            "replicate would take tpo's parameters apart; use DistributedDataParallel(model, "
            'device_mesh=mesh["dp"])'
        )
    stock(module, *arguments, **keywords)


def _refuse_join(**_: object) -> None:
    raise ArgumentError("replicas check each step together, so give all equally many batches")


def _take_replicas(arguments: dict[str, Any], groups: list[Group]) -> dist.ProcessGroup:
    """Leaves them in `arguments` as a process group."""
    for name in ("mixed_precision", "delay_all_reduce_named_params"):
        if arguments.get(name) is not None:
            raise ArgumentError(f"DistributedDataParallel cannot apply {name} to tpo's parameters")
    if (mesh := arguments.pop("device_mesh", None)) is not None:
        if mesh.ndim != 1 or arguments.get("process_group") is not None:
            raise ArgumentError('give DistributedDataParallel one dimension only, as mesh["dp"]')
        arguments["process_group"] = mesh.get_group()
    replicas: dist.ProcessGroup = arguments.get("process_group") or dist.group.WORLD  # type: ignore[assignment]
    places: list[Any] = [None] * replicas.size()
    dist.all_gather_object(places, [(group.rank, group.size) for group in groups], replicas)
    if strays := [rank for rank, each in enumerate(places) if each != places[0]]:
        first, other = (dist.get_global_rank(replicas, rank) for rank in (0, strays[0]))
        raise ArgumentError(
            f"DistributedDataParallel would overwrite the slices of rank {other} with those of "
            f"rank {first}; {SPANNING_ADVICE}"
        )
    return replicas


def _ignore_tables(module: Any) -> None:
    """No plan reads a sharded model's buffers, which may lie on the CPU or the meta device."""
    tables = [
        name
        for prefix, each in module.named_modules()
        if getattr(each, "forward", None) is inner_forward
        or isinstance(getattr(each, "forward", None), TablelessStandIn)
        for name, _ in each.named_buffers(prefix)
    ]
    ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", ())
    module._ddp_params_and_buffers_to_ignore = {*ignored, *tables}


class _StandIns:
    """The reducer is built on plain views of the DTensors, and is handed each gradient in turn."""

    def __init__(self, module: nn.Module) -> None:
        self._slots: list[tuple[Any, str, Any]] = [
            (owner._parameters, name, each)
            for owner in module.modules()
            for name, each in owner._parameters.items()
            if isinstance(each, DTensor)
        ]
        self._views: dict[torch.Tensor, nn.Parameter] = {
            each: nn.Parameter(local_of(each).detach(), each.requires_grad)
            for _, _, each in self._slots
        }
        for slots, name, each in self._slots:
            slots[name] = self._views[each]
        self._module = module
        self._order: list[torch.Tensor] = []

    def leave(self) -> None:
        self._order = [each for each in self._module.parameters() if each.requires_grad]
        for slots, name, each in self._slots:
            slots[name] = each

    def connect(self, ddp: DistributedDataParallel) -> None:
        reduced = set(ddp._module_parameters)
        indices = {each: i for i, each in enumerate(p for p in self._order if p in reduced)}
        pairs = {each: view for each, view in self._views.items() if view in indices}
        for parameter, view in pairs.items():
            hook = functools.partial(_hand_over, weakref.ref(ddp), view, indices[view])
            weakref.finalize(ddp, parameter.register_post_accumulate_grad_hook(hook).remove)
        ddp.register_forward_pre_hook(functools.partial(_drop_gradients, pairs))
        if ddp.find_unused_parameters and not ddp.static_graph:
            ddp.register_forward_hook(functools.partial(_count_as_used, pairs))


def _hand_over(owner: weakref.ref[Any], view: nn.Parameter, index: int, parameter: Any) -> None:
    """The reducer writes the average into the gradient that it is given."""
    view.grad = local = local_of(parameter.grad)
    ddp: Any = owner()
    ddp.reducer._autograd_hook(index)
    if view.grad is not local:  # With gradient_as_bucket_view, it has moved into a bucket.
        parameter.grad = like(parameter, view.grad)


def _drop_gradients(pairs: dict[torch.Tensor, nn.Parameter], *_: object) -> None:
    """Lest they outlive `zero_grad`."""
    for view in pairs.values():
        view.grad = None


def _count_as_used(
    pairs: dict[torch.Tensor, nn.Parameter], ddp: Any, _inputs: object, output: object
) -> None:
    """The reducer searches the graph for unused parameters, and no view is in it."""
    if not torch.is_grad_enabled() or not ddp.require_backward_grad_sync:
        return
    results = [each for each in tree_leaves(output) if isinstance(each, torch.Tensor)]
    if pairs.keys() - set(leaves_under(results)):
        raise ArgumentError(
            "under DistributedDataParallel, each call must use every trainable parameter of tpo's; "
            "freeze the others before wrapping"
        )
    ddp.reducer.prepare_for_backward([*results, *(view.view_as(view) for view in pairs.values())])
