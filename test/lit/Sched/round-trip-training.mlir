// RUN: tpo-opt %s | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --mlir-print-op-generic | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --emit-bytecode | tpo-opt | FileCheck %s

// CHECK-DAG: = !sched.buffer<tokens, [1] x i32>
// CHECK-DAG: = !sched.buffer<single, [2] x f32>
// CHECK-DAG: = !sched.buffer<wide_inbox, [2] x f32>
// CHECK-DAG: = !sched.buffer<tokens, [4 by 1] x f32>
!ids = !sched.buffer<tokens, [1] x i32>
!pairs = !sched.buffer<tokens, [2] x f32>
!single = !sched.buffer<single, [2] x f32>
!peers = !sched.buffer<wide_inbox, [2] x f32>
!stats = !sched.buffer<tokens, [4 by 1] x f32>
!shard = !sched.buffer<shard, [32]>
!rows = !sched.buffer<tokens, [32]>
!inbox = !sched.buffer<inbox, [32]>
!wide = !sched.buffer<tokens, [64 by 16]>
!matrix = !sched.weight<[64 by 16] x 32>
!bias = !sched.weight<[64 by 16] x 1>
!places = !sched.weight<[512] x 32>
!vector = !sched.weight<[32] x 1>
!head = !sched.weight<[16] x 1>

