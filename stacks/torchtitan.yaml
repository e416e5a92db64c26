# torchtitan with torch.compile on each layer, FSDP2 and torchao's Float8.
version: 1
base: tpo
attention: portable
selective_recompute: alternate-gemms
stops_recompute_early: true

time:
  gemm_efficiency: 1.0        # fitted, from 1.0
  attention_efficiency: 1.0   # fitted, from 1.0
  row_traffic: 1.5            # fitted, from 1.5
  fp8_cast_bytes: 4.0         # fitted, from 4.0
  collective_efficiency: 0.9  # fitted, from 0.9
  background_cost: 0.15       # fitted, from 0.15
  dense_layer_host_us: 2500   # estimate
  expert_layer_host_us: 7000  # estimate
  expert_efficiency: 0.8      # estimate

memory:
  casts_weights: true
  logit_bytes: 12             # fitted, from 12
  working_set: 1.5            # fitted, from 1.5
  reserved_ratio: 1.0         # what it logs is the reserved memory
