"""One plan of a `Function`: how PyTorch's parameters and gradients map to the plan's tensors."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar

import torch

from tpo._operators.exchange import Exchange
from tpo._runtime.memory import (
    BLOCK_ALIGNMENT_BYTES,
    DTYPES,
    allocate_block,
    as_matrix,
    dense,
    stack_rows,
    without_offset,
)
from tpo._sharding.layout import Layout
from tpo.attention import Attention
from tpo.batch import Batch, as_counts
from tpo.errors import ArgumentError, MismatchError
from tpo.executable import Executable, Weights
from tpo.group import Group, Tag
from tpo.plan import Plan, Rows, TensorInfo

Tensors = Sequence[torch.Tensor]

#: Equal layers share a variant.
_BINDINGS_KEPT = 256
_ROUNDING_BYTES = 256 << 20
_WHAT_PICKS_A_PLAN = (
    "A module's plan follows from its sizes, options and type, from no_grad, and from which "
    "tensors require gradients, an empty shard included"
)
_ATTENTION_FEATURES = ("scale", "soft_cap")

_held: ContextVar[dict[object, Weights] | None] = ContextVar("held", default=None)


@contextlib.contextmanager
def holding_weights() -> Iterator[None]:
    """Parameters must not change meanwhile. A plan's copies of them are then made only once."""
    token = _held.set({} if (outer := _held.get()) is None else outer)
    try:
        yield
    finally:
        _held.reset(token)


