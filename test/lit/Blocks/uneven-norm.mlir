// A norm spans 4 ranks that hold 6, 3, 3 and 3 of its columns.
// RUN: sh %S/../Inputs/train.sh %s %t.json

!rows = tensor<?x8xf32>
!inner = tensor<?x15xf32>
!split = tensor<15x8xf32, #tpo.split<0, unit = 3>>

func.func @main(%x: !rows) -> !rows {
  %w_up = tpo.parameter "up.weight" : !split
  %w_norm = tpo.parameter "norm.weight" : tensor<15xf32>
  %w_down = tpo.parameter "down.weight" : tensor<8x15xf32>
  %up = tpo.linear %x, %w_up : !rows, !split -> !inner
  %normed = tpo.rms_norm %up, %w_norm epsilon = 1.0e-6 : !inner, tensor<15xf32>
  %y = tpo.linear %normed, %w_down : !inner, tensor<8x15xf32> -> !rows
  return %y : !rows
}
