# The 500 W H100 with 96 GB of HBM2e on which torchtitan's benchmarks ran.
version: 1
base: h100-sxm

gpu:
  memory_gib: 95            # pytorch/torchtitan@b5bcd76c6, benchmarks/llama3_h100_202412_torchtitan.md
  memory_gb_per_s: 2400     # the same

gemm:
  throttle_loss: 0          # not measured; tflops is a sustained rate
  tflops: 650               # the main loop; whole GEMMs reach 573 to 621 in yifuwang/symm-mem-recipes

fused:
  tflops: 650               # the same, as an estimate
  chain_tflops: 610         # estimate

training:
  sustained_share: 0.882      # fitted, from 0.95
