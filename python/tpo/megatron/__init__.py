"""Runs the transformer layers of stock megatron-core through compiled plans."""

from tpo.megatron._deferred import DeferredSpec
from tpo.megatron._optimizers import guard_megatrons_optimizers
from tpo.megatron._settings import SettingError
from tpo.megatron._spec import block_spec

__all__ = ["DeferredSpec", "SettingError", "block_spec", "spec"]

#: For Megatron-LM's `--spec tpo.megatron spec`.
spec = DeferredSpec()

guard_megatrons_optimizers()
