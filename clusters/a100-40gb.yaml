# A100 SXM4 40 GB: the 80 GB card with less and slower memory.
version: 1
base: a100-sxm

gpu:
  memory_gib: 40            # nominal; NVIDIA's A100 data sheet
  memory_gb_per_s: 1555     # the same
