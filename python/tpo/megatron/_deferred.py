"""The spec for `--spec`, which Megatron-LM imports by name before any model or config exists."""

import inspect
from typing import Any

from megatron.core.models.gpt import gpt_model
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules

from tpo.errors import ArgumentError
from tpo.megatron._modules import TorchNorm
from tpo.megatron._settings import SettingError
from tpo.megatron._spec import block_spec

#: What `GPTModel` and `block_spec` both take.
_MODEL_ARGUMENTS = (
    "position_embedding_type",
    "rotary_base",
    "rotary_percent",
    "rope_scaling",
    "rope_scaling_factor",
    "seq_len_interpolation_factor",
    "vp_stage",
)


class DeferredSpec(TransformerBlockSubmodules):  # type: ignore[misc]
    """Calls `block_spec` with `options` when a `GPTModel` builds its layers from it.

    The config, the positions and the pipeline stage are that model's. `max_tokens` defaults to the
    micro-batch of Megatron-LM's arguments, and `names` to the config's `transformer_impl`.

    It is not callable, since builders that call a spec disagree on the arguments. They all hand
    any other spec to `GPTModel` as it is.
    """

    layer_norm = TorchNorm

    def __init__(self, **options: Any) -> None:
        for name in ("config", "pp_rank", *_MODEL_ARGUMENTS):
            if name in options:
                raise ArgumentError(f"{name} follows from the GPTModel; leave it out")
        self.options = options

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"tpo.megatron.DeferredSpec({listed})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeferredSpec) and self.options == other.options

    def to_cfg_dict(self) -> dict[str, str]:
        """What Megatron-LM records in a checkpoint. It rejects a `_target_` outside Megatron."""
        return {"spec": repr(self)}

    @property
    def layer_specs(self) -> Any:
        model = _arguments_of_model()
        config, groups = model["config"], model["pg_collection"]
        names = "transformer_engine" if config.transformer_impl == "transformer_engine" else "local"
        options = {"names": names, **{name: model[name] for name in _MODEL_ARGUMENTS}}
        if stages := getattr(groups, "pp", None):
            options["pp_rank"] = stages.rank()
        job = _arguments_of_job()
        for name in ("use_megatron_fsdp", "use_torch_fsdp2"):
            if getattr(job, name, False):
                raise SettingError(f"tpo cannot honour {name}; give --use-distributed-optimizer")
        if "max_tokens" not in self.options:
            options["max_tokens"] = _max_tokens_of(job, config)
        return block_spec(config, **options | self.options).layer_specs


def _arguments_of_model() -> dict[str, Any]:
    """Megatron tells a spec nothing, and its builders pass on different flags in each release."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is vars(gpt_model) and frame.f_code.co_name == "__init__":
            return dict(frame.f_locals)
    raise SettingError(
        "tpo cannot honour a use of this spec outside GPTModel's decoder, as by mtp_num_layers or "
        "another kind of model; leave that out, or use tpo.megatron.block_spec"
    )


def _arguments_of_job() -> Any:
    """None where Megatron-LM is not installed, or has not parsed a command line."""
    try:
        from megatron.training import get_args

        return get_args()
    except (ImportError, AssertionError):
        return None


def _max_tokens_of(job: Any, config: Any) -> int:
    if job is None:
        raise SettingError(
            "Megatron-LM's arguments are not set, so the size of a micro-batch is unknown; use "
            "tpo.megatron.DeferredSpec(max_tokens=...)"
        )
    sequences = max(job.micro_batch_size, getattr(job, "eval_micro_batch_size", None) or 0)
    return int(sequences * -(-job.seq_length // config.context_parallel_size))
