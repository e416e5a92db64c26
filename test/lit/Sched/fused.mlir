// RUN: tpo-opt %s --split-input-file --verify-diagnostics | tpo-opt --split-input-file | FileCheck %s

// Steps of other lanes may stand between members.
// CHECK: sched.launch gemm <block 0 of all> spare_sms 2 input(
// CHECK-NEXT: %[[ARRIVED:.+]] = sched.wait
// CHECK-NEXT: sched.launch gemm <block 1 of all> joins input({{.*}} after(%[[ARRIVED]])
!rows = !sched.buffer<blocks, [8]>
!weight = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f weights(%w: !weight) {
    sched.variant fused up_to 8 blocks [1, 1] {
      %x = sched.buffer shared : !rows
      %y = sched.buffer scratch : !rows
      sched.launch gemm <block 0 of all> spare_sms 2 input(%x : !rows) weight(%w : !weight)
          output(%y : !rows)
      %arrived = sched.wait flag 1 from [1] lane 2
      sched.launch gemm <block 1 of all> joins input(%x : !rows) weight(%w : !weight)
          output(%y : !rows) after(%arrived)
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
      sched.launch gemm <block 1 of all> joins input(%x : !rows) weight(%w : !weight)
          output(%y : !rows)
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
      sched.launch gemm <block 0 of all> input(%x : !rows) weight(%w : !weight) output(%y : !rows)
      sched.wait flag 1 from [1]
      // expected-error @below {{can only join a GEMM that is the previous step of its lane}}
      sched.launch gemm <block 1 of all> joins input(%x : !rows) weight(%w : !weight)
          output(%y : !rows)
    }
  }
}

// -----

// In a multi-GEMM kernel, the members are different products.
// CHECK: sched.launch gemm <block 1 of all> joins input(
!rows = !sched.buffer<blocks, [8]>
!weight = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f weights(%w: !weight) {
    sched.variant fused up_to 8 blocks [1, 1] {
      %x = sched.buffer shared : !rows
      %y = sched.buffer scratch : !rows
      sched.launch gemm <block 0 of all> input(%x : !rows) weight(%w : !weight) output(%y : !rows)
      sched.launch gemm <block 1 of all> joins input(%y : !rows) weight(%w : !weight)
          output(%x : !rows)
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
      sched.launch gemm <block 0 of all> input(%x : !rows) weight(%w : !weight) output(%y : !rows)
      // expected-error @below {{joins a group, so spare_sms belongs on the group's first member}}
      sched.launch gemm <block 1 of all> joins spare_sms 2
          input(%x : !rows) weight(%w : !weight) output(%y : !rows)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!w = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%w: !w) {
    sched.variant serial up_to 8 {
      // expected-error @below {{can only join a group if it is a GEMM that does not transpose its weight}}
      sched.launch gemm <block 0 of all> joins input(%x : !x) weight(%w : !w) output(%x : !x)
          with {transposes_weight = true}
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{can only join a group if it is a GEMM that does not transpose its weight}}
      sched.launch copy <block 0 of all> joins input(%x : !x) output(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!w = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%w: !w) {
    sched.variant serial up_to 8 {
      sched.launch gemm <block 0 of all> input(%x : !x) weight(%w : !w) output(%x : !x)
      sched.launch map <block 0 of all> x0(%x : !x) y0(%x : !x) with {body = "y0 = exp(x0)"}
      // expected-error @below {{or that only its activation follows}}
      sched.launch gemm <block 0 of all> joins input(%x : !x) weight(%w : !w) output(%x : !x)
    }
  }
}
