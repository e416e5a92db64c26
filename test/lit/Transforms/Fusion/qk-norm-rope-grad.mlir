// RUN: tpo-opt %s --tpo-fuse-kernels | FileCheck %s
// What it prints parses in both forms, and a second run changes nothing.
// RUN: tpo-opt %s --tpo-fuse-kernels --mlir-print-op-generic | tpo-opt \
// RUN:   | tpo-opt --tpo-fuse-kernels | FileCheck %s

!heads = tensor<?x16xf32, #tpo.split<1, unit = 4>>
!qkv = tuple<!heads, !heads, !heads>
!head = tensor<4xf32, #tpo.replicated>

// CHECK-LABEL: @fills_a_pack_and_carries_v
// CHECK-NEXT:    %[[PARTS:.*]]:3 = tpo.fused.qk_norm_rope_grad
// CHECK-NEXT:      tpo.rotary_grad %arg0
// CHECK-NEXT:      %[[Q:.*]] = tpo.norm_grad
// CHECK-NEXT:      %[[K:.*]] = tpo.rotary_grad %arg1
// CHECK-NEXT:      %[[V:.*]] = tpo.copy %arg2
// CHECK-NEXT:      tpo.fused.yield %[[Q]], %[[K]], %[[V]]
// CHECK-NEXT:    }
// CHECK-NEXT:    tpo.pack %[[PARTS]]#0, %[[PARTS]]#1, %[[PARTS]]#2
func.func private @fills_a_pack_and_carries_v(%dq: !heads, %dk: !heads, %dv: !heads, %q: !heads,
    %n: !head, %s: !tpo.sequences) -> !qkv attributes {tpo.region} {
  %0 = tpo.rotary_grad %dk, %s head_dim = 4 base = 1.0e4 : !heads
  %1 = tpo.rotary_grad %dq, %s head_dim = 4 base = 1.0e4 : !heads
  %2 = tpo.norm_grad %1, %q, %n epsilon = 1.0e-6 : !heads, !head
  %all = tpo.pack %2, %0, %dv : !heads, !heads, !heads -> !qkv
  return %all : !qkv
}

// CHECK-LABEL: @leaves_out_parts_with_other_readers
// CHECK-NEXT:    %[[K:.*]] = tpo.fused.qk_norm_rope_grad
// CHECK-NEXT:      tpo.rotary_grad %arg1
// CHECK:         %[[Q:.*]] = tpo.fused.qk_norm_rope_grad
// CHECK-NEXT:      tpo.rotary_grad %arg0
// CHECK:         tpo.pack %[[Q]], %[[K]], %arg0
func.func private @leaves_out_parts_with_other_readers(%dq: !heads, %dk: !heads, %s: !tpo.sequences)
    -> (!qkv, !heads) {
  %0 = tpo.rotary_grad %dq, %s head_dim = 4 base = 1.0e4 : !heads
  %1 = tpo.rotary_grad %dk, %s head_dim = 4 base = 1.0e4 : !heads
  %all = tpo.pack %0, %1, %dq : !heads, !heads, !heads -> !qkv
  return %all, %1 : !qkv, !heads
}

// CHECK-LABEL: @stands_after_a_recomputed_input
// CHECK-NEXT:    %[[Q:.*]] = tpo.copy %arg1
// CHECK-NEXT:    tpo.fused.qk_norm_rope_grad
// CHECK-NEXT:      %[[ROTATED:.*]] = tpo.rotary_grad
// CHECK-NEXT:      tpo.norm_grad %[[ROTATED]], %[[Q]]
func.func private @stands_after_a_recomputed_input(%dq: !heads, %x: !heads, %n: !head,
                                                   %s: !tpo.sequences) -> !heads {
  %0 = tpo.rotary_grad %dq, %s head_dim = 4 base = 1.0e4 : !heads
  %q = tpo.copy %x : !heads
  %1 = tpo.norm_grad %0, %q, %n epsilon = 1.0e-6 : !heads, !head
  return %1 : !heads
}
