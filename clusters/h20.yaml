# H20, eight to a node on NVSwitch. It has the H100's NVLink, whose curves serve as an estimate.
version: 1
base: h100-sxm

gpu:
  sms: 78                   # alibaba/InferSim, hardware/gpu.py
  memory_gib: 96            # nominal; ByteDance-Seed/Triton-distributed
  memory_gb_per_s: 4000     # the same

gemm:
  throttle_loss: 0          # not measured; tflops is a sustained rate
  tflops: 140               # estimate: 95% of the 148 peak, as fp8 GEMMs reach in InferSim

fused:
  tflops: 140               # the same estimate
  chain_tflops: 140         # estimate

training:                   # estimates: it is far from its power limit, and from its memory's
  sustained_share: 1.0
  fp8_speedup: 2.0
  tuned_attention: 0.85
  portable_attention: 0.6
