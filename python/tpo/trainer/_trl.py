"""Lets TRL's SFT, DPO and GRPO trainers take a sharded model. Others pass through unchanged."""

from __future__ import annotations

import dataclasses
import functools
import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import MethodType
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from trl.trainer import base_trainer, utils

from tpo.errors import ArgumentError
from tpo.models import ShardedCausalLM
from tpo.models._shard import shard_like
from tpo.models._sharded import find_sharded
from tpo.trainer._trainer import TrainerMixin

_MODULES = tuple(f"trl.trainer.{name}_trainer" for name in ("sft", "dpo", "grpo"))
#: Settings that a sharded model cannot honour, with the way out.
_REFUSED = {
    "use_vllm": "the model generates by itself",
    "use_transformers_continuous_batching": "the model generates with a DynamicCache",
    "use_transformers_paged": "the model generates with a DynamicCache",
    "cache_implementation": "the model generates with a DynamicCache",
    "use_liger_kernel": "the plans have kernels of their own",
    "activation_offloading": "gradient_checkpointing saves memory too",
    "cast_lm_head_to_fp32": "the head computes in the type of the model",
    "precompute_ref_log_probs": "the reference model is sharded too",
    "neftune_noise_alpha": "a plan draws no random numbers",
}


def install() -> None:
    trainer = getattr(base_trainer, "_BaseTrainer", None) or base_trainer.BaseTrainer
    construct = trainer.__init__

    @functools.wraps(construct)
    def wrapped(self: Any, *arguments: Any, **keywords: Any) -> None:
        if find_sharded(keywords.get("model", next(iter(arguments), None))) is not None:
            _adopt(self, keywords.get("args", next(iter(arguments[1:]), None)))
        construct(self, *arguments, **keywords)

    def create(kind: type, *arguments: Any, **keywords: Any) -> Any:
        """A trainer applies PEFT first, and only later sets each dropout to 0."""
        sharded = find_sharded(keywords.get("model", next(iter(arguments), None)))
        given = *arguments, keywords.get("args")
        if sharded is not None and any(getattr(each, "disable_dropout", False) for each in given):
            sharded._settings = dataclasses.replace(sharded._settings, allows_dropout=True)
        return object.__new__(kind)

    trainer.__init__, trainer.__new__ = wrapped, staticmethod(create)


def _adopt(trainer: Any, arguments: Any) -> None:
    """Before `transformers.Trainer` sets it up."""
    kind: Any = type(trainer)
    module = next((each.__module__ for each in kind.__mro__ if each.__module__ in _MODULES), None)
    if module is None:
        if isinstance(trainer, TrainerMixin):
            return
        raise ArgumentError(
            f"of TRL's trainers, tpo runs SFT, DPO and GRPO, and not {kind.__name__}"
        )
    names: Any = sys.modules[module]
    if not hasattr(names, "add_fused_lm_head"):
        raise ArgumentError(f"tpo needs TRL 1.21, and not {sys.modules['trl'].__version__}")
    for name, reason in _REFUSED.items():
        if getattr(arguments, name, None) not in (None, False, "dynamic"):
            raise ArgumentError(f"a sharded model does not take {name}, since {reason}; unset it")
    if (arguments.gradient_checkpointing_kwargs or {}).get("selective"):
        raise ArgumentError('for selective checkpointing, give tpo.shard recompute="selective"')
    if getattr(trainer, "tools", None) or getattr(trainer, "environment_factories", None):
        raise ArgumentError(
            "each rank would call the tools; leave out tools and environment_factory"
        )
    names.add_fused_lm_head = _add_fused_lm_head
    trainer.__class__ = _derive(_Grpo if module.endswith("grpo_trainer") else _Trl, kind)


@functools.cache
def _derive(mixin: type, kind: type) -> type:
    return type(kind.__name__, (mixin, kind), {"__module__": kind.__module__})


def _add_fused_lm_head(
    model: Any,
    temperature: float = 1.0,
    cast_lm_head_to_fp32: bool = False,
    outputs: tuple[str, ...] = ("log_probs",),
) -> None:
    """TRL's own would gather the head's weight, and score all tokens on every rank."""
    if not isinstance(model, ShardedCausalLM):
        if find_sharded(model) is not None:
            raise ArgumentError(
                f"under TRL, tpo runs causal language models, not {type(model).__name__}"
            )
        utils.add_fused_lm_head(model, temperature, cast_lm_head_to_fp32, outputs)
        return
    # Unbound, since a copy of the model must compute with its own weights.
    bound: Any = model.forward
    is_method = getattr(bound, "__self__", None) is model
    previous = bound.__func__ if is_method else lambda _, *given, **named: bound(*given, **named)
    extras = [each for each in outputs if each not in ("log_probs", "entropy")]

    @functools.wraps(type(model).forward)
    def forward(self: Any, *arguments: Any, fused_lm_head: bool = False, **keywords: Any) -> Any:
        if not fused_lm_head:
            return previous(self, *arguments, **keywords)
        keywords |= {"return_log_probs": True, "temperature": temperature, "token_scores": extras}
        keywords |= {"return_logits": False, "use_cache": False, "return_dict": True}
        output = previous(self, *arguments, **keywords)
        # TRL leaves out the first label, which nothing predicts.
        scored = slice(1 if keywords.get("shift_labels") is None else 0, None)
        found = {name: output[name][..., scored] for name in {"log_probs", *outputs}}
        mask = output.is_scored[..., scored]
        return utils.FusedCausalLMOutput(loss=output.loss, label_mask=mask, **found)

    vars(model)["forward"] = MethodType(forward, model)


