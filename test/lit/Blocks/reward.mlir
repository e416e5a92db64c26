// A head with one output trains on 4 ranks, each of which scores its own rows.
// RUN: sh %S/../Inputs/train.sh %s %t.json
// RUN: tpo-opt %s --tpo-shard=tp=4 --tpo-decompose-all-reduce | FileCheck %s

// CHECK:      tpo.parameter "score.weight" : tensor<1x64xf32, #tpo.replicated>
// CHECK-NEXT: tpo.linear {{.*}} -> tensor<?x1xf32, #tpo.split<0>>
// CHECK-NEXT: return

!rows = tensor<?x64xf32>
!inner = tensor<?x128xf32>

func.func @main(%x: !rows {tpo.name = "x"}) -> tensor<?x1xf32> {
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
  %w_score = tpo.parameter "score.weight" : tensor<1x64xf32>
  %reward = tpo.linear %final, %w_score : !rows, tensor<1x64xf32> -> tensor<?x1xf32>
  return %reward : tensor<?x1xf32>
}
