// Each case differs from a rotary embedding in one way, and must not become one.
// RUN: tpo-opt %s --tpo-raise --verify-diagnostics

!x = tensor<?x8xf32>

func.func @no_negation(%x: !x, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %x take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @other_frequency_in_the_sine(%x: !x, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [-1.0, -0.25, 1.0, 0.25] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %x take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @other_frequency_in_the_partner(%x: !x, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5, 0.5, 1.0] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [-1.0, -0.5, 0.5, 1.0] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %x take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @other_amplitude_in_the_sine(%x: !x, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %s amplitude = 2.0 frequencies = [-1.0, -0.5, 1.0, 0.5] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %x take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @negative_amplitude(%x: !x, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = -1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %s amplitude = -1.0 frequencies = [-1.0, -0.5, 1.0, 0.5] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %x take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @reversed_partners(%x: !x, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [-1.0, -0.5, 1.0, 0.5] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %x take [3, 2, 1, 0] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @last_column_differs(%x: !x, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [-1.0, -0.5, 1.0, 0.5] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %x take [2, 3, 0, 1, 6, 7, 4, 4] heads = 1 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @sine_of_the_column_itself(%x: !x, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [-1.0, -0.5, 1.0, 0.5] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %x take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %sin : !x
  %b = arith.mulf %swapped, %cos : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @other_input(%x: !x, %other: !x, %s: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [-1.0, -0.5, 1.0, 0.5] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %other take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @other_sequences(%x: !x, %s: !tpo.sequences, %t: !tpo.sequences) -> !x {
  // expected-error @+1 {{no kernel takes the cosine of positions}}
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  // expected-error @+1 {{no kernel takes the sine of positions}}
  %sin = tpo.sinusoid sin %t amplitude = 1.0 frequencies = [-1.0, -0.5, 1.0, 0.5] : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %swapped = tpo.columns %x take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @kept_columns_are_scaled(%x: !x, %s: !tpo.sequences) -> !x {
  %cos = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0, 0.5] : !x
  %sin = tpo.sinusoid sin %s amplitude = 1.0 frequencies = [-1.0, -0.5, 1.0, 0.5] : !x
  %swapped = tpo.columns %x take [2, 3, 0, 1] heads = 2 : (!x) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %swapped, %sin : !x
  %turned = arith.addf %a, %b : !x
  %minus = arith.negf %x : !x
  // expected-error @+1 {{no kernel slices, joins or reorders columns}}
  %y = tpo.columns %turned, %minus take [0, 1, 2, 3, 12, 13, 14, 15] heads = 1 : (!x, !x) -> !x
  return %y : !x
}
