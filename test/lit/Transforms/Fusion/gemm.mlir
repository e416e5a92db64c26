// RUN: tpo-opt %s --tpo-fuse-kernels | FileCheck %s
// What it prints parses in both forms, and a second run changes nothing.
// RUN: tpo-opt %s --tpo-fuse-kernels --mlir-print-op-generic | tpo-opt \
// RUN:   | tpo-opt --tpo-fuse-kernels | FileCheck %s

!whole = tensor<?x8xf32, #tpo.replicated>
!partial = tensor<?x8xf32, #tpo.partial>
!inner = tensor<?x16xf32, #tpo.split<1>>
!columns = tensor<16x8xf32, #tpo.split<0>>
!rows = tensor<8x16xf32, #tpo.split<1>>
!bias = tensor<16xf32, #tpo.split<0>>

// CHECK-LABEL: @stacks_linears_of_one_input
// CHECK-NEXT:    %[[BOTH:.*]]:2 = tpo.fused.gemm
// CHECK-NEXT:      %[[GATE:.*]] = tpo.linear %arg0, %arg1
// CHECK-NEXT:      %[[UP:.*]] = tpo.linear %arg0, %arg2
// CHECK-NEXT:      tpo.fused.yield %[[GATE]], %[[UP]]
// CHECK-NEXT:    }
// CHECK-NEXT:    %[[COPY:.*]] = tpo.copy %[[BOTH]]#0
// CHECK-NEXT:    return %[[COPY]], %[[BOTH]]#1
func.func private @stacks_linears_of_one_input(%x: !whole, %a: !columns, %b: !columns)
    -> (!inner, !inner) attributes {tpo.region} {
  %gate = tpo.linear %x, %a : !whole, !columns -> !inner
  %copy = tpo.copy %gate : !inner
  %up = tpo.linear %x, %b : !whole, !columns -> !inner
  return %copy, %up : !inner, !inner
}

// CHECK-LABEL: @takes_a_bias_for_each
// CHECK-NEXT:    tpo.fused.gemm
// CHECK-NEXT:      tpo.linear %arg0, %arg1
// CHECK-NEXT:      %[[Q:.*]] = tpo.bias %{{.*}}, %arg3
// CHECK-NEXT:      tpo.linear %arg0, %arg2
// CHECK-NEXT:      %[[K:.*]] = tpo.bias %{{.*}}, %arg4
// CHECK-NEXT:      tpo.fused.yield %[[Q]], %[[K]]
func.func private @takes_a_bias_for_each(%x: !whole, %a: !columns, %b: !columns, %c: !bias,
                                         %d: !bias) -> (!inner, !inner) {
  %0 = tpo.linear %x, %a : !whole, !columns -> !inner
  %1 = tpo.linear %x, %b : !whole, !columns -> !inner
  %k = tpo.bias %1, %d : !inner, !bias
  %q = tpo.bias %0, %c : !inner, !bias
  return %q, %k : !inner, !inner
}

// CHECK-LABEL: @leaves_a_bias_that_only_one_has
// CHECK-NEXT:    %[[BOTH:.*]]:2 = tpo.fused.gemm
// CHECK:         tpo.fused.reduce_add_norm
// CHECK-NEXT:      tpo.bias %[[BOTH]]#0
func.func private @leaves_a_bias_that_only_one_has(%x: !whole, %a: !columns, %b: !columns,
                                                   %c: !bias) -> (!inner, !inner) {
  %0 = tpo.linear %x, %a : !whole, !columns -> !inner
  %q = tpo.bias %0, %c : !inner, !bias
  %k = tpo.linear %x, %b : !whole, !columns -> !inner
  return %q, %k : !inner, !inner
}

// CHECK-LABEL: @keeps_stacks_apart
// CHECK-COUNT-2: %{{[0-9]+}} = tpo.fused.gemm
func.func private @keeps_stacks_apart(%x: !whole, %a: !columns, %b: !columns) -> (!inner, !inner) {
  %0 = tpo.linear %x, %a : !whole, !columns -> !inner
  %1 = tpo.linear %x, %b stack = 1 : !whole, !columns -> !inner
  return %0, %1 : !inner, !inner
}

// CHECK-LABEL: @keeps_partial_sums_apart
// CHECK-COUNT-2: %{{[0-9]+}} = tpo.fused.gemm
func.func private @keeps_partial_sums_apart(%x: !inner, %a: !rows, %b: !rows)
    -> !whole {
  %0 = tpo.linear %x, %a : !inner, !rows -> !partial
  %1 = tpo.linear %x, %b : !inner, !rows -> !partial
  %2 = tpo.add %0, %1 : !partial
  %3 = tpo.all_reduce %2 : !partial -> !whole
  return %3 : !whole
}
