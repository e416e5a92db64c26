"""One rank of a plan, run on PyTorch's tensors and its current stream. It knows no autograd."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tpo._capi import callback, ffi, host_bytes, library, string_at, struct
from tpo._runtime.devices import on_release
from tpo._runtime.failures import set_recovering
from tpo._runtime.memory import DTYPES, address_of, allocate_block
from tpo.attention import Attention, attend, feature_bits
from tpo.batch import Batch
from tpo.custom_call import Target, find_target
from tpo.errors import ArgumentError, Error
from tpo.group import Group, Tag
from tpo.plan import Plan, Rows, TensorInfo

Tensors = Sequence[torch.Tensor]
SomeTensors = Sequence[torch.Tensor | None]

_ADDRESSES = ffi.typeof("uintptr_t[]")


@dataclass(frozen=True)
class Weights:
    """Tensors that `Executable.bind` has checked, so that calls need not check them again."""

    tensors: tuple[torch.Tensor, ...]
    infos: tuple[TensorInfo, ...]
    addresses: Any


class Executable:
    """`plan` on this rank of `group`. All ranks make it together, and make the same calls.

    Tensors are matrices, in the order of `signature`; one with a single column may be a vector.

    In each call the ranks compare their plans, their batches and a `tag` of who calls and with
    what. Without one, they compare which executable is called, how many calls they have refused
    since the last launch and, on the CPU, the token ids, labels and loss normalizer.
    """

    def __init__(self, plan: Plan, group: Group) -> None:
        if plan.tp != group.size:
            raise ArgumentError(f"the plan is for {plan.tp} ranks, but the group has {group.size}")
        self.plan, self.group, self.signature = plan, group, plan.signature(group.rank)
        self._handle = ffi.new("tpo_executable_t **")
        #: The callback, its context, and what keeps the two alive.
        self._attention: tuple[Any, ...] | None = None
        #: By name: each target that the runtime has, and its callbacks.
        self._targets: dict[str, tuple[Target, Any, Any]] = {}
        self._is_captured = False
        #: What callbacks have raised in the current call.
        self._failures: list[BaseException] = []
        self._group_handle = group._admit(self)
        self._destroy = on_release(self, group.device, _destroy, self._handle)
        group._create_executable(plan, self._group_handle, self._handle)
        self._serial = next(group._executable_serials)

    @classmethod
    def of(cls, plan: Plan, group: Group) -> Executable:
        """The group's shared one, which is made on first use, and again after `Group.reset`."""
        if plan not in group._shared or group._shared[plan].is_closed:
            group._shared[plan] = cls(plan, group)
        shared: Executable = group._shared[plan]
        return shared

    @classmethod
    def release(cls, plan: Plan, group: Group) -> None:
        """Closes and forgets the one of `Executable.of`, unless a CUDA graph has captured it."""
        shared = group._shared.get(plan)
        if shared is not None and (shared.is_closed or not shared._is_captured):
            group._shared.pop(plan).close()

    @property
    def is_closed(self) -> bool:
        return not self._handle[0]

    @property
    def device_bytes(self) -> int:
        """What the executable itself has allocated."""
        info = struct("tpo_executable_info_t")
        library.tpo_executable_get_info(self._open(), info)
        return int(info.device_bytes)

    @property
    def trial_report(self) -> str:
        """What its trial found, with a line for each range of token counts. Empty with no trial."""
        info = struct("tpo_executable_info_t")
        library.tpo_executable_get_info(self._open(), info)
        return string_at(info.trial_report)

    def allocate(
        self, infos: Sequence[TensorInfo], batch: Batch | None = None
    ) -> list[torch.Tensor]:
        """Empty tensors for one list of the signature. Only weights need no batch."""
        rows, device = {} if batch is None else self._rows(batch), self.group.device
        return [
            torch.empty(
                rows.get(info.rows, info.rows),
                info.columns,
                dtype=DTYPES[info.dtype],
                device=device,
            )
            for info in infos
        ]

    def load_weights(self, state: Mapping[str, torch.Tensor]) -> Weights:
        """Copies this rank's slices out of the whole model's tensors, named as in a checkpoint."""
        weights = self.allocate(self.signature.weights)
        for weight, info in zip(weights, self.signature.weights, strict=True):
            groups = weight.view(info.groups, -1, info.columns)
            pieces = groups.split([part.rows // info.groups for part in info.parts], dim=1)
            for piece, part in zip(pieces, info.parts, strict=True):
                if part.source_name not in state:
                    raise ArgumentError(f"the state has no tensor named {part.source_name}")
                piece.copy_(part.view_of(state[part.source_name].detach()).reshape(piece.shape))
        return self.bind(weights)

    def bind(self, weights: Tensors) -> Weights:
        """Checks the weights once. Their values may change afterwards, but not their storage."""
        infos = self.signature.weights
        return Weights(tuple(weights), infos, self._addresses("weight", weights, infos, {}))

    def launch(
        self,
        batch: Batch,
        inputs: Tensors,
        weights: Tensors | Weights,
        outputs: Tensors | None = None,
        *,
        tag: Tag | None = None,
    ) -> list[torch.Tensor]:
        """Enqueues one call of an inference plan. It may be captured in a CUDA graph."""
        with self._counting_refusals(tag):
            if outputs is None:
                outputs = self.allocate(self.signature.outputs, batch)
            tensors, _held = self._tensors(self._rows(batch), inputs, outputs, weights)
            if self.group.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                self._is_captured = True
            function = library.tpo_executable_launch
            self._call(function, tag or self._own_tag(inputs), batch._struct, tensors)
        return list(outputs)

    def forward(
        self,
        batch: Batch,
        inputs: Tensors,
        weights: Tensors | Weights,
        outputs: Tensors | None = None,
        saved: torch.Tensor | None = None,
        *,
        tag: Tag | None = None,
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Enqueues a training plan's forward pass. Returns its outputs and the bytes it saved."""
        with self._counting_refusals(tag):
            if outputs is None:
                outputs = self.allocate(self.signature.outputs, batch)
            if saved is None:
                count = self.plan.saved_bytes(self.group.rank, batch)
                saved = allocate_block(count, self.group.device)
            tensors, _held = self._tensors(self._rows(batch), inputs, outputs, weights)
            function = library.tpo_executable_forward
            self._call(
                function, tag or self._own_tag(inputs), batch._struct, tensors, *self._block(saved)
            )
        return list(outputs), saved

    def backward(
        self,
        batch: Batch,
        inputs: SomeTensors,
        weights: Tensors | Weights,
        outputs: SomeTensors,
        saved: torch.Tensor,
        output_gradients: Tensors,
        weight_gradients: SomeTensors,
        *,
        rounded_gradients: Mapping[int, torch.Tensor] | None = None,
        tag: Tag | None = None,
    ) -> list[torch.Tensor]:
        """Enqueues the backward pass of a `forward`, whose tensors it takes unchanged.

        It adds to `weight_gradients`, which are float32, and None for a weight that has none.
        It returns the inputs' gradients. An input or an output may be None unless it
        `is_read_by_backward`.

        `rounded_gradients` maps the index of a weight that `can_round_gradient` to a tensor of
        that weight's type. The pass overwrites it, and takes no float32 sum for that weight.
        """
        with self._counting_refusals(tag):
            signature, rows = self.signature, self._rows(batch)
            input_gradients = self.allocate(signature.input_gradients, batch)
            given = self._addresses("gradient", output_gradients, signature.output_gradients, rows)
            made = self._addresses("gradient", input_gradients, signature.input_gradients, rows)
            infos = signature.weights
            sums = self._addresses("the gradient of", weight_gradients, infos, rows, True)
            rounded = ffi.NULL
            if rounded_gradients:
                listed = [rounded_gradients.get(index) for index in range(len(infos))]
                rounded = self._addresses("the gradient of", listed, infos, rows)
            gradients = struct(
                "tpo_gradients_t",
                outputs=given,
                inputs=made,
                weights=ffi.cast("float **", sums),
                rounded_weights=rounded,
            )
            tensors, _held = self._tensors(rows, inputs, outputs, weights)
            arguments = batch._struct, tensors, gradients, *self._block(saved)
            self._call(library.tpo_executable_backward, tag or self._own_tag(), *arguments)
        self.group._guard.has_run_backward = True
        return input_gradients

    def prepare_replay(self, bucket_tokens: int, batch: Batch, *, tag: Tag | None = None) -> None:
        """Gives `batch` to the next replay of a launch that was captured with `bucket_tokens`."""
        with self._counting_refusals(tag):
            self.plan.check_batch(batch)
            function = library.tpo_executable_prepare_replay
            self._call(function, tag or self._own_tag(), bucket_tokens, batch._struct)
        self.group._has_replayed = True

    def set_attention(
        self, attention: Callable[[Attention], None] | None, *, features: Collection[str] = ()
    ) -> None:
        """Has later launches call `attention` in place of the built-in one. None undoes that.

        `features` names what it honours of "scale", "soft_cap" and "non_causal". A plan that needs
        another is refused. An exception in it breaks the group, and is raised by the launch.
        """
        if attention is None:
            return self.set_native_attention(None)
        run = functools.partial(attend, attention, DTYPES[self.plan.dtype], self.group.device)
        function = callback("tpo_attention_fn", run, self._failures.append)
        return self._set_attention(function, 0, feature_bits(features))

    def set_native_attention(
        self, function: Any, context: int | None = None, *, features: Collection[str] = ()
    ) -> None:
        """As `set_attention`, with a tpo_attention_fn and its context, as addresses or ctypes'."""
        given: tuple[Any, Any] = function, context
        entry, address = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in given)
        self._set_attention(
            ffi.cast("tpo_attention_fn", entry), address, feature_bits(features), *given
        )

    def close(self) -> None:
        """Waits for the GPU and frees the executable. Delete graphs that captured it first."""
        self._destroy()

    def _set_attention(self, function: Any, context: int, features: int, *owners: object) -> None:
        library.tpo_executable_set_attention_with_features(
            self._open(), function, context, features
        )
        self._attention = function, context, features, *owners

    def _update_targets(self) -> None:
        """Gives the runtime what is registered now."""
        for name in self.plan.targets:
            target = find_target(name)
            if name in self._targets and self._targets[name][0] is target:
                continue
            forward, backward = (
                callback(
                    "tpo_custom_fn",
                    functools.partial(run, self.group.device),
                    self._failures.append,
                )
                for run in (target.run_forward, target.run_backward)
            )
            functions = struct("tpo_target_t", forward=forward, backward=backward)
            library.tpo_executable_set_target(self._open(), name.encode(), functions)
            self._targets[name] = target, forward, backward

    def _move_to(self, group_handle: Any) -> Any:
        """Returns the runtime's group that it is then on. A graph has fixed addresses in one."""
        if self.is_closed:
            return None
        if not self._is_captured:
            moved = ffi.new("tpo_executable_t **")
            library.tpo_executable_copy(self._handle[0], group_handle, moved)
            _destroy(self._handle)
            self._handle[0], self._group_handle = moved[0], group_handle
            self._targets.clear()
            if self._attention:
                self._set_attention(*self._attention)
        return self._group_handle

    def _open(self) -> Any:
        if not (handle := self._handle[0]):
            raise ArgumentError("the executable or its group is closed; make another")
        return handle

    @contextlib.contextmanager
    def _counting_refusals(self, tag: Tag | None) -> Iterator[None]:
        """A rank that goes on after a refusal may have skipped a batch that the others launch."""
        try:
            yield
        except ArgumentError:
            self.group._refusals += tag is None
            raise

    def _own_tag(self, inputs: Tensors = ()) -> Tag:
        content = 0
        if self.group.device.type == "cpu" and self.group.size > 1:
            for tensor, info in zip(inputs, self.signature.inputs, strict=False):
                is_ids = info.rows == Rows.BATCH and info.dtype == "i32"
                if tensor is not None and (is_ids or info.rows == Rows.SINGLE):
                    content = zlib.crc32(host_bytes(tensor.data_ptr(), tensor.nbytes), content)
        return self._serial, self.group._refusals << 32 | content

    def _call(self, function: Callable[..., None], tag: Tag, *arguments: object) -> None:
        group, handle = self.group, self._open()
        device = group.device
        stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
        self._update_targets()
        group._guard.threads.add(threading.get_ident())
        group._begin(tag)
        try:
            function(handle, *arguments, stream)
        except Error:
            if not self._failures:
                raise
        if self._failures:  # Outside the handler, so that it keeps its own cause and context.
            raise self._failures.pop()
        group.launches += 1
        group._refusals = 0
        set_recovering(False)
        group.check()

    def _rows(self, batch: Batch) -> dict[int, int]:
        self.plan.check_batch(batch)
        shard = batch.rows_of(self.group.rank, self.group.size)
        return {
            Rows.SHARD: shard.stop - shard.start,
            Rows.BATCH: batch.tokens,
            Rows.SINGLE: 1,
            Rows.LOGITS: batch.tokens if batch.logit_rows is None else len(batch.logit_rows),
        }

    def _addresses(
        self,
        kind: str,
        tensors: SomeTensors,
        infos: Sequence[TensorInfo],
        rows: Mapping[int, int],
        are_sums: bool = False,
    ) -> Any:
        if isinstance(tensors, torch.Tensor) or len(tensors) != len(infos):
            names = ", ".join(info.name for info in infos[:4]) + ", ..." * (len(infos) > 4)
            raise ArgumentError(f"the plan takes a list of {len(infos)} tensors for: {names}")
        addresses, device = ffi.new(_ADDRESSES, len(infos)), self.group.device
        for index, info in enumerate(infos):
            tensor: Any = tensors[index]
            if tensor is None or (are_sums and not info.has_gradient):
                continue  # The library refuses a null pointer that it needs.
            count = rows.get(info.rows, info.rows)
            dtype = torch.float32 if are_sums else DTYPES[info.dtype]
            try:
                addresses[index] = address_of(tensor, count, info.columns, dtype, device)
            except ArgumentError as error:
                raise ArgumentError(f"{kind} {info.name} {error}") from None
        return addresses

    def _tensors(
        self,
        rows: Mapping[int, int],
        inputs: SomeTensors,
        outputs: SomeTensors,
        weights: Tensors | Weights,
    ) -> tuple[Any, object]:
        """And what to hold until the launch. The allocator orders the reuse of the scratch."""
        if not isinstance(weights, Weights):
            weights = self.bind(weights)
        elif weights.infos is not self.signature.weights:
            weights = self.bind(weights.tensors)
        scratch_bytes = self.plan.scratch_bytes
        if self.plan.summary is not None:  # One from a file may have been laid out by hand.
            scratch_bytes = self.plan.scratch_bytes_for(rows[Rows.BATCH])
        scratch = allocate_block(scratch_bytes, self.group.device)
        read = self._addresses("input", inputs, self.signature.inputs, rows)
        written = self._addresses("output", outputs, self.signature.outputs, rows)
        tensors = struct(
            "tpo_tensors_t",
            inputs=read,
            outputs=written,
            weights=weights.addresses,
            scratch=scratch.data_ptr(),
            scratch_bytes=scratch_bytes,
        )
        return tensors, (read, written, weights, scratch)

    def _block(self, saved: torch.Tensor) -> tuple[int, int]:
        count = saved.numel() if isinstance(saved, torch.Tensor) else 0
        try:
            return address_of(saved, count, 1, torch.uint8, self.group.device), count
        except ArgumentError as error:
            raise ArgumentError(f"saved {error}") from None


def _destroy(handle: Any) -> None:
    library.tpo_executable_destroy(handle[0])
    handle[0] = ffi.NULL
