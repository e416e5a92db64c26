// Steps that add to one gradient take turns, even on different lanes. The checker would object.

// RUN: tpo-opt %s --tpo-pipeline="tp=3 max-tokens=100 mode=train" \
// RUN:   | tpo-translate --export-plan -o %t.json
// RUN: tpo-run %t.json --lengths 70,1,20 --check

!x = tensor<?x12xf32>
!wide = tensor<?x24xf32>

func.func @main(%x: !x) -> !x attributes {
    tpo.schedules = [#tpo.schedule<pipelined, up_to = 100, blocks = [1, 1, 1]>]} {
  %up = tpo.parameter "up" : tensor<24x12xf32>
  %down = tpo.parameter "down" : tensor<12x24xf32>
  %tied = tpo.parameter "tied" : tensor<12xf32>
  %0 = tpo.linear %x, %up : !x, tensor<24x12xf32> -> !wide
  %1 = tpo.linear %0, %down : !wide, tensor<12x24xf32> -> !x
  %2 = tpo.bias %1, %tied : !x, tensor<12xf32>
  %3 = tpo.rms_norm %2, %tied epsilon = 1.0e-5 : !x, tensor<12xf32>
  return %3 : !x
}
