// RUN: tpo-opt %s | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --mlir-print-op-generic | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --emit-bytecode | tpo-opt | FileCheck %s

!x = tensor<?x8xf32>

// CHECK-LABEL: @parameters
// CHECK-SAME: #tpo.schedule<serial, up_to = 8, one_shot>
// CHECK-SAME: #tpo.schedule<pipelined, up_to = 16, blocks = [1, 2], one_shot>
// CHECK-SAME: #tpo.schedule<pipelined, up_to = 32, blocks = [1, 2], align = 4, one_shot>
func.func @parameters() attributes {tpo.schedules = [
    #tpo.schedule<serial, up_to = 8, one_shot>,
    #tpo.schedule<pipelined, up_to = 16, blocks = [1, 2], one_shot>,
    #tpo.schedule<pipelined, up_to = 32, blocks = [1, 2], align = 4, one_shot>]} {
  // CHECK-NEXT: "k" frozen : tensor<8x8xf32> from #tpo.source<"qkv", first_row = 8, stored_rows = 24, transposed = true>
  %0 = tpo.parameter "k" frozen : tensor<8x8xf32>
      from #tpo.source<"qkv", first_row = 8, stored_rows = 24, transposed = true>
  // CHECK-NEXT: "b" gradient = summed : tensor<8xf32> from #tpo.source<"all", first_row = 0, stored_rows = 8>
  %1 = tpo.parameter "b" gradient = summed : tensor<8xf32>
      from #tpo.source<"all", first_row = 0, stored_rows = 8>
  return
}

// CHECK-LABEL: @ends
func.func @ends(%ids: !tpo.ids, %s: !tpo.sequences, %table: tensor<9x8xf32>, %v: tensor<8xf32>) {
  // CHECK-NEXT: %0 = tpo.embedding %arg2, %arg0 : tensor<9x8xf32> -> tensor<?x8xf32>
  %0 = tpo.embedding %table, %ids : tensor<9x8xf32> -> !x
  // CHECK-NEXT: %1 = tpo.positions %arg2, %arg1 : tensor<9x8xf32> -> tensor<?x8xf32>
  %1 = tpo.positions %table, %s : tensor<9x8xf32> -> !x
  // CHECK-NEXT: tpo.layer_norm %0, %arg3, %arg3 epsilon = 1.000000e-05 : tensor<?x8xf32>, tensor<8xf32>{{$}}
  %2 = tpo.layer_norm %0, %v, %v epsilon = 1.0e-5 : !x, tensor<8xf32>
  // CHECK-NEXT: tpo.layer_norm %0, %arg3 epsilon = 1.000000e-05 : tensor<?x8xf32>, tensor<8xf32>{{$}}
  %3 = tpo.layer_norm %0, %v epsilon = 1.0e-5 : !x, tensor<8xf32>
  // CHECK-NEXT: %4 = tpo.linear %0, %arg2 stack = 1 :
  %4 = tpo.linear %0, %table stack = 1 : !x, tensor<9x8xf32> -> tensor<?x9xf32>
  // CHECK-NEXT: %5 = tpo.cross_entropy %4, %arg0 : tensor<?x9xf32>
  %5 = tpo.cross_entropy %4, %ids : tensor<?x9xf32>
  // CHECK-NEXT: tpo.loss_sum %5, %arg0
  %6 = tpo.loss_sum %5, %ids
  return
}

// CHECK-LABEL: @scalings
func.func @scalings(%x: !x, %s: !tpo.sequences) {
  // CHECK-NEXT: scaling #tpo.rotary_scaling<linear, factor = 2.000000e+00>
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x
      scaling #tpo.rotary_scaling<linear, factor = 2.0>
  // CHECK-NEXT: <llama3, factor = 8.000000e+00, low_freq_factor = 2.000000e+00, original_positions = 8192>
  %1 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x
      scaling #tpo.rotary_scaling<llama3, factor = 8.0, original_positions = 8192,
                                  low_freq_factor = 2.0, high_freq_factor = 4.0>
  // CHECK-NEXT: <yarn, beta_fast = 1.600000e+01, attention_factor = 1.1386294361119891, original_positions = 64, truncates = false>
  %2 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x
      scaling #tpo.rotary_scaling<yarn, original_positions = 64, beta_fast = 16.0,
                                  truncates = false, attention_factor = 1.1386294361119891>
  // CHECK-NEXT: <listed, attention_factor = 1.500000e+00, frequencies = [-1.000000e+00, 0.10000000149011612]>
  %3 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x
      scaling #tpo.rotary_scaling<listed, frequencies = [-1.0, 0.10000000149011612],
                                  attention_factor = 1.5>
  return
}
