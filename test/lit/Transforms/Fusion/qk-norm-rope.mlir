// RUN: tpo-opt %s --tpo-fuse-kernels | FileCheck %s
// What it prints parses in both forms, and a second run changes nothing.
// RUN: tpo-opt %s --tpo-fuse-kernels --mlir-print-op-generic | tpo-opt \
// RUN:   | tpo-opt --tpo-fuse-kernels | FileCheck %s

!whole = tensor<?x8xf32, #tpo.replicated>
!columns = tensor<16x8xf32, #tpo.split<0, unit = 4>>
!heads = tensor<?x16xf32, #tpo.split<1, unit = 4>>
!qkv = tuple<!heads, !heads, !heads>
!head = tensor<4xf32, #tpo.replicated>

// CHECK-LABEL: @takes_q_and_k_and_carries_v
// CHECK-NEXT:    %[[IN:.*]]:3 = tpo.fused.gemm
// CHECK:         %[[OUT:.*]]:3 = tpo.fused.qk_norm_rope
// CHECK-NEXT:      tpo.rms_norm %[[IN]]#0
// CHECK-NEXT:      %[[Q:.*]] = tpo.rotary
// CHECK-NEXT:      %[[K:.*]] = tpo.rotary %[[IN]]#1
// CHECK-NEXT:      %[[V:.*]] = tpo.copy %[[IN]]#2
// CHECK-NEXT:      tpo.fused.yield %[[Q]], %[[K]], %[[V]]
// CHECK-NEXT:    }
// CHECK-NEXT:    return %[[OUT]]#0, %[[OUT]]#1, %[[OUT]]#2
func.func private @takes_q_and_k_and_carries_v(%x: !whole, %w: !columns, %n: !head,
    %s: !tpo.sequences) -> (!heads, !heads, !heads) attributes {tpo.region} {
  %0 = tpo.linear %x, %w : !whole, !columns -> !heads
  %1 = tpo.linear %x, %w : !whole, !columns -> !heads
  %v = tpo.linear %x, %w : !whole, !columns -> !heads
  %2 = tpo.rms_norm %0, %n epsilon = 1.0e-6 : !heads, !head
  %k = tpo.rotary %1, %s head_dim = 4 base = 1.0e4 : !heads
  %q = tpo.rotary %2, %s head_dim = 4 base = 1.0e4 : !heads
  return %q, %k, %v : !heads, !heads, !heads
}

// CHECK-LABEL: @keeps_buffers_apart
// CHECK-COUNT-2: %{{[0-9]+}} = tpo.fused.qk_norm_rope
func.func private @keeps_buffers_apart(%a: !heads, %b: !heads, %s: !tpo.sequences)
    -> (!heads, !heads) {
  %q = tpo.rotary %a, %s head_dim = 4 base = 1.0e4 : !heads
  %k = tpo.rotary %b, %s head_dim = 4 base = 1.0e4 : !heads
  return %q, %k : !heads, !heads
}

// CHECK-LABEL: @keeps_head_sizes_apart
// CHECK-COUNT-3: %{{[0-9]+}} = tpo.fused.qk_norm_rope
func.func private @keeps_head_sizes_apart(%all: !qkv, %n: !head, %s: !tpo.sequences)
    -> (!heads, !heads) {
  %0:3 = tpo.unpack %all : !qkv -> !heads, !heads, !heads
  %1 = tpo.rms_norm %0#0, %n epsilon = 1.0e-6 : !heads, !head
  %q = tpo.rotary %1, %s head_dim = 2 base = 1.0e4 : !heads
  %k = tpo.rotary %0#1, %s head_dim = 2 base = 1.0e4 : !heads
  return %q, %k : !heads, !heads
}

// CHECK-LABEL: @keeps_token_order_and_block_order_apart
// CHECK-COUNT-2: %{{[0-9]+}} = tpo.fused.qk_norm_rope
func.func private @keeps_token_order_and_block_order_apart(%all: !qkv, %s: !tpo.sequences)
    -> (!heads, !heads {tpo.block_order}) {
  %0:3 = tpo.unpack %all : !qkv -> !heads, !heads, !heads
  %q = tpo.rotary %0#0, %s head_dim = 4 base = 1.0e4 : !heads
  %k = tpo.rotary %0#1, %s head_dim = 4 base = 1.0e4 : !heads
  return %q, %k : !heads, !heads
}

// CHECK-LABEL: @takes_at_most_three
// CHECK:         %{{[0-9]+}}:3 = tpo.fused.qk_norm_rope
// CHECK:         %{{[0-9]+}} = tpo.fused.qk_norm_rope
func.func private @takes_at_most_three(%all: !qkv, %n: !head, %s: !tpo.sequences)
    -> (!heads, !heads, !heads, !heads) {
  %0:3 = tpo.unpack %all : !qkv -> !heads, !heads, !heads
  %1 = tpo.rotary %0#0, %s head_dim = 4 base = 1.0e4 : !heads
  %2 = tpo.rotary %0#1, %s head_dim = 4 base = 1.0e4 : !heads
  %3 = tpo.rotary %0#2, %s head_dim = 4 base = 1.0e4 : !heads
  %4 = tpo.rms_norm %0#2, %n epsilon = 1.0e-6 : !heads, !head
  return %1, %2, %3, %4 : !heads, !heads, !heads, !heads
}
