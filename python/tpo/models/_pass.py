"""One forward pass of a sharded language model, from packed tokens to what its caller wants."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import torch
from torch import nn

from tpo._import.lower.carried import Samples
from tpo._sharding.inner import Work, run_inside
from tpo.batch import even_shards
from tpo.errors import UnsupportedError
from tpo.group import Group
from tpo.models._calls import Call, Given
from tpo.models._decoding import Step
from tpo.models._gathering import Split
from tpo.models._head import Selection, run_head
from tpo.models._packing import IGNORED_LABEL
from tpo.models._scores import Scoring
from tpo.models._state import Pipeline

Results = tuple[torch.Tensor, ...]


class Pass:
    def __init__(
        self,
        pipeline: Pipeline,
        group: Group,
        inputs: dict[str, torch.Tensor],
        lengths: list[int],
        choose_dtype: Callable[[Sequence[torch.Tensor]], torch.dtype],
        tag: torch.Tensor,
        step: Step | None,
    ) -> None:
        """The first call takes the first of `inputs`. With a `step`, attention uses its cache."""
        self._pipeline, self._group, self._lengths = pipeline, group, lengths
        self._inputs = {name: e.to(group.device, non_blocking=True) for name, e in inputs.items()}
        self._choose_dtype, self._tag, self._step = choose_dtype, tag, step
        self._shards = even_shards(sum(lengths), group.size)
        self._dtype: torch.dtype | None = None
        #: The first call's input, and the result of each call of the body that a caller may want.
        self._states: dict[int, torch.Tensor] = {}
        self._keeps = {*pipeline.taps.values(), len(pipeline.body)}

    def run_body(self) -> None:
        self._run(self._pipeline.body, next(iter(self._inputs.values())), lambda x: x)

    def hidden_state(self, tap: int | None = None) -> torch.Tensor:
        """All rows, once the body has run. By default the last one."""
        count = len(self._pipeline.body) if tap is None else self._pipeline.taps[tap]
        if not count:
            return next(iter(self._inputs.values()))
        split = Split.of(self._pipeline.body[count - 1].plan, self._shards)
        return split.gather(self._states[count], self._group)

    def logits(self, is_chosen: torch.Tensor | None) -> torch.Tensor:
        """Whole rows, of the chosen tokens or of all."""
        head, shards = self._pipeline.head, self._shards
        selection = None
        if is_chosen is not None and head.is_row_wise and self._has_sharded_input:
            selection = Selection.of(is_chosen, self._group, max(len(is_chosen), 1))
            shards = selection.blocks[0].shards

        def work(x: torch.Tensor) -> Results:
            if selection is None:
                return (self._launch(head, x, None)[0],)
            function, parameters = head.bare(has_loss=False)
            dtype = self._dtype_of(head)
            rows = selection.take(x).to(dtype)
            return (function([rows], parameters, dtype, shards, tag=self._tag)[0],)

        (local,) = self._finish(work)
        logits = Split.of(head.plan, shards).gather(local, self._group)
        if is_chosen is None or selection is not None:
            return logits
        return logits[is_chosen.nonzero()[:, 0].to(logits.device, non_blocking=True)]

    def loss(self, targets: torch.Tensor, block_tokens: int) -> torch.Tensor:
        """Summed over the tokens."""
        head = self._pipeline.head
        if head.is_row_wise and self._has_sharded_input:
            return self._score(targets, block_tokens, None)[1][0]
        labels = targets.to(self._group.device, non_blocking=True)
        return self._finish(lambda x: (self._launch(head, x, labels)[-1][0, 0],), is_exact=True)[0]

    def scores(
        self, targets: torch.Tensor, block_tokens: int, scoring: Scoring
    ) -> tuple[torch.Tensor, Results]:
        """The scored tokens, on the CPU. And their log-probabilities, entropies and scores."""
        if self._pipeline.head.is_row_wise and self._has_sharded_input:
            return self._score(targets, block_tokens, scoring)
        is_scored = targets != IGNORED_LABEL
        return is_scored.nonzero()[:, 0], score_logits(
            self.logits(is_scored), targets[is_scored], scoring
        )

    @property
    def _has_sharded_input(self) -> bool:
        """Whether the head takes each rank's own rows."""
        return self._pipeline.gives_hidden_state and self._pipeline.head.takes_shards

    def _score(
        self, targets: torch.Tensor, block_tokens: int, scoring: Scoring | None
    ) -> tuple[torch.Tensor, Results]:
        head = self._pipeline.head
        selection = Selection.of(targets != IGNORED_LABEL, self._group, block_tokens)
        labels = targets[selection.tokens].to(self._group.device, non_blocking=True)

        def work(x: torch.Tensor) -> Results:
            rows, dtype, tag = selection.take(x), self._dtype_of(head), tuple(self._tag.tolist())
            return run_head(head, rows, labels, selection.blocks, scoring, dtype, tag)

        return selection.tokens, self._finish(work, is_exact=True)

    def _finish(self, work: Callable[[torch.Tensor], Results], is_exact: bool = False) -> Results:
        """Runs the body, and then `work` as the head. FSDP needs a result to hook, but may round
        it. So with `is_exact` it gets a zero, and the results go round it."""
        results: list[torch.Tensor] = []
        takes_zero = is_exact and bool(self._pipeline.head.units)

        def head(x: torch.Tensor) -> torch.Tensor:
            results.extend(work(x))
            return results[0].flatten()[:0].sum() if takes_zero else results[0]

        hooked = self._run(self._pipeline.calls, next(iter(self._inputs.values())), head)
        if not takes_zero:
            return hooked, *results[1:]
        return tuple(each + hooked if each.requires_grad else each for each in results)

    def _run(
        self, calls: Sequence[Call], x: torch.Tensor, head: Work, entered: Sequence[nn.Module] = ()
    ) -> torch.Tensor:
        """FSDP must gather a module's parameters only once, for all the calls that lie in it."""
        while calls:
            units = [each for each in calls[0].units if each not in entered]
            spans = {e: _count_inside(calls, e) for e in units}
            count = max(spans.values(), default=1)
            outer = [each for each in units if spans[each] == count]
            if count > 1:
                work = functools.partial(
                    self._run, calls[:count], head=head, entered=[*entered, *outer]
                )
                x = run_inside(outer, work, x)
            elif calls[0] is self._pipeline.head:
                x = run_inside(units, head, x)
            else:
                x = run_inside(units, functools.partial(self._advance, calls[0]), x)
                if (done := self._pipeline.body.index(calls[0]) + 1) in self._keeps:
                    self._states[done] = x
            calls = calls[count:]
        return x

    def _advance(self, call: Call, x: torch.Tensor) -> torch.Tensor:
        if self._step is None:
            return self._launch(call, x, None)[0]
        step = self._step
        return call.decode(x, step.batch, self._dtype_of(call), self._tag, step.attend)

    def _launch(self, call: Call, x: torch.Tensor, labels: torch.Tensor | None) -> Results:
        given = Given(self._lengths, self._samples)
        return tuple(call(x, labels, given, self._dtype_of(call), self._lengths, self._tag))

    def _dtype_of(self, call: Call) -> torch.dtype:
        """The first call decides, once FSDP has gathered its parameters in their compute type."""
        self._dtype = self._dtype or self._choose_dtype([call.largest_parameter()])
        if self._dtype is torch.float32 and self._group.device.type == "cuda":
            raise UnsupportedError(
                "on a GPU, tpo computes in bfloat16 or float16, and not in float32; call the model "
                "under autocast, or give tpo.shard compute_dtype=torch.bfloat16"
            )
        return self._dtype

    def _samples(self) -> Samples:
        integers = {name: e for name, e in self._inputs.items() if not e.is_floating_point()}
        return [
            {name: each[..., None, start:end] for name, each in integers.items()}
            for start, end in pairwise([0, *accumulate(self._lengths)])
        ]


def score_logits(logits: torch.Tensor, labels: torch.Tensor, scoring: Scoring) -> Results:
    """As `run_head`, from whole logits and under autograd."""
    labels = labels.to(logits.device, non_blocking=True).long()
    scores = scoring.combine(scoring.measure(logits.detach(), labels, 0)[None], logits.size(1))
    log_probs = (logits.float() / scoring.temperature).log_softmax(1)
    finite = log_probs.clamp(min=torch.finfo(torch.float32).min)
    entropy = -(log_probs.exp() * finite).sum(1)
    return log_probs.gather(1, labels[:, None])[:, 0], entropy, scores


def _count_inside(calls: Sequence[Call], unit: nn.Module) -> int:
    """Up to the last call that needs it."""
    return max(index for index, each in enumerate(calls, 1) if unit in each.units)
