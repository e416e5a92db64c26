// RUN: tpo-opt %s --tpo-keep-reference | FileCheck %s
// A second run and the later passes leave the reference alone.
// RUN: tpo-opt %s --tpo-keep-reference --tpo-shard=tp=2 --tpo-decompose-all-reduce \
// RUN:   --tpo-form-regions --tpo-keep-reference | FileCheck %s

// CHECK:      func.func @main(%arg0: tensor<?x8xf32, #tpo.split<0>>
// CHECK:      tpo.all_gather
// CHECK:      module @reference {
// CHECK-NEXT:   func.func @main(%arg0: tensor<?x8xf32> {tpo.name = "x"}) -> tensor<?x4xf32> {
// CHECK-NEXT:     %0 = tpo.parameter "w" : tensor<4x8xf32>
// CHECK-NEXT:     %1 = tpo.linear %arg0, %0 : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
// CHECK-NEXT:     return %1
// CHECK-NOT:  module
func.func @main(%x: tensor<?x8xf32, #tpo.split<0>> {tpo.name = "x"}) -> tensor<?x4xf32> {
  %unused = tpo.parameter "unused" : tensor<8xf32>
  %w = tpo.parameter "w" : tensor<4x8xf32>
  %0 = tpo.all_gather %x : tensor<?x8xf32, #tpo.split<0>> -> tensor<?x8xf32, #tpo.replicated>
  %1 = tpo.linear %0, %w : tensor<?x8xf32, #tpo.replicated>, tensor<4x8xf32> -> tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}
