// RUN: tpo-opt %s | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --mlir-print-op-generic | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --emit-bytecode | tpo-opt | FileCheck %s

// CHECK-DAG: ![[SHARD:.+]] = !sched.buffer<shard, [64]>
// CHECK-DAG: ![[BLOCKS:.+]] = !sched.buffer<blocks, [64]>
// CHECK-DAG: ![[INBOX:.+]] = !sched.buffer<inbox, [64]>
// CHECK-DAG: ![[PACKED:.+]] = !sched.buffer<blocks, [64 by 16, 64 by 16]>
// CHECK-DAG: ![[PART:.+]] = !sched.buffer<blocks, [64 by 16]>
// CHECK-DAG: ![[HEADS:.+]] = !sched.buffer<tokens, [64 by 16]>
// CHECK-DAG: ![[MATRIX:.+]] = !sched.weight<[64 by 16, 64 by 16] x 64>
// CHECK-DAG: ![[BIAS:.+]] = !sched.weight<[64 by 16, 64 by 16] x 1>
// CHECK-DAG: ![[VECTOR:.+]] = !sched.weight<[64] x 1>
// CHECK-DAG: ![[HEAD:.+]] = !sched.weight<[16] x 1>
!shard = !sched.buffer<shard, [64]>
!blocks = !sched.buffer<blocks, [64]>
!inbox = !sched.buffer<inbox, [64]>
!packed = !sched.buffer<blocks, [64 by 16, 64 by 16]>
!part = !sched.buffer<blocks, [64 by 16]>
!heads = !sched.buffer<tokens, [64 by 16]>
!matrix = !sched.weight<[64 by 16, 64 by 16] x 64>
!bias = !sched.weight<[64 by 16, 64 by 16] x 1>
!vector = !sched.weight<[64] x 1>
!head = !sched.weight<[16] x 1>

