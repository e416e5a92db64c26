// RUN: tpo-opt %s --split-input-file --tpo-decompose-all-reduce | FileCheck %s

!partial = tensor<?x8xf32, #tpo.partial>
!shard = tensor<?x8xf32, #tpo.split<0>>
!whole = tensor<?x8xf32, #tpo.replicated>
!vector = tensor<8xf32, #tpo.replicated>

// CHECK-LABEL: @gather_sinks_past_bias_residual_and_norm
// CHECK-NEXT:  %[[SUM:.*]] = tpo.reduce_scatter %arg0
// CHECK-NEXT:  %[[BIASED:.*]] = tpo.bias %[[SUM]], %arg2 : tensor<?x8xf32, #tpo.split<0>>
// CHECK-NEXT:  %[[MINE:.*]] = tpo.local_rows %arg1
// CHECK-NEXT:  %[[RESIDUAL:.*]] = tpo.add %[[MINE]], %[[BIASED]] : tensor<?x8xf32, #tpo.split<0>>
// CHECK-NEXT:  %[[NORMED:.*]] = tpo.rms_norm %[[RESIDUAL]]
// CHECK-NEXT:  %[[WHOLE:.*]] = tpo.all_gather %[[NORMED]]
// CHECK-NEXT:  return %[[RESIDUAL]], %[[WHOLE]]
func.func @gather_sinks_past_bias_residual_and_norm(%p: !partial, %x: !whole, %v: !vector)
    -> (!shard, !whole) {
  %0 = tpo.all_reduce %p : !partial -> !whole
  %1 = tpo.bias %0, %v : !whole, !vector
  %2 = tpo.add %x, %1 : !whole
  %3 = tpo.rms_norm %2, %v epsilon = 1.0e-5 : !whole, !vector
  %4 = tpo.local_rows %2 : !whole -> !shard
  return %4, %3 : !shard, !whole
}

// -----

!partial = tensor<?x8xf32, #tpo.partial>
!whole = tensor<?x8xf32, #tpo.replicated>
!weight = tensor<8x8xf32, #tpo.split<0>>
!columns = tensor<?x8xf32, #tpo.split<1>>

// CHECK-LABEL: @gather_stays_where_a_user_needs_every_row
// CHECK-NEXT:  tpo.reduce_scatter
// CHECK-NEXT:  %[[WHOLE:.*]] = tpo.all_gather
// CHECK-NEXT:  tpo.linear %[[WHOLE]]
// CHECK-NEXT:  tpo.activate relu %[[WHOLE]]
// CHECK-NEXT:  return
func.func @gather_stays_where_a_user_needs_every_row(%p: !partial, %w: !weight)
    -> (!columns, !whole) {
  %0 = tpo.all_reduce %p : !partial -> !whole
  %1 = tpo.linear %0, %w : !whole, !weight -> !columns
  %2 = tpo.activate relu %0 : !whole
  return %1, %2 : !columns, !whole
}
