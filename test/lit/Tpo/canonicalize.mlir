// RUN: tpo-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: @local_rows_of_a_gather
// CHECK-NEXT: return %arg0
func.func @local_rows_of_a_gather(%x: tensor<?x8xf32, #tpo.split<0>>) -> tensor<?x8xf32, #tpo.split<0>> {
  %0 = tpo.all_gather %x : tensor<?x8xf32, #tpo.split<0>> -> tensor<?x8xf32, #tpo.replicated>
  %1 = tpo.local_rows %0 : tensor<?x8xf32, #tpo.replicated> -> tensor<?x8xf32, #tpo.split<0>>
  return %1 : tensor<?x8xf32, #tpo.split<0>>
}
