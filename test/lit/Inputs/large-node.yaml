version: 1
base: h100-sxm
gpus_per_node: 32
