// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=2 --tpo-decompose-all-reduce | FileCheck %s

// A vector is split with the columns, and all results with the first.
// CHECK-LABEL: @by_features
// CHECK: tpo.parameter "v" : tensor<64xf32, #tpo.split<0>>
// CHECK: tpo.map {{.*}} -> (tensor<?x64xf32, #tpo.split<1>>, tensor<?x64xf32, #tpo.split<1>>)
!x = tensor<?x64xf32>
!w = tensor<64x64xf32>
func.func @by_features(%x: !x) -> (!x, !x) {
  %w = tpo.parameter "w" : !w
  %v = tpo.parameter "v" : tensor<64xf32>
  %h = tpo.linear %x, %w : !x, !w -> !x
  %y:2 = tpo.map (%a = %h, %b = %v) : (!x, tensor<64xf32>) -> (!x, !x) {
    tpo.yield %b, %a
  }
  return %y#0, %y#1 : !x, !x
}

// -----

// CHECK-LABEL: @one_sum_is_reduced_before_it_is_scaled
// CHECK:      tpo.reduce_scatter
// CHECK-NEXT: tpo.scale {{.*}} -> tensor<?x64xf32, #tpo.split<0>>
// CHECK-NEXT: tpo.scale {{.*}} -> tensor<?x64xf32, #tpo.split<0>>
!x = tensor<?x64xf32>
!split = tensor<?x64xf32, #tpo.split<1>>
!w = tensor<64x64xf32>
func.func @one_sum_is_reduced_before_it_is_scaled(%x: !split) -> !x {
  %w = tpo.parameter "w" : !w
  %h = tpo.linear %x, %w : !split, !w -> !x
  %once = tpo.scale %h by 0.5 : (!x) -> !x
  %twice = tpo.scale %once by 3.0 : (!x) -> !x
  return %twice : !x
}

// -----

// CHECK-LABEL: @two_sums_share_a_reduction
// CHECK:      tpo.scale {{.*}} -> tensor<?x64xf32, #tpo.partial>
// CHECK-NEXT: tpo.add
// CHECK-NEXT: tpo.reduce_scatter
// CHECK-NEXT: return
!x = tensor<?x64xf32>
!split = tensor<?x64xf32, #tpo.split<1>>
!w = tensor<64x64xf32>
func.func @two_sums_share_a_reduction(%x: !split) -> !x {
  %w0 = tpo.parameter "w0" : !w
  %w1 = tpo.parameter "w1" : !w
  %base = tpo.linear %x, %w0 : !split, !w -> !x
  %h = tpo.linear %x, %w1 : !split, !w -> !x
  %scaled = tpo.scale %h by 0.5 : (!x) -> !x
  %y = tpo.add %base, %scaled : !x
  return %y : !x
}

// -----

// CHECK-LABEL: @a_constant_term_needs_the_finished_sum
// CHECK:      tpo.reduce_scatter
// CHECK-NEXT: tpo.map {{.*}} -> tensor<?x64xf32, #tpo.split<0>>
!x = tensor<?x64xf32>
!split = tensor<?x64xf32, #tpo.split<1>>
!w = tensor<64x64xf32>
func.func @a_constant_term_needs_the_finished_sum(%x: !split) -> !x {
  %w = tpo.parameter "w" : !w
  %h = tpo.linear %x, %w : !split, !w -> !x
  %y = tpo.map (%a = %h, %b = %h) : (!x, !x) -> !x {
    %one = arith.constant 1.0 : f32
    %0 = arith.addf %a, %one : f32
    %1 = arith.addf %0, %b : f32
    tpo.yield %1
  }
  return %y : !x
}
