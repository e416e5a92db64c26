// RUN: tpo-opt %s --split-input-file --verify-diagnostics | tpo-opt --split-input-file | FileCheck %s

// A training graph that 0.1.0 wrote has this op, where a map now stands.
// CHECK-LABEL: @plain
// CHECK-NEXT:    tpo.map (%{{.*}} = %arg0, %{{.*}} = %arg1) :
// CHECK:           tpo.yield %{{[0-9]+$}}
!x = tensor<?x8xf32, #tpo.split<0>>
func.func @plain(%dy: !x, %x: !x) -> !x {
  %dx = tpo.activate_grad gelu %dy, %x : !x, !x -> !x
  return %dx : !x
}

// -----

// CHECK:       @gated
// CHECK-NEXT:    tpo.map (%[[DY:.*]] = %arg0, %[[GATE:.*]] = %arg1, %{{.*}} = %arg2) :
// CHECK:           %[[RELU:.*]] = arith.maximumf %[[GATE]], %
// CHECK:           %[[DUP:.*]] = arith.mulf %[[DY]], %[[RELU]] :
// CHECK:           tpo.yield %{{.*}}, %[[DUP]]
!x = tensor<?x8xf32, #tpo.split<0>>
func.func @gated(%dy: !x, %gate: !x, %up: !x) -> (!x, !x) {
  %dgate, %dup = tpo.activate_grad relu %dy, %gate, %up : !x, !x, !x -> !x, !x
  return %dgate, %dup : !x, !x
}

// -----

!x = tensor<?x8xf32, #tpo.split<0>>
func.func @no_input(%dy: !x) -> !x {
  // expected-error @+1 {{expected a gradient, an input and any multiplier}}
  %dx = tpo.activate_grad relu %dy : !x -> !x
  return %dx : !x
}
