// RUN: tpo-opt %s --split-input-file --verify-diagnostics | tpo-opt --split-input-file | FileCheck %s

// Steps of other lanes may stand between members.
// CHECK: sched.gemm <block 0 of all> spare_sms 2 input(
// CHECK-NEXT: %[[ARRIVED:.+]] = sched.wait
// CHECK-NEXT: sched.gemm <block 1 of all> joins input({{.*}} after(%[[ARRIVED]])
!rows = !sched.buffer<blocks, [8]>
!weight = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f weights(%w: !weight) {
    sched.variant fused up_to 8 blocks [1, 1] {
      %x = sched.buffer shared : !rows
      %y = sched.buffer scratch : !rows
      sched.gemm <block 0 of all> spare_sms 2 input(%x : !rows) weight(%w : !weight)
          output(%y : !rows)
      %arrived = sched.wait flag 1 from [1] lane 2
      sched.gemm <block 1 of all> joins input(%x : !rows) weight(%w : !weight) output(%y : !rows)
          after(%arrived)
    }
  }
}

// -----

!rows = !sched.buffer<blocks, [8]>
!weight = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f weights(%w: !weight) {
    sched.variant fused up_to 8 blocks [1, 1] {
      %x = sched.buffer shared : !rows
      %y = sched.buffer scratch : !rows
      // expected-error @below {{can only join a GEMM that is the previous step of its lane}}
      sched.gemm <block 1 of all> joins input(%x : !rows) weight(%w : !weight) output(%y : !rows)
    }
  }
}

// -----

!rows = !sched.buffer<blocks, [8]>
!weight = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f weights(%w: !weight) {
    sched.variant fused up_to 8 blocks [1, 1] {
      %x = sched.buffer shared : !rows
      %y = sched.buffer scratch : !rows
      sched.gemm <block 0 of all> input(%x : !rows) weight(%w : !weight) output(%y : !rows)
      sched.wait flag 1 from [1]
      // expected-error @below {{can only join a GEMM that is the previous step of its lane}}
      sched.gemm <block 1 of all> joins input(%x : !rows) weight(%w : !weight) output(%y : !rows)
    }
  }
}

// -----

// In a multi-GEMM kernel, the members are different products.
// CHECK: sched.gemm <block 1 of all> joins input(
!rows = !sched.buffer<blocks, [8]>
!weight = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f weights(%w: !weight) {
    sched.variant fused up_to 8 blocks [1, 1] {
      %x = sched.buffer shared : !rows
      %y = sched.buffer scratch : !rows
      sched.gemm <block 0 of all> input(%x : !rows) weight(%w : !weight) output(%y : !rows)
      sched.gemm <block 1 of all> joins input(%y : !rows) weight(%w : !weight) output(%x : !rows)
    }
  }
}

// -----

!rows = !sched.buffer<blocks, [8]>
!weight = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f weights(%w: !weight) {
    sched.variant fused up_to 8 blocks [1, 1] {
      %x = sched.buffer shared : !rows
      %y = sched.buffer scratch : !rows
      sched.gemm <block 0 of all> input(%x : !rows) weight(%w : !weight) output(%y : !rows)
      // expected-error @below {{joins a group, so spare_sms belongs on the group's first member}}
      sched.gemm <block 1 of all> joins spare_sms 2
          input(%x : !rows) weight(%w : !weight) output(%y : !rows)
    }
  }
}
