# H100 SXM5 80 GB, eight to a node on NVSwitch. docs/cost-model.md explains the keys.
# The other built-in profiles take from this one whatever they do not state.
version: 1
gpus_per_node: 8

gpu:
  sms: 132                  # stas00/ml-engineering, compute/accelerator
  memory_gib: 80            # nominal; ai-dynamo/aiconfigurator, systems/h100_sxm.yaml
  memory_gb_per_s: 3350     # the same

# "Profiled" figures are what tpo-profile wrote on one H100 with CUDA 13.0. "Fitted" and "measured"
# ones come from `benchmarks/gpu --json` on such a GPU. No link figure comes from either.
gemm:
  tflops: 828.591           # profiled: the main loop alone, at the clock that a layer sustains
  launch_us: 4.352          # profiled
  wave_us: 2.661            # profiled
  tiles: [                  # [rows, columns, efficiency]; fitted
    [128, 320, 1.0], [256, 160, 1.0], [192, 208, 1.0], [192, 192, 1.0], [192, 176, 1.0],
    [128, 256, 1.0], [192, 160, 1.0], [128, 224, 1.0], [192, 144, 1.0], [128, 208, 1.0],
    [128, 192, 1.0], [128, 176, 1.0], [128, 160, 1.0], [128, 144, 1.0], [128, 128, 0.99],
    [128, 112, 0.99], [128, 96, 0.99], [128, 80, 0.97], [128, 64, 0.95], [128, 48, 0.87],
    [64, 64, 0.82], [64, 48, 0.73], [64, 32, 0.58]]
  throttle_loss: 0.12       # fitted, as are the next
  throttle_onset_us: 1000
  thin_rows: 64
  thin_efficiency: 0.85
  thin_launch_us: 2.0

fused:
  available: true
  in_auto: true
  tflops: 877.515           # profiled
  chain_tflops: 735.659     # profiled
  launch_us: 10.0           # fitted to whole regions, as is all else unmarked here
  wave_us: 1.2
  tiles: [                  # [columns, efficiency]; each has 256 rows and takes two SMs
    [256, 1.0], [224, 0.985], [192, 0.98], [160, 0.96], [128, 0.91], [96, 0.76], [64, 0.58]]
  spare_sms: 2
  row_kernel_speed: 0.4     # measured in a timeline of a fused region
  row_kernel_loss: 0.2
  edge_us: 6.0
  beacon_us: 2.0
  host_us: 5.133            # profiled

direct:
  available: true
  hop_us: 2.0               # an assumption about NVLink
  edge_us: 2.2              # fitted to whole layers on an H200, as are the next
  row_us: 4.5
  gradient_us: 28.0
  launch_us: 1.0
  host_us: 2.0

kernel:
  memory_efficiency: 0.866  # profiled
  launch_us: 3.386          # profiled
  contention: 0.5           # fitted

attention:
  efficiency: 0.67          # measured: cuDNN takes 258 us for 4 x 4,096 tokens and 8 heads
  launch_us: 15.0           # fitted to whole layers on an H200, as is the next
  tile_us: 3.5
  sequence_tokens: 4096     # an assumption about the workload

training:                   # read by tpo advise only; docs/accuracy.md says what they are fitted to
  host_gb_per_s: 46           # estimate: host copies over PCIe 5 measure 46 to 53
  sustained_share: 0.818      # fitted, from 0.85
  fp8_speedup: 1.75           # fitted, from 1.8
  tuned_attention: 0.757      # fitted, from 0.7
  portable_attention: 0.412   # fitted, from 0.45

sync:                       # profiled
  event_us: 1.021
  signal_us: 0.9
  signal_per_peer_us: 0.623
  wait_us: 0.899
  wait_per_peer_us: 0.167
  send_us: 2.0              # ...except this, which is fitted

host:                       # profiled
  gemm_us: 9.574
  kernel_us: 3.838
  attention_us: 20.0        # ...except this estimate
  event_record_us: 0.21
  event_wait_us: 0.21
  send_us: 1.137
  per_copy_us: 0.551
  signal_us: 1.197
  wait_us: 1.19
  collective_us: 9.772      # two barriers and a batch of copies

peer_copy:
  gb_per_s: 350             # estimate; copy engines peak at 369 (ParallelKittens, arXiv 2511.13940)
  latency_us: 4.5           # measured: one small copy takes about 5 us...
  per_copy_us: 0.5          # ...of which this part is an estimate

doubt:
  copy_us: 1.9              # up to 2.3 us a copy, as host time; meta-pytorch/torchcomms 2195
  hop_us: 2.0               # an assumption
  host_factor: 2.0          # measured on shared hosts, from one minute to the next

node_link:                  # its rate and latency are those of peer_copy
  kind: nvlink
  hop_us: 0.85              # fitted to the smallest sizes of the curves below
  in_switch_efficiency: 0.82  # fitted to the largest all-reduce on eight GPUs below
  in_switch_us: 25.0        # estimate

