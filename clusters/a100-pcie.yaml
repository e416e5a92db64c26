# A100 PCIe 80 GB, with no NVLink bridge.
version: 1
base: a100-sxm

gpu:
  memory_gb_per_s: 1935     # ai-dynamo/aiconfigurator, systems/a100_pcie.yaml

gemm:
  tflops: 253               # the best measured bf16 GEMM; stas00/ml-engineering

peer_copy:
  gb_per_s: 19.6            # estimate: as two L40S reach on PCIe 4

node_link:
  kind: pcie

# No measured curves: collectives follow the peer-copy figures.
collectives: {}

direct:
  available: false          # loads from a peer wait too long on PCIe
