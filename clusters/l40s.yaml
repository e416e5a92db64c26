# L40S on PCIe 4, with peer access between all cards.
version: 1
base: h100-sxm

gpu:
  sms: 142                  # lijun99/GPU-Resources
  memory_gib: 45            # usable, of a nominal 48
  memory_gb_per_s: 864      # ai-dynamo/aiconfigurator, systems/l40s.yaml

gemm:
  throttle_loss: 0          # not measured; tflops is a sustained rate
  thin_rows: 0              # the kernel is for Hopper
  tflops: 258               # the best measured bf16 GEMM; ai-dynamo/aiconfigurator

fused:
  available: false          # the kernel is for Hopper

training:                   # estimates
  host_gb_per_s: 23           # estimate: PCIe 4 has half the rate of PCIe 5
  sustained_share: 0.8        # its median large GEMM reaches 207 TFLOP/s; ai-dynamo/aiconfigurator
  tuned_attention: 0.7        # as on the A100, whose instructions it has
  portable_attention: 0.7

peer_copy:
  gb_per_s: 19.6            # NCCL's bus bandwidth on two cards; ai-dynamo/aiconfigurator@095f58a51

node_link:
  kind: pcie

network:                    # estimates
  line_rate: 200Gbit/s
  nics_per_node: 2

# That source's curves for four and eight cards come from one badly connected machine (4.7 and
# 1.2 GB/s), so collectives follow the peer-copy figures instead.
collectives: {}

direct:
  available: false          # loads from a peer wait too long on PCIe
