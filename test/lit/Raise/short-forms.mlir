// RUN: tpo-opt %s --tpo-raise | FileCheck %s

!x = tensor<?x8xf32>
!half = tensor<?x4xf32>
!w = tensor<8xf32>

// CHECK-LABEL: @residual
// CHECK-NEXT: %[[BIASED:.*]] = tpo.bias %arg1, %arg2
// CHECK-NEXT: %[[SCALED:.*]] = tpo.scale %[[BIASED]] by 2.500000e-01
// CHECK-NEXT: %[[SUM:.*]] = tpo.add %arg0, %[[SCALED]]
// CHECK-NEXT: return %[[SUM]]
func.func @residual(%x: !x, %branch: !x, %b: !w) -> !x {
  %bias = tpo.tile %b : !w -> !x
  %biased = arith.addf %bias, %branch : !x
  %four = tpo.splat 4.0 : !x
  %scaled = arith.divf %biased, %four : !x
  %y = arith.addf %x, %scaled : !x
  return %y : !x
}

// CHECK-LABEL: @bias_before_a_map
// CHECK-NEXT: tpo.linear
// CHECK-NEXT: %[[BIASED:.*]] = tpo.bias
// CHECK-NEXT: tpo.map (%{{.*}} = %[[BIASED]])
func.func @bias_before_a_map(%x: !x, %w: tensor<8x8xf32>, %b: !w) -> !x {
  %product = tpo.linear %x, %w : !x, tensor<8x8xf32> -> !x
  %bias = tpo.tile %b : !w -> !x
  %biased = arith.addf %product, %bias : !x
  %y = math.tanh %biased : !x
  return %y : !x
}

// CHECK-LABEL: @identities
// CHECK-NEXT: return %arg0
func.func @identities(%x: !x) -> !x {
  %one = tpo.splat 1.0 : !x
  %narrow_zero = tpo.splat 0.0 : !half
  %zero = tpo.repeat %narrow_zero : !half -> !x
  %0 = arith.mulf %one, %x : !x
  %1 = arith.addf %0, %zero : !x
  %2 = arith.divf %1, %one : !x
  %3 = arith.subf %2, %zero : !x
  %4 = math.powf %3, %one : !x
  %even = tpo.columns %4 take [0] heads = 4 : (!x) -> !half
  %odd = tpo.columns %4 take [1] heads = 4 : (!x) -> !half
  %5 = tpo.columns %even, %odd take [0, 1] heads = 4 : (!half, !half) -> !x
  return %5 : !x
}

// CHECK-LABEL: @constant_comes_first
// CHECK-NEXT: tpo.map (%[[X:.*]] = %arg0)
// CHECK: %[[NEGATED:.*]] = arith.subf %{{.*}}, %[[X]]
// CHECK: arith.divf %{{.*}}, %[[NEGATED]]
func.func @constant_comes_first(%x: !x) -> !x {
  %zero = tpo.splat 0.0 : !x
  %negated = arith.subf %zero, %x : !x
  %one = tpo.splat 1.0 : !x
  %y = arith.divf %one, %negated : !x
  return %y : !x
}
