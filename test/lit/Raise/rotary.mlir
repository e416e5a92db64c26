// RUN: tpo-opt %s --tpo-raise | FileCheck %s --implicit-check-not=arith --implicit-check-not=tpo.map

!x = tensor<?x8xf32>
!half = tensor<?x4xf32>
!wide = tensor<?x12xf32>

// CHECK-LABEL: @halves
// CHECK-NEXT: %[[Y:.*]] = tpo.rotary %arg0, %arg1 head_dim = 4 base = 5.000000e+05 : tensor<?x8xf32>{{$}}
// CHECK-NEXT: return %[[Y]]
func.func @halves(%x: !x, %s: !tpo.sequences) -> !x {
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.0014142134459689260] : !x
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [1.0, 0.0014142134459689260] : !x
  %x1 = tpo.columns %x take [0, 1] heads = 2 : (!x) -> !half
  %x2 = tpo.columns %x take [2, 3] heads = 2 : (!x) -> !half
  %minus_x2 = arith.negf %x2 : !half
  %turned = tpo.columns %minus_x2, %x1 take [0, 1, 2, 3] heads = 2 : (!half, !half) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %turned, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

// The input is a product itself, which the rotation leaves alone.
// CHECK-LABEL: @joined_halves
// CHECK-NEXT: %[[X:.*]] = tpo.scale %arg0 by -2.000000e+00
// CHECK-NEXT: tpo.rotary %[[X]], %arg1 head_dim = 4 base = 1.000000e+04 : tensor<?x8xf32> scaling #tpo.rotary_scaling<linear, attention_factor = 1.250000e+00>
func.func @joined_halves(%input: !x, %s: !tpo.sequences) -> !x {
  %factor = tpo.splat -2.0 : !x
  %x = arith.mulf %input, %factor : !x
  %cos = tpo.sinusoid cos %s amplitude = 1.25 frequencies = [1.0, 0.01] : !half
  %sin = tpo.sinusoid sin %s amplitude = 1.25 frequencies = [1.0, 0.01] : !half
  %x1 = tpo.columns %x take [0, 1] heads = 2 : (!x) -> !half
  %x2 = tpo.columns %x take [2, 3] heads = 2 : (!x) -> !half
  %x1_cos = arith.mulf %x1, %cos : !half
  %x2_sin = arith.mulf %x2, %sin : !half
  %y1 = arith.subf %x1_cos, %x2_sin : !half
  %x2_cos = arith.mulf %cos, %x2 : !half
  %x1_sin = arith.mulf %sin, %x1 : !half
  %y2 = arith.addf %x1_sin, %x2_cos : !half
  %y = tpo.columns %y1, %y2 take [0, 1, 2, 3] heads = 2 : (!half, !half) -> !x
  return %y : !x
}

// CHECK-LABEL: @partial
// CHECK-NEXT: tpo.rotary %arg0, %arg1 head_dim = 6 base = 1.000000e+04 rotary_dim = 4 : tensor<?x12xf32>{{$}}
func.func @partial(%x: !wide, %s: !tpo.sequences) -> !wide {
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.01] : !x
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [-1.0, -0.01, 1.0, 0.01] : !x
  %first = tpo.columns %x take [0, 1, 2, 3] heads = 2 : (!wide) -> !x
  %kept = tpo.columns %x take [4, 5] heads = 2 : (!wide) -> !half
  %swapped = tpo.columns %first take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %first, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %turned = arith.addf %a, %b : !x
  %y = tpo.columns %turned, %kept take [0, 1, 2, 3, 4, 5] heads = 2 : (!x, !half) -> !wide
  return %y : !wide
}

// Heads of 4 and of 8 both fit. Only the key goes on to attention.
// CHECK-LABEL: @interleaved
// CHECK-NEXT: tpo.rotary %arg0, %arg2 head_dim = 4 base = 1.000000e+04 interleaved : tensor<?x8xf32>{{$}}
// CHECK-NEXT: tpo.rotary %arg1, %arg2 head_dim = 8 {{.*}} interleaved : {{.*}}<listed, frequencies = [1.000000e+00, 1.000000e-02, 1.000000e+00, 1.000000e-02]>
func.func @interleaved(%x: !x, %k: !x, %s: !tpo.sequences) -> (!x, !x) {
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 1.0, 0.01, 0.01] : !x
  %pair_sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [1.0, 0.01] : !half
  %sin = tpo.repeat %pair_sin : !half -> !x

  %x_even = tpo.columns %x take [0] heads = 4 : (!x) -> !half
  %x_odd = tpo.columns %x take [1] heads = 4 : (!x) -> !half
  %x_minus = arith.negf %x_odd : !half
  %x_turned = tpo.columns %x_minus, %x_even take [0, 1] heads = 4 : (!half, !half) -> !x
  %x_cos = arith.mulf %x, %cos : !x
  %x_sin = arith.mulf %x_turned, %sin : !x
  %y = arith.addf %x_cos, %x_sin : !x

  %k_minus = arith.negf %k : !x
  %k_turned = tpo.columns %k, %k_minus take [3, 0] heads = 4 : (!x, !x) -> !x
  %k_cos = arith.mulf %k, %cos : !x
  %k_sin = arith.mulf %k_turned, %sin : !x
  %key = arith.addf %k_cos, %k_sin : !x
  %heads = tpo.attention %x, %key, %x, %s head_dim = 8 : !x, !x
  return %y, %heads : !x, !x
}

// CHECK-LABEL: @backwards
// CHECK-NEXT: tpo.rotary {{.*}} head_dim = 4 {{.*}}<listed, frequencies = [-1.000000e+00, -1.000000e-02]>
func.func @backwards(%x: !x, %s: !tpo.sequences) -> !x {
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.01] : !x
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [-1.0, -0.01, 1.0, 0.01] : !x
  %swapped = tpo.columns %x take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.subf %a, %b : !x
  return %y : !x
}

// The last two frequencies would suit a base of 10000.
// CHECK-LABEL: @nearly_a_base
// CHECK-NEXT: tpo.rotary {{.*}} head_dim = 8 {{.*}}<listed, frequencies = [1.000000e+00, 1.000010e-01, 1.000000e-02, 1.000000e-03]>
func.func @nearly_a_base(%x: !x, %s: !tpo.sequences) -> !x {
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.100001, 0.01, 0.001] : !x
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [1.0, 0.100001, 0.01, 0.001] : !x
  %minus = arith.negf %x : !x
  %turned = tpo.columns %x, %minus take [12, 13, 14, 15, 0, 1, 2, 3] heads = 1 : (!x, !x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %turned, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}
