# Megatron-Core with Transformer Engine, also under NeMo and Megatron-Bridge.
version: 1
base: tpo

time:
  attention_efficiency: 1.0   # its kernels are those that a profile's tuned_attention describes
  row_traffic: 1.8            # fitted, from 1.8
  fp8_cast_bytes: 2.0         # fitted, from 2.0
  collective_efficiency: 0.85 # fitted, from 0.85
  background_cost: 0.15       # fitted, from 0.15
  optimizer_bytes: 40         # fitted, from 40
  dense_layer_host_us: 2500   # fitted, from 2500
  expert_layer_host_us: 7000  # fitted, from 7000
  expert_efficiency: 0.8      # fitted, from 0.8

memory:
  keeps_placeholders: true
  regathers: true
  logit_bytes: 2.0            # fitted, from 2.0
  working_set: 0.5            # fitted, from 0.5
