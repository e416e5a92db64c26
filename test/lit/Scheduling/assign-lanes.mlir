// RUN: tpo-opt %s --sched-assign-lanes --split-input-file --verify-diagnostics | FileCheck %s

// A second run finds the lanes in use, and changes nothing.
// RUN: tpo-opt %s --sched-assign-lanes --sched-assign-lanes --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s

!shard = !sched.buffer<shard, [8192]>
!blocks = !sched.buffer<blocks, [8192]>
!weight = !sched.weight<[8192] x 8192>

// The second block travels under the first block's GEMM. Each wait follows this rank's own signal.
// CHECK-LABEL: sched.function @overlaps
// CHECK: sched.signal flag 0 to [1] lane 1
// CHECK: %[[FIRST:.+]] = sched.launch copy <block 0
// CHECK: sched.wait flag 0 from [1] lane 1
// CHECK: sched.send <block 0 {{.*}} lane 1 after(%[[FIRST]]){{$}}
// CHECK-NEXT: sched.signal flag 1 to [1] lane 1{{$}}
// CHECK: %[[ARRIVED:.+]] = sched.wait flag 1 from [1] lane 2{{$}}
// CHECK-NEXT: sched.launch gemm <block 0 of all> {{.*}} output({{[^)]*}}) after(%[[ARRIVED]]){{$}}
// CHECK: sched.wait flag 2 from [1] lane 2{{$}}
// CHECK-NEXT: sched.launch gemm <block 1 of all>
sched.plan "m" tp 2 dtype bf16 max_tokens 8192 max_shard_rows 8192 cluster "h100-sxm" {
  sched.function @overlaps inputs(%x: !shard) weights(%w: !weight) {
    sched.variant pipelined up_to 8192 blocks [1, 1] {
      %all = sched.buffer shared : !blocks
      %y = sched.buffer scratch : !blocks
      %copied0 = sched.launch copy <block 0 of own> input(%x : !shard) output(%all : !blocks)
      %copied1 = sched.launch copy <block 1 of own> input(%x : !shard) output(%all : !blocks)
      sched.signal flag 0 to [1]
      %ready = sched.wait flag 0 from [1]
      %sent0 = sched.send <block 0 of own> source(%all : !blocks) destination(%all : !blocks) to [1]
          after(%copied0, %ready)
      sched.signal flag 1 to [1] after(%sent0)
      %arrived0 = sched.wait flag 1 from [1]
      %sent1 = sched.send <block 1 of own> source(%all : !blocks) destination(%all : !blocks) to [1]
          after(%copied1, %ready)
      sched.signal flag 2 to [1] after(%sent1)
      %arrived1 = sched.wait flag 2 from [1]
      sched.launch gemm <block 0 of all> input(%all : !blocks) weight(%w : !weight)
          output(%y : !blocks) after(%copied0, %arrived0)
      sched.launch gemm <block 1 of all> input(%all : !blocks) weight(%w : !weight)
          output(%y : !blocks) after(%copied1, %arrived1)
    }
  }

  // Nothing needs the first block early, so the second block's signal and wait cover both. And one
  // copy makes both blocks' sends safe.
  // CHECK-LABEL: sched.function @drops_what_is_implied
  // CHECK: %[[COPIED:.+]] = sched.launch copy
  // CHECK-NEXT: sched.send <block 0 {{.*}} lane 1 after(%[[COPIED]])
  // CHECK-NEXT: sched.send <block 1 {{.*}} lane 1{{$}}
  // CHECK-NEXT: sched.signal flag 2
  // CHECK-NEXT: sched.wait flag 2
  // CHECK-NEXT: }
  sched.function @drops_what_is_implied inputs(%x: !shard) {
    sched.variant pipelined up_to 8192 blocks [1, 1] {
      %all = sched.buffer shared : !blocks
      %copied = sched.launch copy <block 0 of own> input(%x : !shard) output(%all : !blocks)
      %sent0 = sched.send <block 0 of own> source(%all : !blocks) destination(%all : !blocks) to [1]
          after(%copied)
      sched.signal flag 1 to [1] after(%sent0)
      sched.wait flag 1 from [1]
      %sent1 = sched.send <block 1 of own> source(%all : !blocks) destination(%all : !blocks) to [1]
          after(%copied)
      sched.signal flag 2 to [1] after(%sent1)
      sched.wait flag 2 from [1]
    }
  }
}

// -----

sched.plan "m" tp 3 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h100-sxm" {
  sched.function @f {
    sched.variant chunked up_to 8 {
      sched.signal flag 0 to [1]
      // expected-error @below {{no earlier step signals flag 0 to peer 2; list the signal before its wait}}
      sched.wait flag 0 from [1]
    }
  }
}

// -----

// expected-error @below {{expected one sched.plan in the module; make it with tpo-opt --tpo-pipeline, or --tpo-expand-schedule}}
module {}
