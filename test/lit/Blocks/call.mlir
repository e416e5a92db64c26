// A layer that is a function trains, with the weights that each call passes.
// RUN: sh %S/../Inputs/train.sh %s %t.json

!rows = tensor<?x64xf32>
!weight = tensor<64x64xf32>

func.func private @layer(%x: !rows, %w: !weight) -> !rows {
  %y = tpo.linear %x, %w : !rows, !weight -> !rows
  return %y : !rows
}

func.func @main(%x: !rows) -> !rows {
  %a = tpo.parameter "a" : !weight
  %b = tpo.parameter "b" : !weight
  %0 = call @layer(%x, %a) : (!rows, !weight) -> !rows
  %1 = call @layer(%0, %b) : (!rows, !weight) -> !rows
  return %1 : !rows
}
