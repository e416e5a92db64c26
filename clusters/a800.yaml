# A800 SXM: an A100 with 200 GB/s of NVLink each way instead of 300.
version: 1
base: a100-sxm

peer_copy:
  gb_per_s: 156             # estimate: the share of NVLink that an H100 reaches

# No measured curves: collectives follow the peer-copy figures.
collectives: {}
