// Gemma's norms, of rows and of heads, multiply by 1 + weight in the kernels that other norms use.
// RUN: sh %S/../Inputs/train.sh %s %t.json
// RUN: FileCheck %s --input-file %t.json

// CHECK-DAG: "op": "reduce_add_norm", {{.*}}"inbox"{{.*}}"offset": 1
// CHECK-DAG: "op": "norm_grad", {{.*}}"inbox"{{.*}}"offset": 1
// CHECK-DAG: "op": "qk_norm_rope", {{.*}}"offset0": 1{{.*}}"offset1": 0.5
// CHECK-DAG: "op": "qk_norm_rope_grad", {{.*}}"offset0": 1{{.*}}"offset1": 0.5

!rows = tensor<?x64xf32>
!square = tensor<64x64xf32>
!vector = tensor<64xf32>
!head = tensor<16xf32>

func.func @main(%x: !rows, %sequences: !tpo.sequences) -> !rows {
  %w_in = tpo.parameter "input_norm.weight" : !vector
  %normed = tpo.offset_rms_norm %x, %w_in epsilon = 1.0e-6 : (!rows, !vector) -> !rows
  %w_q = tpo.parameter "q.weight" : !square
  %w_k = tpo.parameter "k.weight" : !square
  %w_v = tpo.parameter "v.weight" : !square
  %q = tpo.linear %normed, %w_q : !rows, !square -> !rows
  %k = tpo.linear %normed, %w_k : !rows, !square -> !rows
  %v = tpo.linear %normed, %w_v : !rows, !square -> !rows
  %w_q_norm = tpo.parameter "q_norm.weight" : !head
  %w_k_norm = tpo.parameter "k_norm.weight" : !head
  %q_normed = tpo.rms_norm %q, %w_q_norm epsilon = 1.0e-6 offset = 1.0 : !rows, !head
  %k_normed = tpo.rms_norm %k, %w_k_norm epsilon = 1.0e-6 offset = 0.5 : !rows, !head
  %q_turned = tpo.rotary %q_normed, %sequences head_dim = 16 base = 1.0e4 : !rows
  %heads = tpo.attention %q_turned, %k_normed, %v, %sequences head_dim = 16 : !rows, !rows
  %w_o = tpo.parameter "o.weight" : !square
  %attended = tpo.linear %heads, %w_o : !rows, !square -> !rows
  %w_out = tpo.parameter "output_norm.weight" : !vector
  %branch = tpo.rms_norm %attended, %w_out epsilon = 1.0e-6 offset = 1.0 : !rows, !vector
  %y = tpo.add %x, %branch : !rows
  return %y : !rows
}
