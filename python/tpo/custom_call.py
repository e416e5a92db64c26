"""PyTorch functions as the targets of `tpo.custom_call`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tpo._capi import ffi, name_of, string_at
from tpo._runtime.memory import DTYPES, view_memory
from tpo.batch import Batch, read_batch
from tpo.errors import ArgumentError

Results = torch.Tensor | Sequence[torch.Tensor | None]


@dataclasses.dataclass(frozen=True)
class CustomCall:
    """What a target's function is told beside its operands.

    All tensors view the runtime's memory, and are valid for the work that the function enqueues on
    the current stream.
    """

    opaque: str
    #: For each input and each weight: where this rank's slice starts in the whole tensor.
    offsets: tuple[tuple[int, int], ...]
    #: A forward that fills and returns these saves a copy. A backward has none, so autograd cannot
    #: differentiate such a forward.
    outputs: tuple[torch.Tensor, ...] = ()
    #: Only for a call that mixes tokens. A CUDA graph's replays change `positions`, which has each
    #: row's position in its sequence, but not `batch`.
    batch: Batch | None = None
    positions: torch.Tensor | None = None


@dataclasses.dataclass(frozen=True)
class Target:
    name: str
    forward: Callable[..., Results]
    backward: Callable[..., Results] | None

    def run_forward(self, device: torch.device, _context: int, request: Any) -> None:
        call, operands = _read(request, device)
        outputs = _view_all(request.outputs, request.output_count, device)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            results = self.forward(dataclasses.replace(call, outputs=tuple(outputs)), *operands)
            for output, result in self._pair("forward", outputs, results):
                if result is None:
                    raise ArgumentError(f"the forward function of '{self.name}' returned None")
                if result is not output:
                    output.copy_(result)

    def run_backward(self, device: torch.device, _context: int, request: Any) -> None:
        call, operands = _read(request, device)
        given = _view_all(request.output_gradients, request.output_count, device)
        made = _view_all(request.input_gradients, request.input_count, device)
        sums = _view_weights(request.weight_gradients, request.weight_count, device)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            if self.backward is None:
                results = self._derive(call, given, operands, made + sums)
            else:
                results = self.backward(call, tuple(given), *operands)
            pairs = self._pair("backward", made + sums, results)
            for gradient, result in pairs[: len(made)]:
                gradient.zero_() if result is None else gradient.copy_(result)
            for total, result in pairs[len(made) :]:
                if total is not None and result is not None:
                    total.add_(result)

    def _derive(
        self, call: CustomCall, given: list[Any], operands: list[Any], wanted: list[Any]
    ) -> Results:
        """Runs the forward again under autograd."""
        # Only leaving inference mode brings autograd back inside an operator, such as
        # tpo::backward. Another thread could not enqueue into a capture, and may be blocked.
        with torch.inference_mode(False), torch.autograd.set_multithreading_enabled(False):
            leaves = [
                operand.detach().requires_grad_(gradient is not None)
                for operand, gradient in zip(operands, wanted, strict=True)
            ]
            pairs = self._pair("forward", given, self.forward(call, *leaves))
            pairs = [(grad, out) for grad, out in pairs if grad is not None and out.requires_grad]
            if not pairs:
                raise ArgumentError(
                    f"autograd cannot see through the forward function of '{self.name}'; register "
                    "a backward function with it"
                )
            gradients, results = zip(*pairs, strict=True)
            trained = [each for each in leaves if each.requires_grad]
            found = iter(torch.autograd.grad(results, trained, gradients, allow_unused=True))
            return [next(found) if each.requires_grad else None for each in leaves]

    def _pair(self, kind: str, places: list[Any], results: Results) -> list[tuple[Any, Any]]:
        """A copy would broadcast a result of the wrong shape."""
        listed = list(results) if isinstance(results, tuple | list) else [results]
        function = f"the {kind} function of '{self.name}'"
        if len(listed) != len(places):
            raise ArgumentError(f"{function} returned {len(listed)} results, not {len(places)}")
        pairs = list(zip(places, listed, strict=True))
        for index, (place, result) in enumerate(pairs):
            if place is None or result is None:
                continue
            if not isinstance(result, torch.Tensor) or result.shape != place.shape:
                found = list(result.shape) if isinstance(result, torch.Tensor) else repr(result)
                raise ArgumentError(
                    f"{function} returned {found} as result {index}, not a tensor of shape "
                    f"{list(place.shape)}"
                )
        return pairs


_targets: dict[str, Target] = {}


def register_target(
    name: str, forward: Callable[..., Results], backward: Callable[..., Results] | None = None
) -> None:
    """Has this process's later launches run these for each `tpo.custom_call` of `name`.

    `forward(call, *inputs, *weights)` returns the outputs. `backward(call, output_gradients,
    *inputs, *weights)` returns a gradient for each input and each weight. None stands for zeros,
    in its arguments too. Without it, the backward pass runs `forward` again, under autograd.

    Neither may write its operands. An exception breaks the group, and is raised by the launch.
    """
    if not callable(forward) or not (backward is None or callable(backward)):
        raise ArgumentError(f"the target '{name}' needs functions, not {forward!r}, {backward!r}")
    _targets[name] = Target(name, forward, backward)


def find_target(name: str) -> Target:
    if name not in _targets:
        raise ArgumentError(
            f"the plan calls the target '{name}', which is not registered; call tpo.register_target"
        )
    return _targets[name]


def _view(matrix: Any, device: torch.device) -> torch.Tensor:
    dtype = DTYPES[name_of("tpo_dtype_t", matrix.dtype)]
    return view_memory(matrix.data, matrix.rows, matrix.columns, matrix.pitch, dtype, device)


def _view_all(matrices: Any, count: int, device: torch.device) -> list[Any]:
    return [_view(each, device) if each else None for each in matrices[0:count]]


def _view_weights(matrices: Any, count: int, device: torch.device) -> list[Any]:
    """One with a single column is a vector."""
    return [
        each if each is None else each.squeeze(1) for each in _view_all(matrices, count, device)
    ]


def _read(request: Any, device: torch.device) -> tuple[CustomCall, list[torch.Tensor]]:
    inputs = _view_all(request.inputs, request.input_count, device)
    weights = _view_weights(request.weights, request.weight_count, device)
    matrices = *request.inputs[0 : len(inputs)], *request.weights[0 : len(weights)]
    offsets = tuple((each.first_row, each.first_column) for each in matrices)
    batch = positions = None
    if request.batch:
        batch, address = read_batch(request.batch), int(ffi.cast("uintptr_t", request.positions))
        positions = view_memory(address, batch.tokens, 1, 1, torch.int32, device).squeeze(1)
    return CustomCall(string_at(request.opaque), offsets, (), batch, positions), inputs + weights
