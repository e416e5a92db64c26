version: 1
base: h100-sxm
link_scale: 1000
