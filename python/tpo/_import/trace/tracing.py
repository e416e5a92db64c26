"""Exports a forward pass for one sequence of any length, around what cannot be exported."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tpo._import.nodes import TOKENS, Input, Node, Place, Run, Shape
from tpo._import.survey import Survey
from tpo._import.trace import markers
from tpo._import.trace.blocks import Blocks
from tpo._import.trace.conversion import Conversion, WriteThroughViewError
from tpo._import.trace.hugging_face import Interfaces
from tpo._import.trace.leaves import Callee, Leaves
from tpo._import.trace.mixtures import mark_mixtures
from tpo._import.trace.recorder import Recorder, RefusalError, Site, UntraceableError
from tpo._import.trace.twin import Twin, random_states, state_of
from tpo.errors import ArgumentError, CompileError

_EXAMPLE_TOKENS = 23
#: A trace patches PyTorch and transformers, and ranks may be threads.
_lock = threading.Lock()


@dataclass(frozen=True)
class Subject:
    """What to trace."""

    model: nn.Module
    survey: Survey
    #: The user's name for the module at a path.
    name: Callable[[str], str]
    #: The first has a dimension of `TOKENS`.
    inputs: Mapping[Input, tuple[Shape, torch.dtype]]
    #: Calls the model's twin with those tensors, and returns the tensors that matter.
    call: Callable[[Any, list[torch.Tensor], Interfaces], Sequence[torch.Tensor]]
    makes_masks: bool = False
    #: What its code is told by `torch.is_grad_enabled`.
    has_gradients: bool = True


@dataclass(frozen=True)
class Trace:
    outputs: list[Node]
    #: Where a dropout was left out.
    dropout: str | None
    #: The most tokens of a sequence for which it holds. 0 is no limit.
    longest: int
    #: Whether a block read its own number, so that no other block can be taken to run alike.
    is_numbered: bool
    reads_grad_mode: bool
    has_gradients: bool


def trace(subject: Subject) -> Trace:
    """Each failure makes the innermost function around it a leaf, for the next attempt."""
    callees: list[Callee] = []
    bounds: set[Place] = set()
    while True:
        attempt = _Attempt(subject, callees, bounds)
        try:
            with _lock, _quiet(), markers.fresh_table():
                return attempt.run()
        except ArgumentError:
            raise
        except RefusalError as error:
            raise ArgumentError(f"{attempt.site_of(error).place}: {error}") from None
        except Exception as error:
            site = attempt.site_of(error)
            if callee := attempt.enclosing(site):
                callees.append(callee)
            elif getattr(error, "is_bound", False) and site.place not in bounds:
                bounds.add(site.place)
            else:
                reason = str(error).strip().partition("\n")[0].rstrip(".") or repr(error)
                raise CompileError(
                    f"{site.place} cannot be exported: {reason}. Move that code into a function or "
                    "a module of its own, which tpo then runs as it is"
                ) from error


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """A failed attempt is no news to the user, and export prints its graph."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


