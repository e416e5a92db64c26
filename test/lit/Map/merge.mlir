// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=2 --tpo-merge-maps | FileCheck %s
// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=2 --tpo-merge-maps=will-differentiate \
// RUN:   | FileCheck %s --check-prefix=TRAIN

// CHECK-LABEL: @chain
// CHECK-NEXT:    tpo.map (%[[X:.*]] = %arg0, %[[Z:.*]] = %arg1, %[[W:.*]] = %arg2)
// CHECK-NEXT:      %[[PRODUCT:.*]] = arith.mulf %[[X]], %[[Z]]
// CHECK-NEXT:      %[[TWO:.*]] = arith.constant 2.0
// CHECK-NEXT:      %[[SCALED:.*]] = arith.mulf %[[PRODUCT]], %[[TWO]]
// CHECK-NEXT:      %[[SUM:.*]] = arith.addf %[[W]], %[[SCALED]]
// CHECK-NEXT:      tpo.yield %[[SUM]]
// CHECK-NEXT:    }
// CHECK-NEXT:    return

// TRAIN-LABEL: @chain
// TRAIN-NEXT:    tpo.mul
// TRAIN-NEXT:    tpo.map
// TRAIN-NOT:     tpo.add
// TRAIN:         return
!x = tensor<?x8xf32>
func.func @chain(%x: !x, %z: !x, %w: !x) -> !x {
  %0 = tpo.mul %x, %z : !x
  %1 = tpo.scale %0 by 2.0 : (!x) -> !x
  %2 = tpo.add %w, %1 : !x
  return %2 : !x
}

// -----

// CHECK-LABEL: @what_stays_apart
// CHECK-NOT:     tpo.map
// CHECK:         return
!x = tensor<?x64xf32>
!w = tensor<64x64xf32>
func.func @what_stays_apart(%x: !x) -> (!x, !x) {
  %0 = tpo.add %x, %x : !x
  %sum_of_a_sum = tpo.add %0, %x : !x
  %used_twice = tpo.soft_cap %sum_of_a_sum at 3.0 : (!x) -> !x
  %beside = tpo.add %used_twice, %sum_of_a_sum : !x
  %w0 = tpo.parameter "gate" : !w
  %w1 = tpo.parameter "up" : !w
  %gate = tpo.linear %used_twice, %w0 : !x, !w -> !x
  %up = tpo.linear %used_twice, %w1 : !x, !w -> !x
  %in_an_epilogue = tpo.activate silu %gate, %up : !x
  %y = tpo.scale %in_an_epilogue by 2.0 : (!x) -> !x
  return %y, %beside : !x, !x
}
