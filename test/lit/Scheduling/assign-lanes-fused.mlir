// RUN: tpo-opt %s --sched-assign-lanes | FileCheck %s

!tokens = !sched.buffer<tokens, [1024]>
!blocks = !sched.buffer<blocks, [1024]>
!inbox = !sched.buffer<inbox, [1024]>
!weight = !sched.weight<[1024] x 1024>

// A launch costs more than these rows do, so each GEMM is one group.
sched.plan "m" tp 2 dtype bf16 max_tokens 16 max_shard_rows 16 cluster "h100-sxm" {
  // A group that announces has no in-kernel waits: its first member waits for every member's input.
  // CHECK-LABEL: sched.function @announces
  // CHECK: %[[COPIED:.+]] = sched.launch copy <block 1
  // CHECK: %[[FIRST:.+]] = sched.launch gemm <block 0 of all> input({{.*}} after(%[[COPIED]]){{$}}
  // CHECK-DAG: sched.send <block 0 {{.*}} after(%[[FIRST]])
  // CHECK-DAG: sched.launch gemm <block 1 of all> joins {{.*}} output({{[^)]*}}){{$}}
  sched.function @announces inputs(%x: !tokens) weights(%w: !weight) {
    sched.variant fused up_to 16 blocks [1, 1] {
      %rows = sched.buffer scratch : !blocks
      %y = sched.buffer scratch : !blocks
      %peers = sched.buffer shared : !inbox
      %in0 = sched.launch copy <block 0 of all> input(%x : !tokens) output(%rows : !blocks)
      %in1 = sched.launch copy <block 1 of all> input(%x : !tokens) output(%rows : !blocks)
      %y0 = sched.launch gemm <block 0 of all> input(%rows : !blocks) weight(%w : !weight)
          output(%y : !blocks) after(%in0)
      %y1 = sched.launch gemm <block 1 of all> input(%rows : !blocks) weight(%w : !weight)
          output(%y : !blocks) after(%in1)
      sched.send <block 0 of receiver> source(%y : !blocks) destination(%peers : !inbox) to [1]
          after(%y0)
      sched.send <block 1 of receiver> source(%y : !blocks) destination(%peers : !inbox) to [1]
          after(%y1)
    }
  }

  // A group with in-kernel waits announces nothing: what reads its first block waits for its end.
  // CHECK-LABEL: sched.function @waits
  // CHECK: sched.launch gemm <block 0 of all> spare_sms 2
  // CHECK: %[[ARRIVED:.+]] = sched.wait flag 2 from [1] lane 2
  // CHECK: %[[LAST:.+]] = sched.launch gemm <block 1 of all> joins {{.*}} after(%[[ARRIVED]]){{$}}
  // CHECK: sched.launch copy <block 0 {{.*}} lane 2 after(%[[LAST]])
  sched.function @waits outputs(%out: !tokens) weights(%w: !weight) {
    sched.variant fused up_to 16 blocks [1, 1] {
      %all = sched.buffer shared : !blocks
      %y = sched.buffer scratch : !blocks
      %sent0 = sched.send <block 0 of own> source(%all : !blocks) destination(%all : !blocks) to [1]
      sched.signal flag 1 to [1] after(%sent0)
      %arrived0 = sched.wait flag 1 from [1]
      %sent1 = sched.send <block 1 of own> source(%all : !blocks) destination(%all : !blocks) to [1]
      sched.signal flag 2 to [1] after(%sent1)
      %arrived1 = sched.wait flag 2 from [1]
      %y0 = sched.launch gemm <block 0 of all> input(%all : !blocks) weight(%w : !weight)
          output(%y : !blocks) after(%arrived0)
      sched.launch gemm <block 1 of all> input(%all : !blocks) weight(%w : !weight)
          output(%y : !blocks) after(%arrived1)
      sched.launch copy <block 0 of all> input(%y : !blocks) output(%out : !tokens) after(%y0)
    }
  }
}