class Variant:
    """Only `forward` and `backward` run the plan. The rest also takes symbolic shapes.

    Parameters are local tensors: those of `layouts`, or without it the plan's own slices.
    """

    def __init__(
        self, plan: Plan, group: Group, names: Sequence[str], layouts: Mapping[str, Layout] | None
    ) -> None:
        self.plan, self.group, self.signature = plan, group, plan.signature(group.rank)
        signature, places = self.signature, {name: index for index, name in enumerate(names)}
        taken = [
            [part.source_name if layouts else part.name for part in weight.parts]
            for weight in signature.weights
        ]
        if strays := sorted({name for stack in taken for name in stack} ^ set(names)):
            raise ArgumentError(f"only one of the plan and the call has the parameter {strays[0]}")
        if any(weight.groups != 1 for weight in signature.weights):
            raise ArgumentError("the plan interleaves its weights; run it with an Executable")
        self._exchange = Exchange(plan, group, layouts) if layouts else None
        self._moved = self._exchange.weights if self._exchange else []
        stacks = [[places[name] for name in stack] for stack in taken]
        #: For each weight that the exchange does not make, the parameters that it stacks.
        self._stacks = {
            index: each for index, each in enumerate(stacks) if index not in self._moved
        }
        is_trained = [weight.has_gradient for weight in signature.weights]
        self._graded_stacks = [index for index in self._stacks if is_trained[index]]
        self._graded_moved = sorted(
            {place for index in self._moved if is_trained[index] for place in stacks[index]}
        )
        #: The parameters that `backward` gives gradients for.
        self._graded = [place for index in self._graded_stacks for place in stacks[index]]
        self._graded += self._graded_moved
        self._dtypes = [DTYPES[weight.dtype] for weight in signature.weights]
        by_place = {place: self._dtypes[i] for i, stack in enumerate(stacks) for place in stack}
        self._parameter_dtypes = [by_place[place] for place in range(len(names))]
        #: For each gradient, its output or its input.
        self.graded_outputs = _owners(signature.output_gradients, signature.outputs)
        self.graded_inputs = _owners(signature.input_gradients, signature.inputs)
        self._is_kept = [each.is_read_by_backward for each in signature.inputs + signature.outputs]
        #: By the parameters' addresses: checked weights that needed no copy.
        self._in_place: dict[tuple[int, ...], Weights] = {}
        self._sum_shapes: dict[int, tuple[int, ...]] | None = None
        #: For each weight whose gradient the plan can round, the parameters that it is made of.
        self._roundable = {
            index: each
            for index, each in enumerate(stacks)
            if signature.weights[index].can_round_gradient
        }
        self._saved_rates = _saved_rates(plan, group.rank)

    def forward(
        self,
        shards: list[int],
        lengths: list[int],
        inputs: Tensors,
        parameters: Tensors,
        tag: Tag,
    ) -> list[torch.Tensor]:
        """The plan's outputs, the bytes that it saved, and the tag for its backward pass."""
        executable, batch = self._prepare(shards, lengths)
        *outputs, saved, stamp = results = self.allocate_forward(shards, is_real=True)
        weights = self._make_weights(executable, parameters, tag)
        arguments = batch, [dense(each) for each in inputs], weights, outputs
        try:
            if self.plan.is_training:
                executable.forward(*arguments, saved, tag=tag)
            else:
                executable.launch(*arguments, tag=tag)
        except MismatchError as error:
            if "another plan" not in str(error):
                raise
            raise MismatchError(f"{error}. {_WHAT_PICKS_A_PLAN}") from None
        stamp.numpy()[:] = tag[0], self.group.launches
        return results

    def decode(
        self,
        batch: Batch,
        inputs: Tensors,
        parameters: Tensors,
        tag: Tag,
        attention: Callable[[Attention], None],
    ) -> list[torch.Tensor]:
        """An inference plan's outputs, with `attention` in place of the built-in one."""
        self.plan.check_batch(batch)
        executable = Executable.of(self.plan, self.group)
        weights = self._make_weights(executable, parameters, tag)
        executable.set_attention(attention, features=_ATTENTION_FEATURES)
        try:
            return executable.launch(batch, [dense(each) for each in inputs], weights, tag=tag)
        finally:
            if not executable.is_closed:
                executable.set_attention(None)

    def backward(
        self,
        shards: list[int],
        lengths: list[int],
        kept: Tensors,
        parameters: Tensors,
        gradients: Tensors,
    ) -> list[torch.Tensor]:
        sums = self.start_sums(parameters, is_one_pass=True)
        results = self.add_gradients(shards, lengths, kept, parameters, gradients, sums)
        return results + self.finish_sums(sums, parameters, tuple(kept[-1].tolist()))

    def start_sums(self, parameters: Tensors, is_one_pass: bool) -> dict[int, torch.Tensor]:
        """By weight. For one pass, those that the plan can round have their parameters' type."""
        rounded = {
            index
            for index, stack in (self._roundable.items() if is_one_pass else ())
            if all(parameters[place].dtype is self._dtypes[index] for place in stack)
        }
        sums = {
            index: torch.empty(
                shape,
                dtype=self._dtypes[index] if index in rounded else torch.float32,
                device=self.group.device,
            )
            for index, shape in self._shapes_of_sums(parameters).items()
        }
        if added := [each for index, each in sums.items() if index not in rounded]:
            torch._foreach_zero_(added)
        return sums

    def add_gradients(
        self,
        shards: list[int],
        lengths: list[int],
        kept: Tensors,
        parameters: Tensors,
        gradients: Tensors,
        sums: Mapping[int, torch.Tensor],
    ) -> list[torch.Tensor]:
        """One backward pass into `sums`. Returns the gradients of the inputs."""
        executable, batch = self._prepare(shards, lengths)
        remaining, infos = iter(kept), self.signature.weights
        tensors = [dense(next(remaining)) if is_kept else None for is_kept in self._is_kept]
        saved, count = next(remaining), len(self.signature.inputs)
        caller, call = next(remaining).tolist()
        if saved.data_ptr() % BLOCK_ALIGNMENT_BYTES:  # A hook has stored it elsewhere.
            saved = allocate_block(len(saved), saved.device).copy_(saved)
        rounded = {index: each for index, each in sums.items() if each.dtype is not torch.float32}
        return executable.backward(
            batch,
            tensors[:count],
            self._make_weights(executable, parameters, (caller, call)),
            tensors[count:],
            saved,
            [dense(each) for each in gradients],
            [None if index in rounded else sums.get(index) for index in range(len(infos))],
            rounded_gradients=rounded,
            tag=(caller, call),
        )

    def finish_sums(
        self, sums: dict[int, torch.Tensor], parameters: Tensors, tag: Tag
    ) -> list[torch.Tensor]:
        """The parameters' gradients, in the order of `backward`. It uses up `sums`."""
        results = self._round(sums, parameters)
        if self._exchange and self._graded_moved:
            moved = {place: _empty_like(parameters[place]) for place in self._graded_moved}
            dtype = _widest(parameters, self._graded_moved)
            self._exchange.to_storage.run(sums, moved, dtype, tag)
            results += moved.values()
        return results

    def allocate_forward(self, shards: list[int], is_real: bool = False) -> list[torch.Tensor]:
        own, device = shards[self.group.rank], self.group.device
        per_own_row, per_other_row, padding = self._saved_rates
        count = per_own_row * own + per_other_row * (sum(shards) - own) + padding
        saved = (
            allocate_block(count, device)
            if is_real
            else torch.empty(count, dtype=torch.uint8, device=device)
        )
        stamp = torch.empty(2, dtype=torch.int64, device="cpu")
        return [*(self._empty(each, shards) for each in self.signature.outputs), saved, stamp]

    def allocate_backward(self, shards: list[int], parameters: Tensors) -> list[torch.Tensor]:
        return [
            *(self._empty(each, shards) for each in self.signature.input_gradients),
            *(_empty_like(parameters[place]) for place in self._graded),
        ]

    def select_kept(self, inputs: Tensors, results: Tensors) -> list[torch.Tensor]:
        """Of a forward pass's inputs and results, those that `backward` takes."""
        pairs = zip([*inputs, *results], [*self._is_kept, True, True], strict=True)
        return [tensor for tensor, is_kept in pairs if is_kept]

    def complete_gradients(
        self, shards: list[int], gradients: Sequence[torch.Tensor | None]
    ) -> list[torch.Tensor]:
        """An output that the loss did not use has a gradient of zeros."""
        return [
            self._empty(info, shards).zero_() if (given := gradients[index]) is None else given
            for index, info in zip(
                self.graded_outputs, self.signature.output_gradients, strict=True
            )
        ]

    def split_gradients(
        self, results: Tensors, parameters: Tensors
    ) -> tuple[list[torch.Tensor | None], list[torch.Tensor | None]]:
        """The results of `backward`, for each input and for each parameter."""
        of_inputs: list[torch.Tensor | None] = [None] * len(self.signature.inputs)
        of_parameters: list[torch.Tensor | None] = [None] * len(parameters)
        remaining = iter(results)
        for index in self.graded_inputs:
            of_inputs[index] = next(remaining)
        for place in self._graded:
            of_parameters[place] = next(remaining)
        return of_inputs, of_parameters

    def _shapes_of_sums(self, parameters: Tensors) -> dict[int, tuple[int, ...]]:
        """The sum for vectors is a vector."""
        if self._sum_shapes is None:
            self._sum_shapes = {
                index: (each.rows, each.columns)[
                    : parameters[self._stacks[index][0]].dim() if index in self._stacks else 2
                ]
                for index, each in enumerate(self.signature.weights)
                if each.has_gradient
            }
        return self._sum_shapes

    def _round(self, sums: dict[int, torch.Tensor], parameters: Tensors) -> list[torch.Tensor]:
        """Takes the stacks out of `sums`. A batch of them is freed before the next is rounded."""
        gradients: list[torch.Tensor] = []
        sources, targets, pending_bytes = [], [], 0
        for index in self._graded_stacks:
            total, stack = sums.pop(index), self._stacks[index]
            pieces: Tensors = [total]
            if len(stack) > 1:
                pieces = total.split_with_sizes(
                    [p.rows for p in self.signature.weights[index].parts]
                )
            if parameters[stack[0]].dim() == 3:
                pieces = [total.view(parameters[stack[0]].shape)]
            for place, piece in zip(stack, pieces, strict=True):
                if parameters[place].dtype is piece.dtype:
                    gradients.append(without_offset(piece))
                    continue
                gradients.append(torch.empty_like(piece, dtype=parameters[place].dtype))
                sources.append(piece)
                targets.append(gradients[-1])
            pending_bytes += total.nbytes
            if sources and (pending_bytes > _ROUNDING_BYTES or index == self._graded_stacks[-1]):
                torch._foreach_copy_(targets, sources)
                sources, targets, pending_bytes = [], [], 0
        return gradients

    def _prepare(self, shards: list[int], lengths: list[int]) -> tuple[Executable, Batch]:
        batch = Batch(lengths or [sum(as_counts("shards", shards))], shards)
        self.plan.check_batch(batch)
        return Executable.of(self.plan, self.group), batch

    def _make_weights(self, executable: Executable, parameters: Tensors, tag: Tag) -> Weights:
        """Each pass makes its copies again, so that none outlives it; see `holding_weights`."""
        dtypes, stacks = self._dtypes, self._stacks
        place = tuple(map(torch.Tensor.data_ptr, parameters))
        if (
            place in self._in_place
            and [each.dtype for each in parameters] == self._parameter_dtypes
        ):
            return self._in_place[place]
        if (held := _held.get()) is not None and (self, place) in held:
            return held[self, place]
        weights: list[torch.Tensor] = []
        sources: list[torch.Tensor] = []
        targets: list[torch.Tensor] = []
        for index, info in enumerate(self.signature.weights):
            parts = [parameters[number] for number in stacks.get(index, ())]
            if parts and parts[0].dim() == 3:
                parts = [as_matrix(parts[0])]
            if parts and all(each.dtype is dtypes[index] for each in parts):
                weights.append(stack_rows(parts, dtypes[index]))
                continue
            weights.append(self._empty(info, []))
            if parts:
                sources += map(as_matrix, parts)
                targets += weights[-1].split_with_sizes([len(each) for each in parts])
        if sources:  # In one kernel, since a model may have a thousand adapters.
            torch._foreach_copy_(targets, sources)
        if self._exchange and self._moved:
            self._exchange.to_plan.run(parameters, weights, _widest(weights, self._moved), tag)
        bound = executable.bind(weights)
        if held is not None:
            held[self, place] = bound
        # Layouts fix the shapes, so the addresses then say all.
        if self._exchange and not self._moved:
            starts = [place[stack[0]] for stack in stacks.values()]
            if starts == list(map(torch.Tensor.data_ptr, weights)):
                if len(self._in_place) == _BINDINGS_KEPT:
                    self._in_place.clear()
                self._in_place[place] = dataclasses.replace(bound, tensors=())
        return bound

    def _empty(self, info: TensorInfo, shards: list[int]) -> torch.Tensor:
        rows = int(info.rows)
        if rows < 0:
            own = shards[self.group.rank]
            rows = own if rows == Rows.SHARD else 1 if rows == Rows.SINGLE else sum(shards)
        dtype = DTYPES[info.dtype]
        return torch.empty(rows, info.columns, dtype=dtype, device=self.group.device)


def _empty_like(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(tensor.shape)


def _owners(gradients: Sequence[TensorInfo], tensors: Sequence[TensorInfo]) -> list[int]:
    names = [f"grad.{each.name}" for each in tensors]
    return [names.index(gradient.name) for gradient in gradients]


def _widest(tensors: Tensors, chosen: Sequence[int]) -> torch.dtype:
    dtypes = {tensors[index].dtype for index in chosen}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def _saved_rates(plan: Plan, rank: int) -> tuple[int, int, int]:
    """Bytes for each own row, for each other row, and for any batch, which bound what is saved.

    torch.compile needs the size as a formula. Each saved tensor is linear in the two counts until
    it is rounded up, and a batch of one token shows every rounding at its largest.
    """

    def rate(tokens: int, owner: int) -> int:
        shards = [tokens * (each == owner) for each in range(plan.tp)]
        return -(-plan.saved_bytes(rank, Batch([1] * tokens, shards)) // tokens)

    if not plan.is_training:
        return 0, 0, 0
    many = min(plan.max_tokens, 16 * BLOCK_ALIGNMENT_BYTES)
    return rate(many, rank), rate(many, (rank + 1) % plan.tp), rate(1, rank)
