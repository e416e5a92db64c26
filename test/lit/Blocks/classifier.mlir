// A head with 2 classes trains on 4 ranks. Each scores its own rows, and only the scores are gathered.
// RUN: sh %S/../Inputs/train.sh %s %t.json
// RUN: sh %S/../Inputs/train.sh %s %t.json recompute=full
// RUN: tpo-opt %s --tpo-shard=tp=4 --tpo-decompose-all-reduce --tpo-differentiate | FileCheck %s
// RUN: tpo-opt %s --tpo-shard=tp=2 | FileCheck %s --check-prefix=SPLIT

// CHECK: tpo.parameter "score.weight" gradient = summed : tensor<2x64xf32, #tpo.replicated>
// CHECK: tpo.linear {{.*}} -> tensor<?x2xf32, #tpo.split<0>>
// CHECK: tpo.cross_entropy {{.*}} : tensor<?x2xf32, #tpo.replicated>
// The logits take no gradient of their own, whatever their layout.
// CHECK-NOT: grad.logits

// SPLIT: tpo.cross_entropy {{.*}} : tensor<?x2xf32, #tpo.split<1>>

!rows = tensor<?x64xf32>
!inner = tensor<?x128xf32>
!scores = tensor<?x2xf32>

func.func @main(%x: !rows {tpo.name = "x"}, %labels: !tpo.ids {tpo.name = "labels"})
    -> (!scores {tpo.name = "logits"}, !tpo.totals {tpo.name = "loss"}) {
  %w_norm = tpo.parameter "norm.weight" : tensor<64xf32>
  %normed = tpo.rms_norm %x, %w_norm epsilon = 1.0e-6 : !rows, tensor<64xf32>
  %w_gate = tpo.parameter "gate.weight" : tensor<128x64xf32>
  %w_up = tpo.parameter "up.weight" : tensor<128x64xf32>
  %w_down = tpo.parameter "down.weight" : tensor<64x128xf32>
  %gate = tpo.linear %normed, %w_gate : !rows, tensor<128x64xf32> -> !inner
  %up = tpo.linear %normed, %w_up : !rows, tensor<128x64xf32> -> !inner
  %gated = tpo.activate silu %gate, %up : !inner
  %fed = tpo.linear %gated, %w_down : !inner, tensor<64x128xf32> -> !rows
  %sum = tpo.add %x, %fed : !rows
  %w_final = tpo.parameter "final_norm.weight" : tensor<64xf32>
  %final = tpo.rms_norm %sum, %w_final epsilon = 1.0e-6 : !rows, tensor<64xf32>
  %w_score = tpo.parameter "score.weight" : tensor<2x64xf32>
  %b_score = tpo.parameter "score.bias" : tensor<2xf32>
  %scores = tpo.linear %final, %w_score : !rows, tensor<2x64xf32> -> !scores
  %logits = tpo.bias %scores, %b_score : !scores, tensor<2xf32>
  %losses = tpo.cross_entropy %logits, %labels : !scores
  %loss = tpo.loss_sum %losses, %labels
  return %logits, %loss : !scores, !tpo.totals
}
