# Megatron-Core with Transformer Engine, also under NeMo and Megatron-Bridge.
version: 1
base: tpo
hides_backward_sums: true
overlaps_plain_pipeline: false

time:
  ring_efficiency: 0.9        # estimate
  row_traffic: 2.81           # fitted, from 2.5
  fp8_cast_bytes: 2           # estimate: most casts join the kernel before them
  collective_efficiency: 0.868 # fitted, from 0.9
  optimizer_bytes: 50         # fitted, from 40
  dense_layer_host_us: 2500   # estimate
  collective_host_us: 329     # fitted, from 200
  expert_layer_host_us: 8980  # fitted, from 7000
  expert_efficiency: 0.716    # fitted, from 0.8

memory:
  keeps_placeholders: true
  regathers: true
  logit_bytes: 2              # its fused loss writes the gradient over the logits
