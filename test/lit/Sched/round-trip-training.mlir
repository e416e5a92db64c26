// RUN: tpo-opt %s | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --mlir-print-op-generic | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --emit-bytecode | tpo-opt | FileCheck %s

// CHECK-DAG: = !sched.buffer<tokens, [1] x i32>
// CHECK-DAG: = !sched.buffer<single, [2] x f32>
// CHECK-DAG: = !sched.buffer<wide_inbox, [2] x f32>
// CHECK-DAG: = !sched.buffer<tokens, [4 by 1] x f32>
// CHECK-DAG: = !sched.weight<[32] x 1 x f32>
!ids = !sched.buffer<tokens, [1] x i32>
!pairs = !sched.buffer<tokens, [2] x f32>
!single = !sched.buffer<single, [2] x f32>
!peers = !sched.buffer<wide_inbox, [2] x f32>
!stats = !sched.buffer<tokens, [4 by 1] x f32>
!rows = !sched.buffer<tokens, [32]>
!wide = !sched.buffer<tokens, [64 by 16]>
!matrix = !sched.weight<[64 by 16] x 32>
!vector = !sched.weight<[32] x 1 x f32>

// CHECK: cluster "h200" deterministic {
sched.plan "training" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" deterministic {
  // CHECK-LABEL: @ends
  sched.function @ends inputs(%ids: !ids, %dx: !rows) outputs(%losses: !pairs, %totals: !single)
      weights(%table: !matrix, %unused: !vector) {
    sched.variant serial up_to 8 {
      // CHECK: %[[PEERS:.*]] = sched.buffer shared
      %peers = sched.buffer shared : !peers
      // CHECK-NEXT: sched.collective <block 0 of all> source(%out0 : {{.*}}) destination(%[[PEERS]] :
      sched.collective <block 0 of all> source(%losses : !pairs) destination(%peers : !peers)
      // CHECK-NEXT: sched.launch loss_sum <block 0 of all> losses(%out0 : {{.*}}) labels(%in0 : {{.*}}) totals(%out1 :
      sched.launch loss_sum <block 0 of all> losses(%losses : !pairs) labels(%ids : !ids)
          totals(%totals : !single)
      // CHECK-NEXT: sched.launch embed_grad <window of all> ids(%in0 : {{.*}}) output_grad(%in1 : {{.*}}) table(%w0 :
      sched.launch embed_grad <window of all> ids(%ids : !ids) output_grad(%dx : !rows)
          table(%table : !matrix)
    }
  }

  sched.function @attention inputs(%x: !wide) outputs(%y: !wide, %stats: !stats) {
    sched.variant serial up_to 8 {}
  }

  // CHECK: sched.tensor output_gradient "grad.y"
  // CHECK-NEXT: sched.tensor input_gradient "grad.x"
  // CHECK-NEXT: sched.tensor saved "saved.0"
  // CHECK-NEXT: sched.weight ["k"] gradient summed from [#tpo.source<"qkv", first_row = 64, stored_rows = 192>]
  // CHECK-NEXT: sched.call backward @attention(
  %dy = sched.tensor output_gradient "grad.y" : !wide
  %dx = sched.tensor input_gradient "grad.x" : !wide
  %saved = sched.tensor saved "saved.0" : !stats
  %weight = sched.weight ["k"] gradient summed
      from [#tpo.source<"qkv", first_row = 64, stored_rows = 192>] : !matrix
  sched.call backward @attention(%dy, %dx, %saved) : !wide, !wide, !stats
}