// CHECK: cluster "h200" deterministic {
sched.plan "training" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" deterministic {
  // CHECK-LABEL: @ends
  sched.function @ends inputs(%ids: !ids, %logits: !wide, %scale: !single)
      outputs(%x: !rows, %losses: !pairs, %totals: !single, %dlogits: !wide)
      weights(%table: !matrix, %places: !places) {
    sched.variant serial up_to 8 {
      // CHECK: %[[PEERS:.*]] = sched.buffer shared
      %peers = sched.buffer shared : !peers
      // CHECK-NEXT: sched.embed <block 0 of all> ids(%in0 : {{.*}}) table(%w0 : {{.*}}) output(%out0 :
      sched.embed <block 0 of all> ids(%ids : !ids) table(%table : !matrix) output(%x : !rows)
      // CHECK-NEXT: sched.embed <block 0 of own> table(%w1 : {{.*}}) output(%out0 :
      sched.embed <block 0 of own> table(%places : !places) output(%x : !rows)
      // CHECK-NEXT: sched.logit_stats <block 0 of all> logits(%in1 : {{.*}}) labels(%in0 : {{.*}}) stats(%out1 :
      sched.logit_stats <block 0 of all> logits(%logits : !wide) labels(%ids : !ids)
          stats(%losses : !pairs)
      // CHECK-NEXT: sched.collective <block 0 of all> source(%out1 : {{.*}}) destination(%[[PEERS]] :
      sched.collective <block 0 of all> source(%losses : !pairs) destination(%peers : !peers)
      // CHECK-NEXT: sched.loss <block 0 of all> vocabulary 64 stats(%out1 : {{.*}}) inbox(%[[PEERS]] : {{.*}}) labels(%in0 : {{.*}}) losses(%out1 :
      sched.loss <block 0 of all> vocabulary 64 stats(%losses : !pairs) inbox(%peers : !peers)
          labels(%ids : !ids) losses(%losses : !pairs)
      // CHECK-NEXT: sched.loss_sum <block 0 of all> losses(%out1 : {{.*}}) labels(%in0 : {{.*}}) totals(%out2 :
      sched.loss_sum <block 0 of all> losses(%losses : !pairs) labels(%ids : !ids)
          totals(%totals : !single)
      // CHECK-NEXT: sched.loss_grad <block 0 of all> logits(%in1 : {{.*}}) labels(%in0 : {{.*}}) losses(%out1 : {{.*}}) scale(%in2 : {{.*}}) logits_grad(%out3 :
      sched.loss_grad <block 0 of all> logits(%logits : !wide) labels(%ids : !ids)
          losses(%losses : !pairs) scale(%scale : !single) logits_grad(%dlogits : !wide)
      // CHECK-NEXT: sched.embed_grad <window of all> ids(%in0 : {{.*}}) output_grad(%out0 : {{.*}}) table(%w0 :
      sched.embed_grad <window of all> ids(%ids : !ids) output_grad(%x : !rows)
          table(%table : !matrix)
    }
  }

  // CHECK-LABEL: @layer
  sched.function @layer inputs(%dy: !wide, %x: !shard) outputs(%dx: !rows, %y: !shard, %d: !wide)
      weights(%matrix: !matrix, %bias: !bias, %vector: !vector, %head: !head) {
    sched.variant serial up_to 8 {
      // CHECK: %[[INBOX:.*]] = sched.buffer shared
      %inbox = sched.buffer shared : !inbox
      // CHECK-NEXT: sched.combine {{.*}} norm_bias(%w2 : {{.*}}) epsilon 5.000000e-01 centered normed(%out1 :
      sched.combine <block 0 of own> input(%x : !shard) norm(%vector : !vector)
          norm_bias(%vector : !vector) epsilon 0.5 centered normed(%y : !shard)
      // CHECK-NEXT: sched.gemm <block 0 of all> transposes input(%in0 :
      sched.gemm <block 0 of all> transposes input(%dy : !wide) weight(%matrix : !matrix)
          output(%dx : !rows)
      // CHECK-NEXT: sched.weight_grad <window of all> output_grad(%in0 : {{.*}}) input(%out0 : {{.*}}) weight(%w0 :
      sched.weight_grad <window of all> output_grad(%dy : !wide) input(%dx : !rows)
          weight(%matrix : !matrix)
      // CHECK-NEXT: sched.bias_grad <window of all> output_grad(%in0 : {{.*}}) bias(%w1 :
      sched.bias_grad <window of all> output_grad(%dy : !wide) bias(%bias : !bias)
      // CHECK-NEXT: sched.norm_grad <block 0 of own> output_grad(%out0 : {{.*}}) inbox(%[[INBOX]] : {{.*}}) input(%in1 : {{.*}}) norm(%w2 : {{.*}}) norm_bias(%w2 : {{.*}}) epsilon 5.000000e-01 centered residual(%in1 : {{.*}}) input_grad(%out1 :
      sched.norm_grad <block 0 of own> output_grad(%dx : !rows) inbox(%inbox : !inbox)
          input(%x : !shard) norm(%vector : !vector) norm_bias(%vector : !vector) epsilon 0.5
          centered residual(%x : !shard) input_grad(%y : !shard)
      // CHECK-NEXT: sched.activate_grad <block 0 of all> silu output_grad(%in0 : {{.*}}) input(%in0 : {{.*}}) multiplier(%in0 : {{.*}}) input_grad(%out2 : {{.*}}) multiplier_grad(%out2 :
      sched.activate_grad <block 0 of all> silu output_grad(%dy : !wide) input(%dy : !wide)
          multiplier(%dy : !wide) input_grad(%d : !wide) multiplier_grad(%d : !wide)
      // CHECK-NEXT: sched.heads_grad <block 0 of all> head_dim 16 [{{.*}}scaling = {{.*}}linear, factor = 2.0{{.*}}] output_grads(%in0 : {{.*}}) inputs(%in0 : {{.*}}) norms(%w3 : {{.*}}) input_grads(%out2 :
      sched.heads_grad <block 0 of all> head_dim 16
          [#sched.section<epsilon = 0.5, rotary_base = 1.0e4,
                          scaling = #tpo.rotary_scaling<linear, factor = 2.0>>]
          output_grads(%dy : !wide) inputs(%dy : !wide) norms(%head : !head)
          input_grads(%d : !wide)
    }
  }

  // CHECK-LABEL: @attention
  sched.function @attention inputs(%x: !wide) outputs(%y: !wide, %stats: !stats) {
    sched.variant serial up_to 8 {
      // CHECK: sched.attention {{.*}} output(%out0 : {{.*}}) stats(%out1 :
      sched.attention <block 0 of all> head_dim 16 query(%x : !wide) key(%x : !wide)
          value(%x : !wide) output(%y : !wide) stats(%stats : !stats)
      // CHECK-NEXT: sched.attention_grad <block 0 of all> head_dim 16 window 4 query(%in0 : {{.*}}) stats(%out1 : {{.*}}) value_grad(%out0 :
      sched.attention_grad <block 0 of all> head_dim 16 window 4 query(%x : !wide) key(%x : !wide)
          value(%x : !wide) output(%x : !wide) stats(%stats : !stats) output_grad(%x : !wide)
          query_grad(%y : !wide) key_grad(%y : !wide) value_grad(%y : !wide)
    }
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
