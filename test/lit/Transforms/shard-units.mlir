// RUN: tpo-opt %s --tpo-shard=tp=3 | FileCheck %s

// CHECK: tpo.parameter "even" : tensor<48x8xf32, #tpo.split<0>>
// CHECK: tpo.parameter "aligned" : tensor<32x8xf32, #tpo.split<0, unit = 8>>
// CHECK: tpo.parameter "too_few_aligned_units" : tensor<16x8xf32, #tpo.split<0>>
// CHECK: tpo.parameter "unaligned" : tensor<50x8xf32, #tpo.split<0>>
func.func @main(%x: tensor<?x8xf32>)
    -> (tensor<?x48xf32>, tensor<?x32xf32>, tensor<?x16xf32>, tensor<?x50xf32>) {
  %w0 = tpo.parameter "even" : tensor<48x8xf32>
  %w1 = tpo.parameter "aligned" : tensor<32x8xf32>
  %w2 = tpo.parameter "too_few_aligned_units" : tensor<16x8xf32>
  %w3 = tpo.parameter "unaligned" : tensor<50x8xf32>
  %0 = tpo.linear %x, %w0 : tensor<?x8xf32>, tensor<48x8xf32> -> tensor<?x48xf32>
  %1 = tpo.linear %x, %w1 : tensor<?x8xf32>, tensor<32x8xf32> -> tensor<?x32xf32>
  %2 = tpo.linear %x, %w2 : tensor<?x8xf32>, tensor<16x8xf32> -> tensor<?x16xf32>
  %3 = tpo.linear %x, %w3 : tensor<?x8xf32>, tensor<50x8xf32> -> tensor<?x50xf32>
  return %0, %1, %2, %3 : tensor<?x48xf32>, tensor<?x32xf32>, tensor<?x16xf32>, tensor<?x50xf32>
}
