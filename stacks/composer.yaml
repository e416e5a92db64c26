# MosaicML's Composer and LLM Foundry: eager PyTorch with FSDP and FlashAttention.
version: 1
base: tpo
attention: portable

time:
  gemm_efficiency: 1.0        # fitted, from 1.0
  attention_efficiency: 0.8   # fitted, from 0.8
  row_traffic: 2.5            # fitted, from 2.5
  background_cost: 0.15       # fitted, from 0.15
  optimizer_bytes: 60         # fitted, from 60
  dense_layer_host_us: 2500   # estimate
  expert_layer_host_us: 7000  # estimate
  expert_efficiency: 0.8      # estimate

memory:
  casts_weights: true
  logit_bytes: 6              # estimate
  working_set: 1.5            # estimate
