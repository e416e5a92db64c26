// RUN: tpo-opt %s | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --mlir-print-op-generic | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --emit-bytecode | tpo-opt | FileCheck %s

!shard = tensor<?x8xf32, #tpo.split<0>>
!whole = tensor<?x8xf32, #tpo.replicated>
!heads = tensor<?x8xf32, #tpo.split<1, unit = 4>>
!rows = tensor<8x8xf32, #tpo.split<0, unit = 4>>
!copied = tensor<8x8xf32, #tpo.replicated>
!vector = tensor<8xf32, #tpo.replicated>
!both = tuple<!heads, !heads>

// CHECK-LABEL: @products
// CHECK-SAME: {tpo.block_order, tpo.saved}{{.*}} attributes {tpo.backward}
func.func @products(%dy: !heads, %x: !whole {tpo.saved, tpo.block_order}, %w: !rows,
                    %b: tensor<8xf32, #tpo.split<0, unit = 4>>) attributes {tpo.backward} {
  // CHECK-NEXT: %0 = tpo.pack %arg0, %arg0 : {{.*}} -> tuple<
  %0 = tpo.pack %dy, %dy : !heads, !heads -> !both
  // CHECK-NEXT: %1:2 = tpo.unpack %0 : tuple<
  %1:2 = tpo.unpack %0 : !both -> !heads, !heads
  // CHECK-NEXT: tpo.copy %1#1 : tensor<?x8xf32, #tpo.split<1, unit = 4>>
  %2 = tpo.copy %1#1 : !heads
  // CHECK-NEXT: tpo.input_grad %0, %arg2, %arg2 : tuple<{{.*}} -> tensor<?x8xf32, #tpo.partial>
  %3 = tpo.input_grad %0, %w, %w : !both, !rows, !rows -> tensor<?x8xf32, #tpo.partial>
  // CHECK-NEXT: tpo.weight_grad %arg0, %arg1, %arg2 : tensor<
  tpo.weight_grad %dy, %x, %w : !heads, !whole, !rows
  // CHECK-NEXT: tpo.bias_grad %arg0, %arg3 : tensor<
  tpo.bias_grad %dy, %b : !heads, tensor<8xf32, #tpo.split<0, unit = 4>>
  return
}

// CHECK-LABEL: @rows
func.func @rows(%dy: !shard, %x: !shard, %w: !vector) {
  // CHECK-NEXT: tpo.norm_grad %arg0, %arg1, %arg2 epsilon = 1.000000e-05 :
  %0 = tpo.norm_grad %dy, %x, %w epsilon = 1.0e-5 : !shard, !vector
  // CHECK-NEXT: tpo.norm_grad %arg0, %arg1, %arg2, %arg2 epsilon = 1.000000e-05 centered :
  %1 = tpo.norm_grad %dy, %x, %w, %w epsilon = 1.0e-5 centered : !shard, !vector
  return
}

// CHECK-LABEL: @heads
func.func @heads(%x: !heads, %s: !tpo.sequences) {
  // CHECK-NEXT: %[[Y:.*]], %[[STATS:.*]] = tpo.attention {{.*}} with !tpo.stats<2>
  %y, %stats = tpo.attention %x, %x, %x, %s head_dim = 4 window = 9
      : !heads, !heads with !tpo.stats<2>
  // CHECK-NEXT: tpo.attention_grad %arg0, %arg0, %arg0, %arg0, %[[Y]], %[[STATS]], %arg1 head_dim = 4 window = 9
  %0:3 = tpo.attention_grad %x, %x, %x, %x, %y, %stats, %s head_dim = 4 window = 9
      : !heads, !heads with !tpo.stats<2>
  // CHECK-NEXT: tpo.rotary_grad %arg0, %arg1 head_dim = 4 base = 1.000000e+04 : {{.*}} scaling #tpo.rotary_scaling<linear>
  %1 = tpo.rotary_grad %x, %s head_dim = 4 base = 1.0e4 : !heads scaling #tpo.rotary_scaling<linear>
  return
}

// CHECK-LABEL: @ends
func.func @ends(%logits: !heads, %ids: !tpo.ids, %losses: !tpo.losses, %scale: !tpo.totals,
                %dx: !whole, %table: !rows, %shard: !shard, %places: !copied, %s: !tpo.sequences) {
  // CHECK-NEXT: tpo.cross_entropy_grad %arg0, %arg1, %arg2, %arg3 : tensor<
  %0 = tpo.cross_entropy_grad %logits, %ids, %losses, %scale : !heads
  // CHECK-NEXT: tpo.embedding_grad %arg4, %arg5, %arg1 : tensor<
  tpo.embedding_grad %dx, %table, %ids : !whole, !rows
  // CHECK-NEXT: tpo.positions_grad %arg6, %arg7, %arg8 : tensor<
  tpo.positions_grad %shard, %places, %s : !shard, !copied
  return
}
