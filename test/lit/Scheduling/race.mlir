// RUN: tpo-opt %s --sched-assign-lanes | FileCheck %s

!blocks = !sched.buffer<blocks, [8192]>
!weight = !sched.weight<[8192] x 8192>

// The second GEMM reads nothing that the copy writes. But both become ready together, and if the
// GEMM took the SMs first, the send would start only after it.
// CHECK: sched.launch gemm <block 0
// CHECK-NEXT: %[[COPIED:.+]] = sched.launch copy {{.*}} lane 2
// CHECK: sched.launch gemm <block 1 {{.*}} after(%[[COPIED]])
sched.plan "m" tp 2 dtype bf16 max_tokens 8192 max_shard_rows 8192 cluster "h100-sxm" {
  sched.function @f weights(%w: !weight) {
    sched.variant pipelined up_to 8192 blocks [1, 1] {
      %x = sched.buffer scratch : !blocks
      %y = sched.buffer scratch : !blocks
      %all = sched.buffer shared : !blocks
      %y0 = sched.launch gemm <block 0 of all> input(%x : !blocks) weight(%w : !weight)
          output(%y : !blocks)
      sched.launch gemm <block 1 of all> input(%x : !blocks) weight(%w : !weight)
          output(%y : !blocks)
      %copied = sched.launch copy <block 0 of own> input(%y : !blocks) output(%all : !blocks)
          after(%y0)
      sched.send <block 0 of own> source(%all : !blocks) destination(%all : !blocks) to [1]
          after(%copied)
    }
  }
}
