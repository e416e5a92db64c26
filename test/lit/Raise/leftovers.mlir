// One run reports every primitive that is left, and none that is left only because another is.
// RUN: tpo-opt %s --tpo-raise --verify-diagnostics

!x = tensor<?x8xf32>
!one = tensor<?x1xf32>
!w = tensor<8xf32>
!flags = tensor<?x8xi1>

func.func @columns(%x: !x, %w: tensor<4xf32>, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the mean of 8 columns, except in a norm with a weight; use a custom call}}
  %mean = tpo.mean %x : !x -> !one
  // expected-error @+1 {{no kernel repeats a column 8 times, except in a norm with a weight; use a custom call}}
  %wide = tpo.repeat %mean : !one -> !x
  // expected-error @+1 {{no kernel repeats a vector of 4 along a row of 8, except in an RMS norm; use a custom call}}
  %weight = tpo.tile %w : tensor<4xf32> -> !x
  %weighted = arith.mulf %wide, %weight : !x
  // expected-error @+1 {{no kernel takes the sine of positions, except in a rotary embedding; use a custom call}}
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [1.0] : !x
  %sum = arith.addf %weighted, %sin : !x
  %zero = tpo.splat 0.0 : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns, except in a rotary embedding; use a custom call}}
  %y = tpo.columns %sum, %zero take [0, 2] heads = 4 : (!x, !x) -> !x
  return %y : !x
}

func.func @no_activation(%w: !w) -> (!x, !x) {
  %weight = tpo.tile %w : !w -> !x
  // expected-error @+1 {{no kernel makes an activation from constants and weights alone; use a custom call}}
  %a = math.exp %weight : !x
  // expected-error @+1 {{no kernel makes an activation from constants and weights alone; use a custom call}}
  %b = tpo.splat 1.0 : !x
  return %a, %b : !x, !x
}

func.func @unknown_functions(%x: !x, %w: !w) -> (!x, !w) {
  %two = tpo.splat 2.0 : !x
  // expected-error @+1 {{no kernel computes 'math.atan2' as a tensor<?x8xf32>; use a custom call}}
  %y = math.atan2 %x, %two : !x
  // expected-error @+1 {{no kernel computes 'math.exp' as a tensor<8xf32>; use a custom call}}
  %v = math.exp %w : !w
  return %y, %v : !x, !w
}

func.func @conditions(%x: !x, %u: !x) -> (!x, !flags) {
  // expected-error @+1 {{no kernel computes 'arith.cmpf uno' as a tensor<?x8xi1>; use a custom call}}
  %is_nan = arith.cmpf uno, %x, %x : !x
  // expected-error @+1 {{no kernel selects by anything but one comparison of activations; use a custom call}}
  %y = arith.select %is_nan, %u, %x : !flags, !x
  // expected-error @+1 {{no kernel stores the result of a comparison; use a custom call}}
  %is_less = arith.cmpf olt, %x, %u : !x
  return %y, %is_less : !x, !flags
}

func.func @five_vectors(%x: !x, %a: !w, %b: !w, %c: !w, %d: !w, %e: !w) -> !x {
  %0 = tpo.tile %a : !w -> !x
  %1 = tpo.tile %b : !w -> !x
  %2 = tpo.tile %c : !w -> !x
  %3 = tpo.tile %d : !w -> !x
  %4 = tpo.tile %e : !w -> !x
  %5 = arith.addf %0, %1 : !x
  %6 = arith.addf %5, %2 : !x
  %7 = arith.addf %6, %3 : !x
  %8 = arith.addf %7, %4 : !x
  // expected-error @+1 {{no kernel computes an element-wise function of more than 4 vectors or 256 ops; use a custom call}}
  %y = arith.mulf %x, %8 : !x
  return %y : !x
}
