# H800 SXM: an H100 with 200 GB/s of NVLink each way instead of 450 (alibaba/InferSim).
version: 1
base: h100-sxm

peer_copy:
  gb_per_s: 156             # estimate: the share of NVLink that an H100 reaches

# No measured curves: collectives follow the peer-copy figures. That agrees with the 583 us for an
# all-gather of 96 MiB on eight GPUs in bytedance/flux@239a13d25.
collectives: {}
