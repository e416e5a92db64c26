# H200 SXM, eight to a node on NVSwitch. It has the H100's SMs and NVLink, and faster memory.
version: 1
base: h100-sxm

gpu:
  memory_gib: 141           # nominal; ai-dynamo/aiconfigurator, systems/h200_sxm.yaml
  memory_gb_per_s: 4800     # the same
