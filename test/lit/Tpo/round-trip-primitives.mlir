// RUN: tpo-opt %s | tpo-opt | FileCheck %s
// RUN: tpo-opt %s --mlir-print-op-generic | tpo-opt | FileCheck %s

!x = tensor<?x8xbf16>
!two = tensor<?x2xbf16>

// CHECK-LABEL: @primitives
func.func @primitives(%x: !x, %w: tensor<4xbf16>, %s: !tpo.sequences) {
  // CHECK-NEXT: tpo.splat 0xFFF0000000000000 : tensor<?x8xbf16>
  %0 = tpo.splat 0xFFF0000000000000 : !x
  // CHECK-NEXT: tpo.tile %arg1 : tensor<4xbf16> -> tensor<?x8xbf16>
  %1 = tpo.tile %w : tensor<4xbf16> -> !x
  // CHECK-NEXT: %[[MEAN:.*]] = tpo.mean %arg0 : tensor<?x8xbf16> -> tensor<?x2xbf16>
  %2 = tpo.mean %x : !x -> !two
  // CHECK-NEXT: tpo.repeat %[[MEAN]] : tensor<?x2xbf16> -> tensor<?x8xbf16>
  %3 = tpo.repeat %2 : !two -> !x
  // CHECK-NEXT: tpo.columns %arg0, %[[MEAN]] take [4, 0, 1, 1] heads = 2 : (tensor<?x8xbf16>, tensor<?x2xbf16>) -> tensor<?x8xbf16>
  %4 = tpo.columns %x, %2 take [4, 0, 1, 1] heads = 2 : (!x, !two) -> !x
  // CHECK-NEXT: tpo.sinusoid cos %arg2 amplitude = 1.000000e+00 frequencies = [1.000000e+00, 0.10000000149011612] : tensor<?x8xbf16>
  %5 = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.10000000149011612] : !x
  // CHECK-NEXT: tpo.sinusoid sin %arg2 amplitude = 2.000000e+00 frequencies = [-1.000000e+00] : tensor<?x8xbf16>
  %6 = tpo.sinusoid sin %s amplitude = 2.0 frequencies = [-1.0] : !x
  return
}
