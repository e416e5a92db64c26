# Megatron-Core with Transformer Engine, also under NeMo and Megatron-Bridge.
version: 1
base: tpo
hides_backward_sums: true

time:
  ring_efficiency: 0.9        # estimate
  row_traffic: 2.2            # fitted, from 1.8
  fp8_cast_bytes: 1.76        # fitted, from 2
  collective_efficiency: 0.85 # fitted, from 0.9
  background_cost: 0.135      # fitted, from 0.15
  optimizer_bytes: 50.9       # fitted, from 40
  dense_layer_host_us: 2500   # estimate
  collective_host_us: 250     # fitted, from 200
  expert_layer_host_us: 8720  # fitted, from 7000
  expert_efficiency: 0.643    # fitted, from 0.8

memory:
  keeps_placeholders: true
  regathers: true
  logit_bytes: 1.85           # fitted, from 2
  working_set: 0.48           # fitted, from 0.5
