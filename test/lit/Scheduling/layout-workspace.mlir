// RUN: tpo-opt %s --sched-layout-workspace | FileCheck %s

// Every buffer and tensor here takes 1024 bytes.
!tokens = !sched.buffer<tokens, [16]>
!blocks = !sched.buffer<blocks, [16]>

// CHECK: sched.plan {{.*}} scratch_bytes 4096 shared_bytes 2048
sched.plan "m" tp 2 dtype f32 max_tokens 16 max_shard_rows 16 cluster "h100-sxm" {
  // Buffers follow the temporaries. The third takes the place of the first.
  // CHECK-LABEL: sched.function @chain
  // CHECK: sched.buffer scratch at 2048
  // CHECK-NEXT: sched.buffer scratch at 3072
  // CHECK-NEXT: sched.buffer scratch at 2048
  sched.function @chain inputs(%x: !tokens) outputs(%y: !tokens) {
    sched.variant serial up_to 16 {
      %a = sched.buffer scratch : !tokens
      %b = sched.buffer scratch : !tokens
      %c = sched.buffer scratch : !tokens
      sched.launch copy <block 0 of all> input(%x : !tokens) output(%a : !tokens)
      sched.launch copy <block 0 of all> input(%a : !tokens) output(%b : !tokens)
      sched.launch copy <block 0 of all> input(%b : !tokens) output(%c : !tokens)
      sched.launch copy <block 0 of all> input(%c : !tokens) output(%y : !tokens)
    }
  }

  // Both are live at once, but never in the same block.
  // CHECK-LABEL: sched.function @piece_by_piece
  // CHECK: sched.buffer scratch at 2048
  // CHECK-NEXT: sched.buffer scratch at 2048
  sched.function @piece_by_piece inputs(%x: !tokens) {
    sched.variant pipelined up_to 16 blocks [1, 1] {
      %a = sched.buffer scratch : !blocks
      %b = sched.buffer scratch : !blocks
      sched.launch copy <block 0 of all> input(%x : !tokens) output(%a : !blocks)
      sched.launch copy <block 0 of all> input(%x : !tokens) output(%b : !blocks)
      sched.launch copy <block 1 of all> input(%x : !tokens) output(%a : !blocks)
      sched.launch copy <block 1 of all> input(%x : !tokens) output(%b : !blocks)
    }
  }

  // This rank is done with the first before it sends into the second, but its peer may not be.
  // CHECK-LABEL: sched.function @peer_may_lag
  // CHECK: sched.buffer shared at 0
  // CHECK-NEXT: sched.buffer shared at 1024
  sched.function @peer_may_lag inputs(%x: !tokens) outputs(%y: !tokens) {
    sched.variant pipelined up_to 16 {
      %a = sched.buffer shared : !tokens
      %b = sched.buffer shared : !tokens
      sched.launch copy <block 0 of all> input(%a : !tokens) output(%y : !tokens)
      sched.send <block 0 of own> source(%x : !tokens) destination(%b : !tokens) to [1]
    }
  }

  // CHECK-LABEL: sched.function @peer_has_said_so
  // CHECK: sched.buffer shared at 0
  // CHECK-NEXT: sched.buffer shared at 0
  sched.function @peer_has_said_so inputs(%x: !tokens) outputs(%y: !tokens) {
    sched.variant pipelined up_to 16 {
      %a = sched.buffer shared : !tokens
      %b = sched.buffer shared : !tokens
      sched.launch copy <block 0 of all> input(%a : !tokens) output(%y : !tokens)
      sched.signal flag 0 to [1]
      sched.wait flag 0 from [1]
      sched.send <block 0 of own> source(%x : !tokens) destination(%b : !tokens) to [1]
    }
  }

  // CHECK: sched.tensor input "x" :
  // CHECK-NEXT: sched.tensor temporary "a" at 0
  // CHECK-NEXT: sched.tensor temporary "b" at 1024
  // CHECK-NEXT: sched.tensor temporary "c" at 0
  %x = sched.tensor input "x" : !tokens
  %a = sched.tensor temporary "a" : !tokens
  %b = sched.tensor temporary "b" : !tokens
  %c = sched.tensor temporary "c" : !tokens
  sched.call @chain(%x, %a) : !tokens, !tokens
  sched.call @chain(%a, %b) : !tokens, !tokens
  sched.call @chain(%b, %c) : !tokens, !tokens
}
