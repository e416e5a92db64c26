# A complete version 1 profile, which every later tpo must still read. Its figures are round, so
# that tests can work out times by hand: memory moves 1,000 bytes a microsecond, a peer link 100,
# and each SM does 1,000 operations.
version: 1
gpus_per_node: 4
gpu: {sms: 4, memory_gib: 2, memory_gb_per_s: 2}
gemm:
  tflops: 0.004
  launch_us: 3
  wave_us: 1
  tiles: [[10, 20, 1.0], [5, 5, 0.5]]
kernel: {memory_efficiency: 0.5, launch_us: 2}
attention: {efficiency: 0.25, launch_us: 7, sequence_tokens: 99}
sync: {event_us: 1, signal_us: 2, signal_per_peer_us: 0, wait_us: 3, wait_per_peer_us: 0}
host:
  gemm_us: 0.5
  kernel_us: 0.25
  attention_us: 0.75
  event_record_us: 0.01
  event_wait_us: 0.02
  send_us: 0.3
  per_copy_us: 0.1
  signal_us: 0.2
  wait_us: 0.4
  collective_us: 0.6
peer_copy: {gb_per_s: 0.1, latency_us: 4, per_copy_us: 1}
node_link: {kind: nvlink, hop_us: 1, in_switch_efficiency: 0.5, in_switch_us: 20}
network:  # half of each frame is payload, so a NIC moves 10 bytes a microsecond
  kind: tcp
  line_rate: 160Mbit/s
  nics_per_node: 4
  mtu: 602
  overlay_bytes: 230
  efficiency: 1
  pair_gb_per_s: 0
  latency_us: 30
collectives:
  all_gather:
    4: [[1000, 10], [16000, 40]]
    2: [[1000, 5], [4000, 20]]
  all_reduce:
    2x4: [[1000, 500]]
link_scale: 1
