#!/usr/bin/env bash
# quick_gpu.sh BUILD: the quick set of scripts/test, from the test programs that BUILD holds.
# It needs no compiler, so BUILD/test may be a copy from another machine.
set -euo pipefail
programs=$1/test/bin
export TPO_REQUIRE_GPU=1 TPO_PLANS_DIR=$1/test/runtime/transport
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
jobs=()

# begin PROGRAM FILTER [SHARDS]
begin() {
  local shard shards=${3:-1}
  for ((shard = 0; shard < shards; ++shard)); do
    GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard \
      "$programs/$1" --gtest_brief=1 "--gtest_filter=$2" >"$logs/${#jobs[@]}" 2>&1 &
    jobs+=($!)
  done
}

status=0
finish() {
  local index
  for index in "${!jobs[@]}"; do
    wait "${jobs[index]}" && ! grep -q '\] 0 tests from' "$logs/$index" || status=1
    cat "$logs/$index"
  done
  jobs=()
}

begin CudaTests '*' 6
begin KernelTests '*cuda*' 2
finish
# Processes take turns at a GPU, so more of them at once would be no faster.
begin TransportTests 'Gpu/Strategies.*_2_8:Gpu/Strategies.*ipc_4_1:Links/Training.*cuda*'
begin TransportTests 'Gpu/Graphs.*_2_*:Links/Healthy.*cuda*:Gpu/NcclBesidePeerMemory.*'
finish
begin TransportTests 'Gpu/OwnGpu.*_8_32_*:Links/Loss.*nccl_kill_in_region*:Links/Loss.*ipc_kill_in_region*'
finish
exit "$status"