class _Trl(TrainerMixin):
    """TRL's code sees each group as one process, and so no tensor parallelism."""

    _reference: Any = None

    def get_tp_size(self) -> int:
        return 1

    def get_total_train_batch_size(self, args: Any) -> int:
        return int(super().get_total_train_batch_size(args) // self.model.group.size)

    @property
    def ref_model(self) -> Any:
        return self._reference

    @ref_model.setter
    def ref_model(self, model: Any) -> None:
        """One that TRL has loaded, or was given whole, is sharded as the policy is."""
        is_whole = model is not None and find_sharded(model) is None
        self._reference = shard_like(model, find_sharded(self.model)) if is_whole else model

    def _with_logits(self, inputs: Any) -> Any:
        """Only a `compute_loss` of the user's may need them."""
        is_own = not self.compute_loss.__module__.startswith("trl.")
        return super()._with_logits(inputs) if is_own and isinstance(inputs, dict) else inputs


class _Grpo(_Trl):
    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        arguments, groups = self.args, self.accelerator.num_processes
        # The config has counted every rank as a device.
        sizes = [("train", arguments.steps_per_generation, arguments.num_generations)]
        if arguments.eval_strategy != "no":
            sizes.append(("eval", 1, arguments.num_generations_eval or arguments.num_generations))
        for mode, steps, generations in sizes:
            total = getattr(arguments, f"per_device_{mode}_batch_size") * groups * steps
            if total % generations:
                raise ArgumentError(
                    f"the {groups} groups generate {total} completions at a time, which is no "
                    f"multiple of num_generations={generations}; raise "
                    f"per_device_{mode}_batch_size, which counts for a whole group"
                )
        total = arguments.per_device_train_batch_size * groups * arguments.steps_per_generation
        if total != arguments.generation_batch_size and self.accelerator.is_main_process:
            # By now the config no longer says which of its two settings was given.
            warnings.warn(
                f"tpo: generation_batch_size is {total}, and not "
                f"{arguments.generation_batch_size}, since a group counts as one device; "
                "steps_per_generation sets it",
                stacklevel=1,
            )
        arguments.generation_batch_size = total
        self._warn_of_capacity()

    def _warn_of_capacity(self) -> None:
        """Whether a batch is too large depends on what is sampled, perhaps hours later."""
        rows, length = self.args.per_device_train_batch_size, self.args.max_completion_length
        sharded: Any = find_sharded(self.model)
        capacity = sharded._current_calls()[0][0].plan.max_tokens
        if length and rows * length >= capacity and self.accelerator.is_main_process:
            warnings.warn(
                f"tpo: {rows} completions of up to {length} tokens and their prompts may exceed "
                f"max_tokens={capacity}, which would stop training; give tpo.shard at least "
                f"max_tokens={rows} * (the longest prompt + {length})",
                stacklevel=1,
            )

    def _generate(self, *arguments: Any, **keywords: Any) -> Any:
        """PEFT's `generate` goes round accelerate's autocast, and a GPU has no float32 plans."""
        with self.accelerator.autocast() if self.args.device.type == "cuda" else nullcontext():
            return super()._generate(*arguments, **keywords)

    def _generate_and_score_completions(self, *arguments: Any, **keywords: Any) -> Any:
        with _gathering_over(self.accelerator.leaders):
            return super()._generate_and_score_completions(*arguments, **keywords)

    def _load_optimizer_and_scheduler(self, checkpoint: str) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if (path := Path(checkpoint, "entropy_ctrl_state.json")).is_file():
            state = json.loads(path.read_bytes())
            self.entropy_coef = state["entropy_coef"]
            self._last_world_entropy = state["last_world_entropy"]


@contextmanager
def _gathering_over(leaders: list[int]) -> Iterator[None]:
    """GRPO gathers rewards over all ranks. Each group's first then speaks for it, so its ranks get
    the same rewards even from a function that draws random numbers."""
    names: Any = sys.modules["trl.trainer.grpo_trainer"]
    world = dist.get_world_size() if dist.is_initialized() else 1
    gather_all, gather_all_objects = names.gather, names.gather_object

    def gather(tensor: torch.Tensor) -> torch.Tensor:
        everyone: torch.Tensor = gather_all(tensor).unflatten(0, (world, -1))
        return everyone[leaders].flatten(0, 1)

    def gather_object(items: list[Any]) -> list[Any]:
        everyone = gather_all_objects([items])
        return [each for rank in leaders for each in everyone[rank]]

    with mock.patch.multiple(names, gather=gather, gather_object=gather_object):
        yield
