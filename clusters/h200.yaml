# H200 SXM, eight to a node on NVSwitch. It has the H100's SMs and NVLink, and faster memory.
version: 1
base: h100-sxm

gpu:
  memory_gib: 141           # nominal; ai-dynamo/aiconfigurator, systems/h200_sxm.yaml
  memory_gb_per_s: 4800     # the same

# What tpo-profile wrote on one H200 with CUDA 13.0.
gemm:
  tflops: 788.643
  launch_us: 4.416
  wave_us: 1.718
  throttle_loss: 0.2        # ...except this, which is fitted to whole layers

fused:
  tflops: 851.864
  chain_tflops: 728.801

kernel:
  memory_efficiency: 0.84
  launch_us: 3.262