// CHECK: sched.plan "every op" tp 4 dtype f16 max_tokens 512 max_shard_rows 192 cluster "h200" scratch_bytes 1024 shared_bytes 2048 {
sched.plan "every op" tp 4 dtype f16 max_tokens 512 max_shard_rows 192 cluster "h200"
    scratch_bytes 1024 shared_bytes 2048 {
  // CHECK: sched.function @region inputs(%in0: ![[SHARD]]) outputs(%out0: ![[SHARD]], %out1: ![[HEADS]]) weights(%w0: ![[MATRIX]], %w1: ![[BIAS]], %w2: ![[VECTOR]], %w3: ![[HEAD]]) {
  sched.function @region inputs(%x: !shard) outputs(%y: !shard, %q: !heads)
      weights(%matrix: !matrix, %bias: !bias, %vector: !vector, %head: !head) {
    // CHECK: sched.variant serial up_to 32 {
    sched.variant serial up_to 32 {
      // CHECK: %[[ALL:.+]] = sched.buffer shared : ![[BLOCKS]]
      %all = sched.buffer shared : !blocks
      // CHECK: sched.collective <block 0 of own> source(%[[ALL]] : ![[BLOCKS]]) destination(%[[ALL]] : ![[BLOCKS]])
      sched.collective <block 0 of own> source(%all : !blocks) destination(%all : !blocks)
    }
    // CHECK: sched.variant pipelined up_to 512 blocks [1, 3] align 16 {
    sched.variant pipelined up_to 512 blocks [1, 3] align 16 {
      // CHECK: %[[ROWS:.+]] = sched.buffer scratch at 256 : ![[BLOCKS]]
      // CHECK: %[[PEERS:.+]] = sched.buffer shared at 0 : ![[INBOX]]
      // CHECK: %[[BOTH:.+]] = sched.buffer scratch : ![[PACKED]]
      // CHECK: %[[UP:.+]] = sched.part %[[BOTH]][1] : ![[PACKED]] -> ![[PART]]
      %rows = sched.buffer scratch at 256 : !blocks
      %peers = sched.buffer shared at 0 : !inbox
      %both = sched.buffer scratch : !packed
      %up = sched.part %both[1] : !packed -> !part

      // CHECK: %[[COPIED:.+]] = sched.launch copy <block 1 of own> input(%in0 : ![[SHARD]]) output(%[[ROWS]] : ![[BLOCKS]])
      %copied = sched.launch copy <block 1 of own> input(%x : !shard) output(%rows : !blocks)
      // CHECK: sched.launch gemm <block 0 of peer 3> input(%[[ROWS]] : ![[BLOCKS]]) weight(%w0 : ![[MATRIX]]) bias(%w1 : ![[BIAS]]) output(%[[BOTH]] : ![[PACKED]])
      sched.launch gemm <block 0 of peer 3> input(%rows : !blocks) weight(%matrix : !matrix)
          bias(%bias : !bias) output(%both : !packed)
      // CHECK: sched.launch map <block 0 of all> x0(%[[UP]] : ![[PART]]) x1(%[[UP]] : ![[PART]]) y0(%[[UP]] : ![[PART]]) with {body = "y0 = x0 * x1"}
      sched.launch map <block 0 of all> x0(%up : !part) x1(%up : !part)
          y0(%up : !part) with {body = "y0 = x0 * x1"}
      // CHECK: sched.launch qk_norm_rope <block 0 of all> input0(%[[UP]] : ![[PART]]) norm0(%w3 : ![[HEAD]]) output0(%out1 : ![[HEADS]]) with {epsilon0 = 5.000000e-01 : f64, head_dim = 16 : i64, rotary_base0 = 1.000000e+04 : f64, scaling0 = #tpo.rotary_scaling<linear, factor = 2.0{{.*}}>}
      sched.launch qk_norm_rope <block 0 of all> input0(%up : !part) norm0(%head : !head)
          output0(%q : !heads) with {head_dim = 16, epsilon0 = 0.5, rotary_base0 = 1.0e4,
                                     scaling0 = #tpo.rotary_scaling<linear, factor = 2.0>}
      // CHECK: sched.launch reduce_add_norm <block 0 of own> input(%in0 : ![[SHARD]]) bias(%w2 : ![[VECTOR]]) residual(%in0 : ![[SHARD]]) sum(%out0 : ![[SHARD]])
      sched.launch reduce_add_norm <block 0 of own> input(%x : !shard) bias(%vector : !vector)
          residual(%x : !shard) sum(%y : !shard)

      // CHECK: sched.send <block 1 of receiver> source(%[[ROWS]] : ![[BLOCKS]]) destination(%[[PEERS]] : ![[INBOX]]) to [1, 3] lane 1 after(%[[COPIED]])
      sched.send <block 1 of receiver> source(%rows : !blocks) destination(%peers : !inbox)
          to [1, 3] lane 1 after(%copied)
      // CHECK: %[[RAISED:.+]] = sched.signal flag 7 to [1, 3] lane 1
      %raised = sched.signal flag 7 to [1, 3] lane 1
      // CHECK: %[[ARRIVED:.+]] = sched.wait flag 7 from [3, 1]
      %arrived = sched.wait flag 7 from [3, 1]
      // CHECK: sched.launch reduce_add_norm <block 1 of own> input(%[[ROWS]] : ![[BLOCKS]]) inbox(%[[PEERS]] : ![[INBOX]]) norm(%w2 : ![[VECTOR]]) normed(%out0 : ![[SHARD]]) with {epsilon = 5.000000e-01 : f64, is_centered = true} lane 2 after(%[[RAISED]], %[[ARRIVED]])
      sched.launch reduce_add_norm <block 1 of own> input(%rows : !blocks) inbox(%peers : !inbox)
          norm(%vector : !vector) normed(%y : !shard) with {epsilon = 0.5, is_centered = true}
          lane 2 after(%raised, %arrived)
    }
  }

  // CHECK: sched.function @attention inputs(%in0: ![[HEADS]]) outputs(%out0: ![[HEADS]]) {
  sched.function @attention inputs(%q: !heads) outputs(%y: !heads) {
    sched.variant serial up_to 512 {
      // Operands go by name, so they may come in any order.
      // CHECK: sched.launch attention <block 0 of all> output(%out0 : ![[HEADS]]) query(%in0 : ![[HEADS]]) key(%in0 : ![[HEADS]]) value(%in0 : ![[HEADS]]) with {head_dim = 16 : i64, window = 128 : i64}
      sched.launch attention <block 0 of all> output(%y : !heads) query(%q : !heads)
          key(%q : !heads) value(%q : !heads) with {head_dim = 16, window = 128}
    }
  }

  // CHECK: %[[X:.+]] = sched.tensor input "x" : ![[HEADS]]
  // CHECK: %[[T:.+]] = sched.tensor temporary "t" at 512 : ![[HEADS]]
  // CHECK: sched.weight ["gate", "up"] : ![[MATRIX]]
  // CHECK: sched.call @attention(%[[X]], %[[T]]) : ![[HEADS]], ![[HEADS]]
  %input = sched.tensor input "x" : !heads
  %temporary = sched.tensor temporary "t" at 512 : !heads
  %weight = sched.weight ["gate", "up"] : !matrix
  sched.call @attention(%input, %temporary) : !heads, !heads
}
