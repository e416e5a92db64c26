// RUN: tpo-opt %s --tpo-raise | FileCheck %s --implicit-check-not=arith --implicit-check-not=tpo.map

!x = tensor<?x8xf32>
!one = tensor<?x1xf32>
!two = tensor<?x2xf32>
!w = tensor<8xf32>

// CHECK-LABEL: @llama
// CHECK-NEXT: %[[Y:.*]] = tpo.rms_norm %arg0, %arg1 epsilon = 2.500000e-01 :
// CHECK-NEXT: return %[[Y]]
func.func @llama(%x: !x, %w: !w) -> !x {
  %two = tpo.splat 2.0 : !x
  %square = math.powf %x, %two : !x
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %x, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %weight, %normed : !x
  return %y : !x
}

// CHECK-LABEL: @gemma_heads
// CHECK-NEXT: tpo.rms_norm %arg0, %arg1 epsilon = 2.500000e-01 offset = 1.000000e+00 : tensor<?x8xf32>, tensor<4xf32>
func.func @gemma_heads(%x: !x, %w: tensor<4xf32>) -> !x {
  %square = arith.mulf %x, %x : !x
  %mean = tpo.mean %square : !x -> !two
  %epsilon = tpo.splat 0.25 : !two
  %sum = arith.addf %epsilon, %mean : !two
  %exponent = tpo.splat -0.5 : !two
  %inverse = math.powf %sum, %exponent : !two
  %scale = tpo.repeat %inverse : !two -> !x
  %one = tpo.splat 1.0 : !x
  %tiled = tpo.tile %w : tensor<4xf32> -> !x
  %weight = arith.addf %one, %tiled : !x
  %both = arith.mulf %scale, %weight : !x
  %y = arith.mulf %both, %x : !x
  return %y : !x
}

// CHECK-LABEL: @divided_with_no_epsilon
// CHECK-NEXT: tpo.rms_norm %arg0, %arg1 epsilon = 0.000000e+00 :
func.func @divided_with_no_epsilon(%x: !x, %w: !w) -> !x {
  %square = arith.mulf %x, %x : !x
  %mean = tpo.mean %square : !x -> !one
  %wide = tpo.repeat %mean : !one -> !x
  %root = math.sqrt %wide : !x
  %weight = tpo.tile %w : !w -> !x
  %weighted = arith.mulf %weight, %x : !x
  %y = arith.divf %weighted, %root : !x
  return %y : !x
}

// The two norms share all but their weights, and their input is a product itself.
// CHECK-LABEL: @shared_reciprocal
// CHECK-NEXT: %[[X:.*]] = tpo.scale %arg0 by 3.000000e+00
// CHECK-NEXT: %[[A:.*]] = tpo.rms_norm %[[X]], %arg1
// CHECK-NEXT: %[[B:.*]] = tpo.rms_norm %[[X]], %arg2
// CHECK-NEXT: return %[[A]], %[[B]]
func.func @shared_reciprocal(%input: !x, %v: !w, %w: !w) -> (!x, !x) {
  %three = tpo.splat 3.0 : !x
  %x = arith.mulf %input, %three : !x
  %square = arith.mulf %x, %x : !x
  %mean = tpo.mean %square : !x -> !one
  %root = math.sqrt %mean : !one
  %one = tpo.splat 1.0 : !one
  %inverse = arith.divf %one, %root : !one
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %x, %scale : !x
  %first = tpo.tile %v : !w -> !x
  %a = arith.mulf %normed, %first : !x
  %second = tpo.tile %w : !w -> !x
  %b = arith.mulf %normed, %second : !x
  return %a, %b : !x, !x
}

// CHECK-LABEL: @layer_norm
// CHECK-NEXT: %[[Y:.*]] = tpo.layer_norm %arg0, %arg1, %arg2 epsilon = 2.500000e-01 :
// CHECK-NEXT: return %[[Y]]
func.func @layer_norm(%x: !x, %w: !w, %b: !w) -> !x {
  %mean = tpo.mean %x : !x -> !one
  %wide = tpo.repeat %mean : !one -> !x
  %centred = arith.subf %x, %wide : !x
  %square = arith.mulf %centred, %centred : !x
  %variance = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %variance, %epsilon : !one
  %root = math.sqrt %sum : !one
  %deviation = tpo.repeat %root : !one -> !x
  %normed = arith.divf %centred, %deviation : !x
  %weight = tpo.tile %w : !w -> !x
  %weighted = arith.mulf %weight, %normed : !x
  %bias = tpo.tile %b : !w -> !x
  %y = arith.addf %bias, %weighted : !x
  return %y : !x
}

// CHECK-LABEL: @cohere_subtracts_twice
// CHECK-NEXT: tpo.layer_norm %arg0, %arg1 epsilon = 2.500000e-01 :
func.func @cohere_subtracts_twice(%x: !x, %w: !w) -> !x {
  %mean = tpo.mean %x : !x -> !one
  %wide = tpo.repeat %mean : !one -> !x
  %centred = arith.subf %x, %wide : !x
  %two = tpo.splat 2.0 : !x
  %square = math.powf %centred, %two : !x
  %variance = tpo.mean %square : !x -> !one
  %wide_again = tpo.repeat %mean : !one -> !x
  %centred_again = arith.subf %x, %wide_again : !x
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %variance, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %centred_again, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %weight, %normed : !x
  return %y : !x
}
