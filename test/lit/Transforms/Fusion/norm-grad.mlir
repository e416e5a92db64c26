// RUN: tpo-opt %s --tpo-fuse-kernels | FileCheck %s
// What it prints parses in both forms, and a second run changes nothing.
// RUN: tpo-opt %s --tpo-fuse-kernels --mlir-print-op-generic | tpo-opt \
// RUN:   | tpo-opt --tpo-fuse-kernels | FileCheck %s

!shard = tensor<?x8xf32, #tpo.split<0>>
!partial = tensor<?x8xf32, #tpo.partial>
!row = tensor<8xf32, #tpo.replicated>

// CHECK-LABEL: @takes_the_whole_chain
// CHECK-NEXT:    tpo.fused.norm_grad
// CHECK-NEXT:      tpo.reduce_scatter %arg0
// CHECK-NEXT:      tpo.norm_grad
// CHECK-NEXT:      %[[SUM:.*]] = tpo.add %arg2
// CHECK-NEXT:      tpo.fused.yield %[[SUM]] :
func.func private @takes_the_whole_chain(%dy: !partial, %x: !shard, %residual: !shard, %w: !row)
    -> !shard attributes {tpo.region} {
  %0 = tpo.reduce_scatter %dy : !partial -> !shard
  %1 = tpo.norm_grad %0, %x, %w epsilon = 1.0e-6 : !shard, !row
  %dx = tpo.add %residual, %1 : !shard
  return %dx : !shard
}

// CHECK-LABEL: @leaves_the_reduction_of_a_recomputed_input
// CHECK-NEXT:    %[[X:.*]] = tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.reduce_scatter
// CHECK:         tpo.fused.norm_grad
// CHECK-NEXT:      tpo.norm_grad %arg0, %[[X]]
func.func private @leaves_the_reduction_of_a_recomputed_input(%dy: !shard, %y: !partial, %w: !row)
    -> !shard {
  %x = tpo.reduce_scatter %y : !partial -> !shard
  %dx = tpo.norm_grad %dy, %x, %w epsilon = 1.0e-6 : !shard, !row
  return %dx : !shard
}

// The kernel writes the input's gradient even where only the weight's is wanted.
// CHECK-LABEL: @yields_an_unused_gradient
// CHECK-NEXT:    tpo.fused.norm_grad
// CHECK-NEXT:      %[[DX:.*]] = tpo.norm_grad
// CHECK-NEXT:      tpo.fused.yield %[[DX]]
func.func private @yields_an_unused_gradient(%dy: !shard, %x: !shard, %w: !row) {
  %dx = tpo.norm_grad %dy, %x, %w epsilon = 1.0e-6 : !shard, !row
  return
}
