// RUN: tpo-opt %s --tpo-fuse-kernels | FileCheck %s
// What it prints parses in both forms, and a second run changes nothing.
// RUN: tpo-opt %s --tpo-fuse-kernels --mlir-print-op-generic | tpo-opt \
// RUN:   | tpo-opt --tpo-fuse-kernels | FileCheck %s

!whole = tensor<?x8xf32, #tpo.replicated>
!shard = tensor<?x8xf32, #tpo.split<0>>
!partial = tensor<?x8xf32, #tpo.partial>
!row = tensor<8xf32, #tpo.replicated>

// CHECK-LABEL: @takes_the_whole_chain
// CHECK-NEXT:    %[[BOTH:.*]]:2 = tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.reduce_scatter %arg0
// CHECK-NEXT:      tpo.bias
// CHECK-NEXT:      %[[SUM:.*]] = tpo.add %arg1
// CHECK-NEXT:      %[[NORMED:.*]] = tpo.rms_norm %[[SUM]]
// CHECK-NEXT:      tpo.fused.yield %[[SUM]], %[[NORMED]]
// CHECK-NEXT:    }
// CHECK-NEXT:    return %[[BOTH]]#0, %[[BOTH]]#1
func.func private @takes_the_whole_chain(%y: !partial, %residual: !shard, %b: !row, %w: !row)
    -> (!shard, !shard) attributes {tpo.region} {
  %0 = tpo.reduce_scatter %y : !partial -> !shard
  %1 = tpo.bias %0, %b : !shard, !row
  %sum = tpo.add %residual, %1 : !shard
  %normed = tpo.rms_norm %sum, %w epsilon = 1.0e-6 : !shard, !row
  return %sum, %normed : !shard, !shard
}

// CHECK-LABEL: @keeps_a_sum_that_only_the_norm_reads
// CHECK-NEXT:    tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.all_reduce
// CHECK-NEXT:      %[[NORMED:.*]] = tpo.layer_norm
// CHECK-NEXT:      tpo.fused.yield %[[NORMED]] :
func.func private @keeps_a_sum_that_only_the_norm_reads(%y: !partial, %w: !row) -> !whole {
  %sum = tpo.all_reduce %y : !partial -> !whole
  %normed = tpo.layer_norm %sum, %w epsilon = 1.0e-5 : !whole, !row
  return %normed : !whole
}

// CHECK-LABEL: @stands_after_its_residual_and_before_its_readers
// CHECK-NEXT:    %[[RESIDUAL:.*]] = tpo.copy %arg1
// CHECK-NEXT:    %[[BOTH:.*]]:2 = tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.reduce_scatter
// CHECK-NEXT:      tpo.add %{{.*}}, %[[RESIDUAL]]
// CHECK-NEXT:      tpo.rms_norm
// CHECK:         tpo.copy %[[BOTH]]#0
func.func private @stands_after_its_residual_and_before_its_readers(%y: !partial, %x: !shard,
                                                                    %w: !row) -> (!shard, !shard) {
  %0 = tpo.reduce_scatter %y : !partial -> !shard
  %residual = tpo.copy %x : !shard
  %sum = tpo.add %0, %residual : !shard
  %copy = tpo.copy %sum : !shard
  %normed = tpo.rms_norm %sum, %w epsilon = 1.0e-6 : !shard, !row
  return %copy, %normed : !shard, !shard
}

// CHECK-LABEL: @ends_at_a_value_with_two_readers
// CHECK-NEXT:    %[[REDUCED:.*]] = tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.reduce_scatter
// CHECK-NEXT:      tpo.fused.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.add %[[REDUCED]], %arg1
func.func private @ends_at_a_value_with_two_readers(%y: !partial, %x: !shard) -> (!shard, !shard) {
  %0 = tpo.reduce_scatter %y : !partial -> !shard
  %sum = tpo.add %0, %x : !shard
  return %0, %sum : !shard, !shard
}

// CHECK-LABEL: @gives_an_add_to_the_earlier_chain
// CHECK-NEXT:    %[[LATER:.*]] = tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.reduce_scatter %arg1
// CHECK:         tpo.fused.reduce_add_norm
// CHECK-NEXT:      %[[EARLIER:.*]] = tpo.reduce_scatter %arg0
// CHECK-NEXT:      tpo.add %[[LATER]], %[[EARLIER]]
func.func private @gives_an_add_to_the_earlier_chain(%a: !partial, %b: !partial) -> !shard {
  %0 = tpo.reduce_scatter %a : !partial -> !shard
  %1 = tpo.reduce_scatter %b : !partial -> !shard
  %sum = tpo.add %1, %0 : !shard
  return %sum : !shard
}

// CHECK-LABEL: @takes_only_the_first_norm
// CHECK-NEXT:    %[[BOTH:.*]]:2 = tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.add
// CHECK-NEXT:      tpo.rms_norm %{{.*}}, %arg1
// CHECK:         tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.rms_norm %[[BOTH]]#0, %arg2
func.func private @takes_only_the_first_norm(%x: !shard, %v: !row, %w: !row) -> (!shard, !shard) {
  %sum = tpo.add %x, %x : !shard
  %0 = tpo.rms_norm %sum, %v epsilon = 1.0e-6 : !shard, !row
  %1 = tpo.rms_norm %sum, %w epsilon = 1.0e-6 : !shard, !row
  return %0, %1 : !shard, !shard
}
