// RUN: tpo-opt %s --tpo-raise | FileCheck %s

!x = tensor<?x8xbf16>
!w = tensor<8xbf16>

// CHECK-LABEL: @one_map
// CHECK-NEXT: %[[Y:.*]] = tpo.map (%[[X:.*]] = %arg0, %[[U:.*]] = %arg1, %[[W:.*]] = %arg2)
// CHECK-NEXT:   %[[SUM:.*]] = arith.addf %[[X]], %[[U]] : f32
// CHECK-NEXT:   %[[HALF:.*]] = arith.constant 5.000000e-01 : f32
// CHECK-NEXT:   %[[SCALED:.*]] = arith.mulf %[[SUM]], %[[HALF]]
// CHECK-NEXT:   %[[TANH:.*]] = math.tanh %[[SCALED]]
// CHECK-NEXT:   %[[WEIGHTED:.*]] = arith.mulf %[[TANH]], %[[W]]
// CHECK-NEXT:   %[[RESULT:.*]] = arith.subf %[[WEIGHTED]], %[[SUM]]
// CHECK-NEXT:   tpo.yield %[[RESULT]]
// CHECK-NEXT: }
// CHECK-NEXT: return %[[Y]]
func.func @one_map(%x: !x, %u: !x, %w: !w) -> !x {
  %sum = arith.addf %x, %u : !x
  %half = tpo.splat 0.5 : !x
  %scaled = arith.mulf %sum, %half : !x
  %tanh = math.tanh %scaled : !x
  %weight = tpo.tile %w : !w -> !x
  %weighted = arith.mulf %tanh, %weight : !x
  %y = arith.subf %weighted, %sum : !x
  return %y : !x
}

// CHECK-LABEL: @shared_value_is_computed_once
// CHECK-NEXT: %[[SHARED:.*]] = tpo.map
// CHECK-NEXT:   math.exp
// CHECK:      tpo.map (%{{.*}} = %[[SHARED]])
// CHECK-NEXT:   math.sin
func.func @shared_value_is_computed_once(%x: !x) -> (!x, !x) {
  %shared = math.exp %x : !x
  %y = math.sin %shared : !x
  return %shared, %y : !x, !x
}

// CHECK-LABEL: @each_map_has_its_own_condition
// CHECK-NEXT: tpo.map (%{{.*}} = %arg0, %{{.*}} = %arg1, %{{.*}} = %arg2)
// CHECK-NEXT:   math.exp
// CHECK-NEXT:   arith.cmpf
// CHECK-NEXT:   arith.select
// CHECK:      tpo.map (%{{.*}} = %arg0, %{{.*}} = %arg2)
// CHECK-NEXT:   math.exp
// CHECK-NEXT:   arith.cmpf
// CHECK-NEXT:   arith.select
func.func @each_map_has_its_own_condition(%x: !x, %u: !x, %w: !w) -> (!x, !x) {
  %logarithm = tpo.tile %w : !w -> !x
  %threshold = math.exp %logarithm : !x
  %above = arith.cmpf ogt, %x, %threshold : !x
  %a = arith.select %above, %x, %u : tensor<?x8xi1>, !x
  %b = arith.select %above, %threshold, %x : tensor<?x8xi1>, !x
  return %a, %b : !x, !x
}

// CHECK-LABEL: @powers
// CHECK-NEXT: tpo.map (%[[X:.*]] = %arg0)
// CHECK-NEXT:   %[[SQUARE:.*]] = arith.mulf %[[X]], %[[X]]
// CHECK-NEXT:   %[[CUBE:.*]] = arith.mulf %[[SQUARE]], %[[X]]
// CHECK-NEXT:   %[[ONE:.*]] = arith.constant 1.0
// CHECK-NEXT:   %[[INVERSE:.*]] = arith.divf %[[ONE]], %[[CUBE]]
// CHECK-NEXT:   %[[FRACTION:.*]] = arith.constant 2.5
// CHECK-NEXT:   math.powf %[[INVERSE]], %[[FRACTION]]
func.func @powers(%x: !x) -> !x {
  %whole = tpo.splat -3.0 : !x
  %0 = math.powf %x, %whole : !x
  %fraction = tpo.splat 2.5 : !x
  %1 = math.powf %0, %fraction : !x
  return %1 : !x
}

// A map could read all eight, but its derivative also reads the result's gradient.
// CHECK-LABEL: @too_many_activations
// CHECK-NEXT: %[[FIRST:.*]] = tpo.map (%{{[a-z0-9]*}} = %arg0, %{{[a-z0-9]*}} = %arg1)
// CHECK:      %[[Y:.*]] = tpo.map (%{{[a-z0-9]*}} = %[[FIRST]], {{.*}} = %arg7)
// CHECK-NOT:  tpo.map
// CHECK:      return %[[Y]]
func.func @too_many_activations(%a: !x, %b: !x, %c: !x, %d: !x, %e: !x, %f: !x, %g: !x, %h: !x) -> !x {
  %0 = arith.mulf %a, %b : !x
  %1 = arith.mulf %0, %c : !x
  %2 = arith.mulf %1, %d : !x
  %3 = arith.mulf %2, %e : !x
  %4 = arith.mulf %3, %f : !x
  %5 = arith.mulf %4, %g : !x
  %6 = arith.mulf %5, %h : !x
  return %6 : !x
}

// CHECK-LABEL: @body_is_left_alone
// CHECK-NEXT: tpo.map
// CHECK-NEXT:   math.exp
// CHECK-NEXT:   math.exp
// CHECK-NEXT:   math.log
// CHECK-NEXT:   arith.addf
// CHECK:      tpo.add
func.func @body_is_left_alone(%x: !x) -> !x {
  %mapped = tpo.map (%a = %x) : (!x) -> !x {
    %0 = math.exp %a : f32
    %1 = math.exp %a : f32
    %dead = math.log %a : f32
    %2 = arith.addf %0, %1 : f32
    tpo.yield %2
  }
  %y = arith.addf %mapped, %x : !x
  return %y : !x
}

// CHECK-LABEL: @scalar_function_is_left_alone
// CHECK-NEXT: arith.constant
// CHECK-NEXT: math.log
// CHECK-NEXT: arith.mulf
func.func private @scalar_function_is_left_alone(%a: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %dead = math.log %a : f32
  %same = arith.mulf %a, %one : f32
  return %same : f32
}
