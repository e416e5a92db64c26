// OLMo 2's norms of Q and K span all heads, and so all ranks.
// RUN: sh %S/../Inputs/train.sh %s %t.json
// RUN: sh %S/../Inputs/train.sh %s %t.json "recompute=selective regather freeze=q_norm"
// RUN: sh %S/../Inputs/train.sh %s %t.json recompute=full

// With 2 KV heads, and with Gemma's offset, pairs of ranks hold copies of a head.
// RUN: sed -E '/^!kv/s/64/32/; s/(%w_k_norm epsilon = 1.0e-6)/\1 offset = 1.0/' %s > %t.mlir
// RUN: sh %S/../Inputs/train.sh %t.mlir %t.json

// RUN: tpo-opt %s | sed 's/^module/module attributes {tpo.interleaved_qkv}/' \
// RUN:   | not tpo-opt --tpo-pipeline=tp=2 2>&1 | FileCheck %s --check-prefix=INTERLEAVED
// INTERLEAVED: error: a norm that spans the ranks cannot be used with tpo.interleaved_qkv; store Q, K and V one after another

// RUN: tpo-opt %s --tpo-shard=tp=4 | FileCheck %s
// CHECK: tpo.rms_norm {{.*}} : tensor<?x64xf32, #tpo.split<1, unit = 16>>, tensor<64xf32, #tpo.split<0, unit = 16>>

// The sums travel block by block, so no block's norm has to wait for a later block.
// RUN: tpo-opt %s | sh %S/../Inputs/set-schedules.sh '#tpo.schedule<pipelined, up_to = 4096, blocks = [1, 1, 1]>' \
// RUN:   | tpo-opt --tpo-pipeline="tp=4 max-tokens=4096" | FileCheck %s --check-prefix=BLOCKS
// BLOCKS-DAG: sched.send <block 0 of all> source(%q_norm.sums
// BLOCKS-DAG: sched.send <block 2 of all> source(%q_norm.sums

!rows = tensor<?x64xf32>
!inner = tensor<?x128xf32>
!square = tensor<64x64xf32>
!vector = tensor<64xf32>
!kv = tensor<?x64xf32>
!kv_weight = tensor<64x64xf32>
!kv_vector = tensor<64xf32>

func.func @main(%x: !rows {tpo.name = "x"}, %sequences: !tpo.sequences) -> !rows {
  %w_q = tpo.parameter "q.weight" : !square
  %w_k = tpo.parameter "k.weight" : !kv_weight
  %w_v = tpo.parameter "v.weight" : !kv_weight
  %q = tpo.linear %x, %w_q : !rows, !square -> !rows
  %k = tpo.linear %x, %w_k : !rows, !kv_weight -> !kv
  %v = tpo.linear %x, %w_v : !rows, !kv_weight -> !kv
  %w_q_norm = tpo.parameter "q_norm.weight" : !vector
  %w_k_norm = tpo.parameter "k_norm.weight" : !kv_vector
  %q_normed = tpo.rms_norm %q, %w_q_norm epsilon = 1.0e-6 : !rows, !vector
  %k_normed = tpo.rms_norm %k, %w_k_norm epsilon = 1.0e-6 : !kv, !kv_vector
  %q_turned = tpo.rotary %q_normed, %sequences head_dim = 16 base = 1.0e4 : !rows
  %k_turned = tpo.rotary %k_normed, %sequences head_dim = 16 base = 1.0e4 : !kv
  %heads = tpo.attention %q_turned, %k_turned, %v, %sequences head_dim = 16 : !rows, !kv
  %w_o = tpo.parameter "o.weight" : !square
  %attended = tpo.linear %heads, %w_o : !rows, !square -> !rows
  %w_first = tpo.parameter "post_attention_norm.weight" : !vector
  %first = tpo.rms_norm %attended, %w_first epsilon = 1.0e-6 : !rows, !vector
  %middle = tpo.add %x, %first : !rows

  %w_gate = tpo.parameter "gate.weight" : tensor<128x64xf32>
  %w_up = tpo.parameter "up.weight" : tensor<128x64xf32>
  %w_down = tpo.parameter "down.weight" : tensor<64x128xf32>
  %gate = tpo.linear %middle, %w_gate : !rows, tensor<128x64xf32> -> !inner
  %up = tpo.linear %middle, %w_up : !rows, tensor<128x64xf32> -> !inner
  %gated = tpo.activate silu %gate, %up : !inner
  %fed = tpo.linear %gated, %w_down : !inner, tensor<64x128xf32> -> !rows
  %w_second = tpo.parameter "post_mlp_norm.weight" : !vector
  %second = tpo.rms_norm %fed, %w_second epsilon = 1.0e-6 : !rows, !vector
  %y = tpo.add %middle, %second : !rows
  return %y : !rows
}