class _Attempt:
    def __init__(self, subject: Subject, callees: list[Callee], bounds: set[Place]) -> None:
        self._subject, self._callees, self._has_bounds = subject, callees, bool(bounds)
        self._twin = Twin(subject.model, subject.survey.scope)
        self._recorder = Recorder(self._twin.paths, subject.name, bounds)
        #: What the model's code raised. Export would print the graph so far, and reword it.
        self._error: Exception | None = None
        #: By the code of each hook that has run, its module.
        self._hooked: dict[object, str] = {}

    def run(self) -> Trace:
        subject, twin = self._subject, self._twin
        examples = [
            torch.empty(Run(_EXAMPLE_TOKENS).sizes(shape), dtype=dtype)
            for shape, dtype in subject.inputs.values()
        ]
        shapes = [
            {index: torch.export.Dim.AUTO for index, size in enumerate(shape) if size == TOKENS}
            for shape, _ in subject.inputs.values()
        ]
        for path, module in twin.modules.items():
            self._watch_hooks(subject.name(path), module)
        mark_mixtures(twin)
        self._blocks = Blocks(twin, subject.survey)
        self._interfaces = Interfaces(twin, self._recorder, subject.makes_masks)
        root = type("Root", (nn.Module,), {"forward": lambda _, inputs: self._forward(inputs)})()
        with (
            Leaves(twin, self._recorder).installed(self._callees),
            self._interfaces.installed(),
            self._recorder.watching_sizes(),
            self._recorder.telling_grad_mode(subject.has_gradients),
        ):
            self._states = {path: state_of(each) for path, each in twin.modules.items()}
            program = torch.export.export(root, (examples,), dynamic_shapes=(shapes,), strict=False)
        if self._error:
            raise self._error
        try:
            converted = Conversion(program, self._recorder, list(subject.inputs))
        except WriteThroughViewError:
            program = program.run_decompositions({})
            converted = Conversion(program, self._recorder, list(subject.inputs))
        if self._has_bounds and converted.range.lower > 2:
            raise UntraceableError(f"it differs for fewer than {converted.range.lower} tokens")
        longest = converted.range.upper
        longest = int(longest) if longest.is_Integer and longest < 1 << 31 else 0
        return Trace(
            converted.outputs,
            self._recorder.dropout,
            longest,
            twin.hidden_reads > 0,
            self._recorder.reads_grad_mode,
            subject.has_gradients,
        )

    def site_of(self, error: Exception) -> Site:
        frames = list(traceback.walk_tb(error.__traceback__))
        return getattr(error, "site", None) or self._recorder.site_of(reversed(frames))

    def enclosing(self, site: Site) -> Callee | None:
        """The innermost function there that could be a leaf, and is not one yet."""
        for frame in site.frames:
            if (hooked := self._hooked.get(frame.code)) is not None:
                raise ArgumentError(
                    f"{hooked} has a hook that cannot be exported, at {site.place.file}:"
                    f"{site.place.line}; remove it, or move that code into a function of tensors"
                )
            if (callee := Callee.of(frame, self._twin)) is None:
                continue
            if callee.kind is not None and callee.name == "forward":
                blocks = [f"{each}." for each in self._subject.survey.kinds]
                if not frame.owner or any(e.startswith(f"{frame.owner}.") for e in blocks):
                    return None
            if callee not in self._callees:
                return callee
        return None

    def _forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        sizes = [size for each in inputs for size in each.shape if isinstance(size, torch.SymInt)]
        for size in sizes[1:]:
            torch._check(size == sizes[0])
        self._recorder.tokens = sizes[0]
        draws = random_states()
        try:
            with self._recorder:
                self._blocks.give_parameters()
                outputs = list(self._subject.call(self._twin.root, inputs, self._interfaces))
            if random_states() != draws:
                raise ArgumentError(
                    f"the code of {self._subject.name('')} draws random numbers in Python or "
                    "NumPy; call eval(), or remove that"
                )
            self._require_same_state()
        except Exception as error:
            self._error = error
            return []
        return outputs

    def _require_same_state(self) -> None:
        for path, module in self._twin.modules.items():
            before, after = self._states[path], state_of(module)
            if changed := [name for name in after if before.get(name) != after[name]]:
                raise ArgumentError(
                    f"{self._subject.name(path)} changes its {changed[0]} in each call, which a "
                    "plan would not repeat; keep that state outside the blocks"
                )

    def _watch_hooks(self, path: str, module: nn.Module) -> None:
        if module._backward_hooks or module._backward_pre_hooks:
            raise ArgumentError(
                f"{path} has a backward hook, which a plan would not run; hook its parameters"
            )
        for hooks in (module._forward_pre_hooks, module._forward_hooks):
            for key, hook in hooks.items():
                hooks[key] = functools.partial(self._run_hook, path, hook)

    def _run_hook(self, path: str, hook: Any, module: nn.Module, *args: Any) -> Any:
        self._hooked[getattr(hook, "__code__", None)] = path
        writes, before = self._recorder.writes, dict(vars(module))
        result = hook(module, *args)
        is_idle = all(before.get(name) is each for name, each in vars(module).items())
        if result is None and is_idle and writes == self._recorder.writes:
            raise ArgumentError(
                f"{path} has a hook that changes nothing, so it would run only once, while tpo "
                "traces; remove it. Hooks on the whole model and on its parameters run in each call"
            )
        return result
