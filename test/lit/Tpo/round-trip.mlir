// RUN: tpo-opt %s | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --mlir-print-op-generic | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --emit-bytecode | tpo-opt | FileCheck %s

// CHECK-LABEL: @compute
func.func @compute(%x: tensor<?x8xbf16>, %kv: tensor<?x4xbf16>, %s: !tpo.sequences) {
  // CHECK-NEXT: %0 = tpo.parameter "w" : tensor<16x8xbf16>
  %w = tpo.parameter "w" : tensor<16x8xbf16>
  // CHECK-NEXT: %1 = tpo.parameter "v" : tensor<8xbf16>
  %v = tpo.parameter "v" : tensor<8xbf16>
  // CHECK-NEXT: tpo.linear %arg0, %0 : tensor<?x8xbf16>, tensor<16x8xbf16> -> tensor<?x16xbf16>
  %0 = tpo.linear %x, %w : tensor<?x8xbf16>, tensor<16x8xbf16> -> tensor<?x16xbf16>
  // CHECK-NEXT: tpo.bias %arg0, %1 : tensor<?x8xbf16>, tensor<8xbf16>{{$}}
  %1 = tpo.bias %x, %v : tensor<?x8xbf16>, tensor<8xbf16>
  // CHECK-NEXT: tpo.add %arg0, %3 : tensor<?x8xbf16>{{$}}
  %2 = tpo.add %x, %1 : tensor<?x8xbf16>
  // CHECK-NEXT: tpo.rms_norm %arg0, %1 epsilon = 1.000000e-05 : tensor<?x8xbf16>, tensor<8xbf16>{{$}}
  %3 = tpo.rms_norm %x, %v epsilon = 1.0e-5 : tensor<?x8xbf16>, tensor<8xbf16>
  // CHECK-NEXT: tpo.activate silu %arg0, %3 : tensor<?x8xbf16>{{$}}
  %4 = tpo.activate silu %x, %1 : tensor<?x8xbf16>
  // CHECK-NEXT: tpo.activate gelu_tanh %arg0 : tensor<?x8xbf16>{{$}}
  %5 = tpo.activate gelu_tanh %x : tensor<?x8xbf16>
  // CHECK-NEXT: tpo.rotary %arg0, %arg2 head_dim = 4 base = 1.000000e+04 : tensor<?x8xbf16>{{$}}
  %6 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : tensor<?x8xbf16>
  // CHECK-NEXT: tpo.attention %arg0, %arg1, %arg1, %arg2 head_dim = 4 : tensor<?x8xbf16>, tensor<?x4xbf16>{{$}}
  %7 = tpo.attention %x, %kv, %kv, %s head_dim = 4 : tensor<?x8xbf16>, tensor<?x4xbf16>
  // CHECK-NEXT: tpo.attention %arg0, %arg1, %arg1, %arg2 head_dim = 4 window = 9 :
  %8 = tpo.attention %x, %kv, %kv, %s head_dim = 4 window = 9 : tensor<?x8xbf16>, tensor<?x4xbf16>
  return
}

!partial = tensor<?x8xf16, #tpo.partial>
!shard = tensor<?x8xf16, #tpo.split<0>>
!whole = tensor<?x8xf16, #tpo.replicated>

// CHECK-LABEL: @collectives
// CHECK-SAME: tensor<?x8xf16, #tpo.split<1, unit = 4>>
func.func @collectives(%p: !partial, %heads: tensor<?x8xf16, #tpo.split<1, unit = 4>>) {
  // CHECK-NEXT: tpo.add %arg0, %arg0 : tensor<?x8xf16, #tpo.partial>
  %0 = tpo.add %p, %p : !partial
  // CHECK-NEXT: tpo.reduce_scatter %0 : tensor<?x8xf16, #tpo.partial> -> tensor<?x8xf16, #tpo.split<0>>
  %1 = tpo.reduce_scatter %0 : !partial -> !shard
  // CHECK-NEXT: tpo.all_gather %1 : tensor<?x8xf16, #tpo.split<0>> -> tensor<?x8xf16, #tpo.replicated>
  %2 = tpo.all_gather %1 : !shard -> !whole
  // CHECK-NEXT: tpo.all_reduce %0 : tensor<?x8xf16, #tpo.partial> -> tensor<?x8xf16, #tpo.replicated>
  %3 = tpo.all_reduce %0 : !partial -> !whole
  // CHECK-NEXT: tpo.local_rows %3 : tensor<?x8xf16, #tpo.replicated> -> tensor<?x8xf16, #tpo.split<0>>
  %4 = tpo.local_rows %3 : !whole -> !shard
  return
}

// CHECK-LABEL: @some_layouts
func.func @some_layouts(%a: !shard, %b: tensor<?x8xf16>) {
  // CHECK-NEXT: tpo.add %arg0, %arg1 : tensor<?x8xf16, #tpo.split<0>>, tensor<?x8xf16> -> tensor<?x8xf16>
  %0 = tpo.add %a, %b : !shard, tensor<?x8xf16> -> tensor<?x8xf16>
  // CHECK-NEXT: tpo.activate relu %arg1, %arg0 : tensor<?x8xf16>, tensor<?x8xf16, #tpo.split<0>>{{$}}
  %1 = tpo.activate relu %b, %a : tensor<?x8xf16>, !shard
  return
}

// CHECK-LABEL: @schedules
// CHECK-SAME: #tpo.schedule<serial, up_to = 64>
// CHECK-SAME: #tpo.schedule<chunked, up_to = 128, align = 8>
// CHECK-SAME: #tpo.schedule<pipelined, up_to = 256, blocks = [1, 1]>
// CHECK-SAME: #tpo.schedule<pipelined, up_to = 4096, blocks = [1, 3, 3, 1], align = 16>
func.func private @schedules() attributes {tpo.schedules = [
    #tpo.schedule<serial, up_to = 64, blocks = [1], align = 1>,
    #tpo.schedule<chunked, up_to = 128, align = 8>,
    #tpo.schedule<pipelined, up_to = 256, blocks = [1, 1]>,
    #tpo.schedule<pipelined, up_to = 4096, blocks = [1, 3, 3, 1], align = 16>]}
