// RUN: tpo-opt %s --split-input-file --verify-diagnostics

func.func @tile(%w: tensor<3xf32>) {
  // expected-error @+1 {{expects the length of its vector, 3, to divide the width of its result, 8}}
  %0 = tpo.tile %w : tensor<3xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @tile_converts(%w: tensor<8xf16>) {
  // expected-error @+1 {{all of {vector, result} have same element type}}
  %0 = tpo.tile %w : tensor<8xf16> -> tensor<?x8xf32>
  return
}

// -----

func.func @mean(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects the width of its result, 3, to divide the width of its input, 8}}
  %0 = tpo.mean %x : tensor<?x8xf32> -> tensor<?x3xf32>
  return
}

// -----

func.func @repeat(%x: tensor<?x3xf32>) {
  // expected-error @+1 {{expects the width of its input, 3, to divide the width of its result, 8}}
  %0 = tpo.repeat %x : tensor<?x3xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @uneven_heads(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects heads, 3, to divide the width of its operand, 8}}
  %0 = tpo.columns %x take [0] heads = 3 : (tensor<?x8xf32>) -> tensor<?x3xf32>
  return
}

// -----

func.func @absent_column(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{takes column 2 of a head that has 2; use 0 to 1}}
  %0 = tpo.columns %x take [2, 0] heads = 4 : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @columns_result(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects its result to be 4 wide, not 8}}
  %0 = tpo.columns %x take [1] heads = 4 : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @no_frequencies(%s: !tpo.sequences) {
  // expected-error @+1 {{expects the count of its frequencies, 0, to divide the width of its result, 8}}
  %0 = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [] : tensor<?x8xf32>
  return
}

// -----

func.func @huge_frequency(%s: !tpo.sequences) {
  // expected-error @+1 {{expects its amplitude and frequencies to be finite as an f32}}
  %0 = tpo.sinusoid cos %s amplitude = 1.0 frequencies = [1.0e39] : tensor<?x8xf32>
  return
}
