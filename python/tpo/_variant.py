"""One plan of a `Function`: how PyTorch's parameters and gradients map to the plan's tensors."""

from collections.abc import Sequence

import torch

from tpo._memory import BLOCK_ALIGNMENT_BYTES, DTYPES, allocate_block, dense, stack_rows
from tpo.batch import Batch, as_counts
from tpo.errors import ArgumentError, MismatchError
from tpo.executable import Executable
from tpo.group import Group
from tpo.plan import Plan, Rows, TensorInfo

Tensors = Sequence[torch.Tensor]

_WHAT_PICKS_A_PLAN = (
    "A module's plan follows from its sizes, options and type, from no_grad, and from which "
    "tensors require gradients, an empty shard included"
)


class Variant:
    """Only `forward` and `backward` run the plan. The rest also takes symbolic shapes."""

    def __init__(self, plan: Plan, group: Group, names: Sequence[str]) -> None:
        self.plan, self.group, self.signature = plan, group, plan.signature(group.rank)
        signature, places = self.signature, {name: index for index, name in enumerate(names)}
        taken = [part.name for weight in signature.weights for part in weight.parts]
        if strays := sorted(set(taken) ^ set(names)):
            raise ArgumentError(f"only one of the plan and the call has the parameter {strays[0]}")
        if any(weight.groups != 1 for weight in signature.weights):
            raise ArgumentError("the plan interleaves its weights; run it with an Executable")
        #: For each of the plan's weights, the parameters that it stacks.
        self.stacks = [[places[part.name] for part in each.parts] for each in signature.weights]
        #: For each gradient, its output or its input.
        self.graded_outputs = _owners(signature.output_gradients, signature.outputs)
        self.graded_inputs = _owners(signature.input_gradients, signature.inputs)
        self._is_kept = [each.is_read_by_backward for each in signature.inputs + signature.outputs]
        self._saved_rates = _saved_rates(plan, group.rank)

    def forward(
        self, shards: list[int], lengths: list[int], inputs: Tensors, parameters: Tensors
    ) -> list[torch.Tensor]:
        executable, batch = self._prepare(shards, lengths)
        *outputs, saved = results = self.allocate_forward(shards, is_real=True)
        arguments = batch, [dense(each) for each in inputs], self._stack(parameters), outputs
        try:
            if self.plan.is_training:
                executable.forward(*arguments, saved)
            else:
                executable.launch(*arguments)
        except MismatchError as error:
            if "another plan" not in str(error):
                raise
            raise MismatchError(f"{error}. {_WHAT_PICKS_A_PLAN}") from None
        return results

    def backward(
        self,
        shards: list[int],
        lengths: list[int],
        kept: Tensors,
        parameters: Tensors,
        gradients: Tensors,
    ) -> list[torch.Tensor]:
        executable, batch = self._prepare(shards, lengths)
        remaining, weights = iter(kept), self.signature.weights
        tensors = [dense(next(remaining)) if is_kept else None for is_kept in self._is_kept]
        saved, count = next(remaining), len(self.signature.inputs)
        if saved.data_ptr() % BLOCK_ALIGNMENT_BYTES:  # A hook has stored it elsewhere.
            saved = allocate_block(len(saved), saved.device).copy_(saved)
        sums = [
            self._empty(each, shards, torch.float32).zero_() if each.has_gradient else None
            for each in weights
        ]
        results = executable.backward(
            batch,
            tensors[:count],
            self._stack(parameters),
            tensors[count:],
            saved,
            [dense(each) for each in gradients],
            sums,
        )
        for stack in self.stacks:  # Each sum is freed before the next is rounded.
            if (total := sums.pop(0)) is not None:
                results.append(total.to(_widest(parameters, stack)))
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
        return [*(self._empty(each, shards) for each in self.signature.outputs), saved]

    def allocate_backward(self, shards: list[int], parameters: Tensors) -> list[torch.Tensor]:
        return [self._empty(each, shards) for each in self.signature.input_gradients] + [
            self._empty(weight, shards, _widest(parameters, stack))
            for weight, stack in zip(self.signature.weights, self.stacks, strict=True)
            if weight.has_gradient
        ]

    def select_kept(self, inputs: Tensors, results: Tensors) -> list[torch.Tensor]:
        """Of a forward pass's inputs and results, those that `backward` takes."""
        pairs = zip([*inputs, *results], [*self._is_kept, True], strict=True)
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
        self, results: Tensors, vectors: Sequence[bool]
    ) -> tuple[list[torch.Tensor | None], list[torch.Tensor | None]]:
        """The results of `backward`, for each input and for each parameter."""
        of_inputs: list[torch.Tensor | None] = [None] * len(self.signature.inputs)
        of_parameters: list[torch.Tensor | None] = [None] * len(vectors)
        remaining = iter(results)
        for index in self.graded_inputs:
            of_inputs[index] = next(remaining)
        for weight, stack in zip(self.signature.weights, self.stacks, strict=True):
            if weight.has_gradient:
                total = next(remaining)
                total = total.squeeze(1) if vectors[stack[0]] else total
                rows = [part.rows for part in weight.parts]
                pieces = total.split_with_sizes(rows) if len(rows) > 1 else [total]
                for index, piece in zip(stack, pieces, strict=True):
                    of_parameters[index] = piece
        return of_inputs, of_parameters

    def _prepare(self, shards: list[int], lengths: list[int]) -> tuple[Executable, Batch]:
        batch = Batch(lengths or [sum(as_counts("shards", shards))], shards)
        self.plan.check_batch(batch)
        return Executable.of(self.plan, self.group), batch

    def _stack(self, parameters: Tensors) -> list[torch.Tensor]:
        dtype = DTYPES[self.plan.dtype]
        return [stack_rows([parameters[index] for index in stack], dtype) for stack in self.stacks]

    def _empty(
        self, info: TensorInfo, shards: list[int], dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        rows = int(info.rows)
        if rows < 0:
            own = shards[self.group.rank]
            rows = own if rows == Rows.SHARD else 1 if rows == Rows.SINGLE else sum(shards)
        dtype = dtype or DTYPES[info.dtype]
        return torch.empty(rows, info.columns, dtype=dtype, device=self.group.device)


def _owners(gradients: Sequence[TensorInfo], tensors: Sequence[TensorInfo]) -> list[int]:
    names = [f"grad.{each.name}" for each in tensors]
    return [names.index(gradient.name) for gradient in gradients]


def _widest(parameters: Tensors, stack: Sequence[int]) -> torch.dtype:
    dtypes = {parameters[index].dtype for index in stack}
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
