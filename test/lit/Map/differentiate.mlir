// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=2 --tpo-differentiate --verify-diagnostics \
// RUN:   | FileCheck %s

// A gradient that only passes through takes no map, and a vector's is a sum down the columns.
// CHECK-LABEL: @shifted
// CHECK:       @backward(%[[DY:.*]]: tensor<?x8xf32, #tpo.split<0>> {tpo.name = "grad.y"}) ->
// CHECK-NEXT:    %[[DX:.*]] = tpo.map (%{{.*}} = %[[DY]]) :
// CHECK:         %[[V:.*]] = tpo.parameter "v" gradient = summed
// CHECK-NEXT:    tpo.bias_grad %[[DY]], %[[V]]
// CHECK-NEXT:    return %[[DX]]
!x = tensor<?x8xf32>
func.func @shifted(%x: !x) -> (!x {tpo.name = "y"}) {
  %v = tpo.parameter "v" : tensor<8xf32>
  %y = tpo.map (%a = %x, %b = %v) : (!x, tensor<8xf32>) -> !x {
    %0 = arith.subf %b, %a : f32
    tpo.yield %0
  }
  return %y : !x
}

// -----

// With its vector frozen, a product does not read its input again.
// CHECK-LABEL: @frozen
// CHECK:       @backward(%[[DY:.*]]: tensor<?x8xf32, #tpo.split<0>> {tpo.name = "grad.y"}) ->
// CHECK-NOT:     tpo.bias_grad
!x = tensor<?x8xf32>
func.func @frozen(%x: !x) -> (!x {tpo.name = "y"}) {
  %v = tpo.parameter "v" frozen : tensor<8xf32>
  %y = tpo.mul %x, %v : !x, tensor<8xf32>
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
func.func @too_wide(%x: !x) -> !x {
  // expected-error @+1 {{the derivative of this map would have 9 activations, over the limit of 8; split it into several maps}}
  %y = tpo.map (%a = %x, %b = %x, %c = %x, %d = %x, %e = %x, %f = %x, %g = %x, %h = %x)
      : (!x, !x, !x, !x, !x, !x, !x, !x) -> !x {
    tpo.yield %a
  }
  return %y : !x
}
