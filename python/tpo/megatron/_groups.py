"""What all models on one group share.

A group is made by its ranks together, so whether a model gets a new one must not depend on what one
rank's garbage collector has found. A rank makes and frees an executable by itself, so that lasts
only while a layer, or a pending backward pass, uses it.
"""

import itertools
import weakref
from collections.abc import Mapping

import torch
import torch.distributed as dist

from tpo._operators.compiling import compile_for
from tpo._runtime.collectives import is_destroyed
from tpo.compiler import Graph, Option
from tpo.executable import Executable
from tpo.group import Group, GroupLike
from tpo.megatron._settings import SettingError

# Megatron's data- and pipeline-parallel transfers must be able to start beside a waiting kernel.
_SMS_FOR_OTHER_GROUPS = 8

#: By their members. Older releases of Megatron make process groups anew, and destroy none.
_defaults: dict[tuple[int, ...], Group] = {}
_shared: weakref.WeakKeyDictionary[Group, "Shared"] = weakref.WeakKeyDictionary()


def group_for(ranks: dist.ProcessGroup, chosen: GroupLike) -> Group:
    """For the tensor-parallel `ranks`."""
    group = _default_for(ranks) if chosen is None else Group.of(chosen)
    if (group.rank, group.size) != (ranks.rank(), ranks.size()):
        raise SettingError(
            f"the group is rank {group.rank} of {group.size}, but the tensor-parallel rank is "
            f"{ranks.rank()} of {ranks.size()}; make it of that process group"
        )
    return group


def _default_for(ranks: dist.ProcessGroup) -> Group:
    for members, known in list(_defaults.items()):
        if known.is_closed or known.process_group is None or is_destroyed(known.process_group):
            _defaults.pop(members).close()
    members = tuple(dist.get_process_group_ranks(ranks))
    if members not in _defaults:
        has_others = ranks.size() < dist.get_world_size()
        _defaults[members] = Group(ranks, reserved_sms=_SMS_FOR_OTHER_GROUPS if has_others else 0)
    elif _defaults[members].process_group is not ranks:
        _defaults[members].reset(ranks)
    return _defaults[members]


class Shared:
    def __init__(self) -> None:
        #: Tells apart the layers of all models. Ranks build them in the same order.
        self.layer_serials = itertools.count()
        self._executables: weakref.WeakValueDictionary[object, Executable] = (
            weakref.WeakValueDictionary()
        )

    @classmethod
    def of(cls, group: Group) -> "Shared":
        return _shared.setdefault(group, cls())

    def executable(
        self, graph: Graph, group: Group, dtype: torch.dtype, options: Mapping[str, Option]
    ) -> Executable:
        key = graph, dtype, frozenset(options.items())
        executable = self._executables.get(key)
        if executable is None or executable.is_closed:
            executable = Executable(compile_for(graph, group, dtype, True, options), group)
            self._executables[key] = executable
        return executable
