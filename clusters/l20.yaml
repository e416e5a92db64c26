# L20 on PCIe 4. The L40S's links serve as an estimate.
version: 1
base: l40s

gpu:
  sms: 92                   # estimate, from an unattributed benchmark note
  memory_gib: 48            # nominal; ByteDance-Seed/Triton-distributed
  memory_gb_per_s: 864      # the same

gemm:
  tflops: 115               # the best GEMM in bytedance/flux@19831ca2d; the peak is 119

training:
  sustained_share: 0.95       # estimate: it is far from its power limit
