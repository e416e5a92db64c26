"""A language model's plan calls, which are made again when its code changes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from tpo._import.program import Program, Step
from tpo._import.survey import Survey
from tpo.errors import ArgumentError
from tpo.group import Group
from tpo.models._calls import Call, Settings
from tpo.models._language import Variant, import_language_model, survey_language_model, takes

#: A trainer goes round a few: training or not, with adapters or without, recomputing or not.
_VERSIONS_KEPT = 8
#: The tap before the first block. Any other is the number of the block that it follows.
EMBEDDINGS = -1


@dataclass(frozen=True)
class Pipeline:
    """The calls of one forward pass."""

    program: Program
    body: tuple[Call, ...]
    #: It gives the logits.
    head: Call
    #: For each tap, how many calls come before it.
    taps: dict[int, int]

    @property
    def calls(self) -> tuple[Call, ...]:
        return *self.body, self.head

    @property
    def gives_hidden_state(self) -> bool:
        """Whether the body ends with the model's last hidden state."""
        return _has_own_head(self.program)

    @property
    def blocks(self) -> int:
        return sum(each.block is not None for each in self.program.steps)


class _Version:
    """The calls for one state of the model's modules and config."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.pipelines: dict[tuple[Variant, frozenset[int], bool], Pipeline] = {}

    def is_current(self) -> bool:
        return self.survey.is_current() and all(
            call.is_still_tied() for each in self.pipelines.values() for call in each.calls
        )


class State:
    """What follows from the model's modules and config, which the user may change at any time."""

    def __init__(self, stock: type, group: Group, settings: Settings, layers_per_call: int) -> None:
        """`stock` is the class whose forward pass the plans replace."""
        self._stock, self._group, self._settings = stock, group, settings
        self.layers_per_call = layers_per_call
        #: The latest first.
        self._versions: list[_Version] = []
        #: Of the latest forward pass.
        self.latest, self.has_loss = Variant(), True

    def takes(self, name: str) -> bool:
        return takes(self._stock, name)

    def pipeline_for(
        self, model: Any, variant: Variant, taps: frozenset[int] = frozenset()
    ) -> Pipeline:
        version = next((each for each in self._versions if each.is_current()), None)
        version = version or _Version(survey_language_model(model, self._stock))
        others = [each for each in self._versions if each is not version]
        self._versions, self.latest = [version, *others][:_VERSIONS_KEPT], variant
        if (key := (variant, taps, torch.is_grad_enabled())) not in version.pipelines:
            program = import_language_model(model, version.survey, variant, self._group.size)
            other = version.pipelines.get((variant, taps, not key[2]))
            is_same = other and other.program is program
            version.pipelines[key] = other if other and is_same else self._cut(model, program, taps)
        return version.pipelines[key]

    def _cut(self, model: Any, program: Program, taps: frozenset[int]) -> Pipeline:
        takes_rows = program.pieces[program.steps[0].piece].input_width > 0
        count = len(program.steps) - program.head_steps * _has_own_head(program)
        cuts = taps | self._choose_end_cuts(program, program.steps[:count])
        groups, places = _group_steps(program.steps[:count], self.layers_per_call, cuts)
        groups += [list(program.steps[count:])] * _has_own_head(program)
        if not all(_has_weights(program, each) for each in groups):
            raise ArgumentError(
                f"{type(model).__name__} cannot give all of those hidden states; pass "
                "output_hidden_states a list of layers"
            )
        *body, head = (
            Call(model, program, steps, self._group, self._settings, (takes_rows and not i, False))
            for i, steps in enumerate(groups)
        )
        return Pipeline(program, tuple(body), head, {tap: places[tap] for tap in taps})

    def _choose_end_cuts(self, program: Program, steps: tuple[Step, ...]) -> set[int]:
        """A lone rank has no overlap to lose. So if its layers take several calls, the embedding
        and the last norm get their own, and the layers' calls share one plan and its workspace."""
        blocks = [index for index, each in enumerate(steps) if each.block is not None]
        if self._group.size > 1 or len(blocks) <= self.layers_per_call:
            return set()
        ends = {EMBEDDINGS: steps[: blocks[0]], len(blocks) - 1: steps[blocks[-1] + 1 :]}
        if not _has_own_head(program):
            del ends[len(blocks) - 1]
        return {tap for tap, each in ends.items() if _has_weights(program, each)}

    def forget(self) -> None:
        self._versions = []

    def __deepcopy__(self, _: dict[int, Any]) -> State:
        return State(self._stock, self._group, self._settings, self.layers_per_call)


def _has_weights(program: Program, steps: Any) -> bool:
    return any(program.pieces[each.piece].weights for each in steps)


def _has_own_head(program: Program) -> bool:
    count = len(program.steps) - program.head_steps
    return all(_has_weights(program, e) for e in (program.steps[:count], program.steps[count:]))


def _group_steps(
    steps: tuple[Step, ...], layers_per_call: int, taps: frozenset[int]
) -> tuple[list[list[Step]], dict[int, int]]:
    """What is no block goes with the block before it, or else with the first, unless a tap lies
    between them. Also gives `Pipeline.taps`."""
    groups: list[list[Step]] = [[]]
    places, count = {}, 0

    def cut() -> int:
        if groups[-1]:
            groups.append([])
        return len(groups) - 1

    for step in steps:
        if step.block is not None and not count and EMBEDDINGS in taps:
            places[EMBEDDINGS] = cut()
        if step.block is not None and count and count % layers_per_call == 0:
            cut()
        groups[-1].append(step)
        if step.block is not None:
            if count in taps:
                places[count] = cut()
            count += 1
    return [each for each in groups if each], places
