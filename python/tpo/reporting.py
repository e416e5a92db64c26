"""Says which collectives a plan overlaps, and why it does not overlap the others."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from tpo.errors import ArgumentError
from tpo.executable import Executable
from tpo.group import Group
from tpo.module import CallReport, sharded_modules
from tpo.plan import Plan


@dataclass(frozen=True)
class Choice:
    """How one region runs its collectives, for one range of token counts.

    `hidden_share` is simulated, at `up_to_tokens`.
    """

    modules: tuple[str, ...]
    region: str
    collectives: tuple[str, ...]
    from_tokens: int
    up_to_tokens: int
    strategy: str
    blocks: tuple[int, ...]
    is_overlapped: bool
    hidden_share: float
    reason: str
    #: Its blocks flow through attention, and it takes the regions' place for these counts.
    is_flowing: bool = False


@dataclass(frozen=True)
class Report:
    choices: tuple[Choice, ...]
    #: Each plan's profile and predicted gain, each transport, and what limits them here.
    notes: tuple[str, ...]
    #: Each custom call, with how often a forward pass makes it.
    calls: tuple[tuple[CallReport, int], ...] = ()

    def __str__(self) -> str:
        lines = list(self.notes)
        for (modules, region, collectives), choices in itertools.groupby(
            self.choices, lambda each: (each.modules, each.region, each.collectives)
        ):
            lines += ["", f"{_abridge(modules)}, {region}: {', '.join(collectives)}"]
            for each in choices:
                tokens = f"{each.from_tokens:,}-{each.up_to_tokens:,} tokens"
                verdict = "overlapped" if each.is_overlapped else "not overlapped"
                lines.append(f"  {tokens:>20}  {verdict:<14}  {each.strategy:<9}  {each.reason}")
        lines += ["", "These stay PyTorch's, as custom calls:"] * bool(self.calls)
        for call, count in self.calls:
            rows = "on each sequence" if call.mixes_tokens else "on each block of rows"
            heads = "split by heads" if call.splits_by_heads else "with whole features"
            lines.append(f"  {call.module}, {call.location}: {', '.join(call.operators)}")
            lines.append(
                f"    {count} in a pass, {rows}, {heads}; for each token {call.flops_per_token:,} "
                f"FLOPs and {call.bytes_per_token:,} bytes"
            )
        return "\n".join(lines)


def report(subject: nn.Module | Plan, tokens: int | None = None) -> Report:
    """For a plan, or for each of tpo's modules in a model. It needs no other rank.

    With `tokens`, it holds only the choices for a batch of that many.
    """
    users: dict[Plan, list[str]] = {}
    groups: dict[Group, None] = {}
    calls: Counter[CallReport] = Counter()
    if isinstance(subject, Plan):
        users[subject] = []
    else:
        for name, module in sharded_modules(subject):
            for plan in module.current_plans():
                users.setdefault(plan, []).append(name or type(module).__name__)
            groups[module.group] = None
            calls.update(module.custom_calls())
        for name, each in subject.named_modules():
            if isinstance(executable := getattr(each, "executable", None), Executable):
                users.setdefault(executable.plan, []).append(name or type(each).__name__)
                groups[executable.group] = None
    if not users:
        raise ArgumentError(f"{type(subject).__name__} holds none of tpo's modules")

    choices: list[Choice] = []
    notes = []
    for plan, names in users.items():
        if (summary := plan.summary) is None:
            raise ArgumentError("a plan from a file has no report; use the one from tpo.compile")
        if tokens is not None and not 0 < tokens <= plan.max_tokens:
            raise ArgumentError(f"the plan is for 1 to {plan.max_tokens} tokens, not {tokens}")
        modules = tuple(names) or (summary["model"],)
        notes.append(
            f"{_abridge(modules)}: overlap gains {summary['predicted_gain']:.1%} at "
            f"{plan.max_tokens:,} tokens (simulated, tp={plan.tp} on {summary['cluster']})."
        )
        flow = summary.get("flow", {"serves": [], "functions": []})
        served = [(each["from_tokens"], each["up_to_tokens"]) for each in flow["serves"]]
        if served:
            ranges = ", ".join(f"{first:,}-{last:,}" for first, last in served)
            notes.append(f"{_abridge(modules)}: blocks flow through attention at {ranges} tokens.")
        notes += [
            f"{_abridge(modules)}, tried here at {line}."
            for group in groups
            for line in _trial_lines(plan, group)
        ]
        choices += [
            Choice(
                modules,
                region["label"],
                tuple(region["collectives"]),
                first,
                last,
                choice["strategy"],
                tuple(choice["blocks"]),
                choice["overlaps"],
                choice["hidden_share"],
                choice["reason"],
                is_flowing,
            )
            for regions, is_flowing in ((summary["regions"], False), (flow["functions"], True))
            for region in regions
            if region["collectives"]
            for choice in region["choices"]
            for first, last in _without(
                choice["from_tokens"], choice["up_to_tokens"], [] if is_flowing else served
            )
            if tokens is None or first <= tokens <= last
        ]
    notes += [note for group in groups for note in _describe(group)]
    return Report(tuple(choices), tuple(dict.fromkeys(notes)), tuple(calls.items()))


def _without(first: int, last: int, ranges: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """What is left of the counts from `first` to `last`. `ranges` rise, and include their ends."""
    for begin, end in [*ranges, (last + 1, last + 1)]:
        if first <= min(last, begin - 1):
            yield first, min(last, begin - 1)
        first = max(first, end + 1)


def _trial_lines(plan: Plan, group: Group) -> list[str]:
    for each in group._executables:
        if isinstance(each, Executable) and each.plan is plan and not each.is_closed:
            return each.trial_report.splitlines()
    return []


def _describe(group: Group) -> Iterator[str]:
    if group.size == 1:
        yield "A group of one rank has no collectives."
    elif group.device.type == "cpu":
        yield "These ranks are on the CPU, which runs the schedules but gains nothing from them."
    if (link := group.link) is not None:
        yield f"Transport: {link.report}."
        if link.transport == "nccl":
            yield "NCCL moves rows on SMs, so it hides less, and fused groups run as plain GEMMs."


def _abridge(modules: tuple[str, ...]) -> str:
    return modules[0] + (f" and {len(modules) - 1} more" if len(modules) > 1 else "")
