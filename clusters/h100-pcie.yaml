# H100 PCIe 80 GB, with no NVLink bridge.
version: 1
base: h100-sxm

gpu:
  sms: 114                  # lijun99/GPU-Resources
  memory_gib: 80            # nominal; ai-dynamo/aiconfigurator, systems/h100_pcie.yaml
  memory_gb_per_s: 2000     # the same

gemm:
  throttle_loss: 0          # not measured; tflops is a sustained rate
  tflops: 530               # estimate: 70% of the 756.5 peak

fused:
  tflops: 530               # the same estimate
  chain_tflops: 500         # estimate

training:
  sustained_share: 0.9        # estimate: gemm.tflops already allows for its power limit

peer_copy:
  gb_per_s: 46              # estimate: host copies over PCIe 5 measure 46 to 53

node_link:
  kind: pcie

# No measured curves: collectives follow the peer-copy figures.
collectives: {}

direct:
  available: false          # loads from a peer wait too long on PCIe
