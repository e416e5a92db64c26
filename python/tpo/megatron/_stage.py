"""What the layers of one block share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tpo.compiler import Graph, Option
from tpo.executable import Executable
from tpo.group import GroupLike
from tpo.megatron._batches import Reader
from tpo.megatron._graph import graph_between, graph_of, pattern_of
from tpo.megatron._groups import Shared, group_for
from tpo.megatron._rotary import AngleCheck, rotary_of
from tpo.megatron._settings import Settings, check_config, dtype_of


@dataclass
class Spec:
    """The arguments of `block_spec`. Several models may be built from one."""

    #: What `rotary_of` takes after the config.
    positions: tuple[Any, ...]
    #: None if plans attend.
    core_attention: type | None
    names: str
    layers_per_call: int
    group: GroupLike
    options: Mapping[str, Option]
    _latest: "Stage | None" = None

    def stage_for(self, config: Any, process_groups: Any) -> "Stage":
        """`config` is the model's, which need not be the one that `block_spec` saw."""
        stage = self._latest
        if stage is None or not stage.serves(config, process_groups):
            stage = self._latest = Stage(self, config, process_groups)
        return stage


@dataclass(frozen=True)
class Gap:
    """What lies between two of Megatron's attentions, or between one and an end of the run."""

    ends_layer: bool
    begins_layer: bool


#: What one plan computes: a gap, or whole layers by their numbers.
Stretch = Gap | tuple[int, ...]


class Stage:
    def __init__(self, spec: Spec, config: Any, process_groups: Any) -> None:
        self.keeps_attention = spec.core_attention is not None
        check_config(config, self.keeps_attention)
        self.settings, self.layers_per_call = Settings(config), spec.layers_per_call
        self._process_groups = process_groups
        self._rotary = None if self.keeps_attention else rotary_of(config, *spec.positions)
        self._options = {"deterministic": config.deterministic_mode, **spec.options}
        self.group = group_for(process_groups.tp, spec.group)
        if replicas := getattr(process_groups, "dp_cp", None):
            self.group.add_replicas(replicas)
        self.shared = Shared.of(self.group)
        self.angles, self.batches = AngleCheck(self._rotary), Reader(self.group.size)

    def serves(self, config: Any, process_groups: Any) -> bool:
        is_same = config is self.settings.config and process_groups is self._process_groups
        return is_same and self.settings.is_current()

    def executable(self, stretch: Stretch, frozen: Sequence[str]) -> Executable:
        options = {**self._options, "freeze": pattern_of(frozen) if frozen else None}
        dtype = dtype_of(self.settings.config)
        return self.shared.executable(self._graph_of(stretch), self.group, dtype, options)

    def _graph_of(self, stretch: Stretch) -> Graph:
        if isinstance(stretch, Gap):
            return graph_between(self.settings.config, stretch.ends_layer, stretch.begins_layer)
        return graph_of(self.settings.config, self._rotary, stretch)
