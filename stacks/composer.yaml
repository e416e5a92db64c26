# MosaicML's Composer and LLM Foundry: eager PyTorch with FSDP and FlashAttention.
version: 1
base: tpo
attention: portable

time:
  attention_efficiency: 0.62  # fitted, from 0.7
  row_traffic: 2.52           # fitted, from 2.5
  background_cost: 0.17       # fitted, from 0.15
  optimizer_bytes: 63.5       # fitted, from 60
  dense_layer_host_us: 2500   # estimate
  expert_layer_host_us: 7000  # estimate
  expert_efficiency: 0.8      # estimate

memory:
  casts_weights: true
  logit_bytes: 6              # estimate
  working_set: 1.5            # estimate
