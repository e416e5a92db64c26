# GeForce RTX 4090 on PCIe 4.
version: 1
base: l40s

gpu:
  sms: 128                  # gigagpu.com
  memory_gib: 24            # nominal; waredb.com
  memory_gb_per_s: 1008     # the same

gemm:
  tflops: 157               # estimate: 95% of the 165.2 peak with f32 accumulation

training:
  sustained_share: 0.95       # estimate: it is far from its power limit

peer_copy:
  gb_per_s: 10              # estimate: with no peer access, a copy crosses PCIe twice

node_link:
  kind: host