network:                    # as in the 80-GPU log of xxrjun/nccl-tests-cluster@455de4f8d
  kind: infiniband
  line_rate: 400Gbit/s
  nics_per_node: 8
  efficiency: 0.92          # what that log's all-to-all reaches
  pair_gb_per_s: 15.2       # what its send/receive reaches
  latency_us: 15.0          # estimate

# Measured, NCCL 2.29.2: ai-dynamo/aiconfigurator@095f58a51. Ranks: [[bytes, us], ...].
collectives:
  all_gather:
    2: [[4096, 5.3], [32768, 6.3], [262144, 7.6], [1048576, 11.3], [2097152, 16.6],
        [4194304, 27.0], [8388608, 36.3], [16777216, 56.0], [33554432, 92.9],
        [67108864, 159.2], [134217728, 292.5], [268435456, 548.5], [536870912, 1038.6]]
    4: [[4096, 7.4], [32768, 8.8], [262144, 9.2], [1048576, 13.6], [2097152, 19.1],
        [4194304, 37.0], [8388608, 45.4], [16777216, 66.2], [33554432, 109.4],
        [67108864, 195.1], [134217728, 350.3], [268435456, 660.7], [536870912, 1267.5]]
    8: [[4096, 10.6], [32768, 13.1], [262144, 13.6], [1048576, 17.1], [2097152, 22.2],
        [4194304, 33.4], [8388608, 44.9], [16777216, 68.9], [33554432, 125.5],
        [67108864, 208.1], [134217728, 392.8], [268435456, 728.8], [536870912, 1401.5]]
  reduce_scatter:
    2: [[4096, 5.3], [32768, 6.2], [262144, 7.3], [1048576, 10.7], [2097152, 15.4],
        [4194304, 23.8], [8388608, 32.4], [16777216, 53.2], [33554432, 95.7],
        [67108864, 169.1], [134217728, 311.5], [268435456, 585.1], [536870912, 1077.9]]
    4: [[4096, 7.3], [32768, 8.0], [262144, 10.1], [1048576, 11.6], [2097152, 17.5],
        [4194304, 32.9], [8388608, 38.5], [16777216, 59.3], [33554432, 106.3],
        [67108864, 194.6], [134217728, 355.2], [268435456, 678.4], [536870912, 1299.8]]
    8: [[4096, 10.6], [32768, 11.5], [262144, 12.2], [1048576, 14.6], [2097152, 17.9],
        [4194304, 29.9], [8388608, 43.8], [16777216, 69.7], [33554432, 111.3],
        [67108864, 200.8], [134217728, 382.2], [268435456, 721.7], [536870912, 1399.4]]
  all_reduce:
    2: [[4096, 6.5], [32768, 7.1], [262144, 8.8], [1048576, 14.7], [2097152, 27.9],
        [4194304, 33.1], [8388608, 47.3], [16777216, 82.2], [33554432, 143.6],
        [67108864, 254.6], [134217728, 466.2], [268435456, 881.3], [536870912, 1686.4]]
    4: [[4096, 9.8], [32768, 11.2], [262144, 11.8], [1048576, 18.1], [2097152, 27.7],
        [4194304, 42.2], [8388608, 62.8], [16777216, 99.0], [33554432, 175.7],
        [67108864, 330.4], [134217728, 613.2], [268435456, 1181.0], [536870912, 2299.7]]
    8: [[4096, 16.0], [32768, 18.4], [262144, 19.1], [1048576, 25.4], [2097152, 38.2],
        [4194304, 50.5], [8388608, 78.9], [16777216, 121.9], [33554432, 199.8],
        [67108864, 324.5], [134217728, 578.7], [268435456, 1092.1], [536870912, 2111.1]]
  all_to_all:
    2: [[4096, 6.6], [65536, 12.0], [262144, 14.1], [1048576, 14.8], [2097152, 15.5],
        [4194304, 21.2], [8388608, 31.2], [16777216, 53.0], [33554432, 81.2], [67108864, 139.8],
        [134217728, 259.6], [268435456, 494.7], [536870912, 958.9]]
    4: [[4096, 7.6], [65536, 9.6], [262144, 14.3], [1048576, 15.6], [2097152, 17.4],
        [4194304, 24.8], [8388608, 39.3], [16777216, 68.9], [33554432, 110.9],
        [67108864, 192.3], [134217728, 364.8], [268435456, 702.3], [536870912, 1397.0]]
    8: [[4096, 7.5], [65536, 8.7], [262144, 12.9], [1048576, 15.6], [2097152, 18.6],
        [4194304, 26.2], [8388608, 41.4], [16777216, 75.7], [33554432, 124.9],
        [67108864, 221.3], [134217728, 402.4], [268435456, 763.9], [536870912, 1490.4]]
