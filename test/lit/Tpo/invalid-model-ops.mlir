// RUN: tpo-opt %s --split-input-file --verify-diagnostics

func.func @cap(%x: tensor<?x8xf32>) {
  // expected-error @below {{expects its cap to be finite and positive}}
  %y = tpo.soft_cap %x at 0.0 : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @top_k(%x: tensor<?x8xf32>) {
  // expected-error @below {{picks 9 of 8 experts; lower top_k}}
  %y = tpo.route %x top_k = 9 : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @expert_rows(%x: tensor<?x8xf32>, %r: tensor<?x2xf32>, %w: tensor<20x8xf32>,
                       %v: tensor<16x4xf32>) {
  // expected-error @below {{has 2 experts; give its first weight 8 or 16 rows, and its second 16}}
  %y = tpo.experts silu %x, %r, %w, %v top_k = 1
      : (tensor<?x8xf32>, tensor<?x2xf32>, tensor<20x8xf32>, tensor<16x4xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @one_bias(%x: tensor<?x8xf32>, %r: tensor<?x2xf32>, %w: tensor<8x8xf32>,
                    %v: tensor<16x4xf32>, %b: tensor<8xf32>) {
  // expected-error @below {{expects no biases, or two of lengths 8 and 16}}
  %y = tpo.experts silu %x, %r, %w, %v biases %b top_k = 1
      : (tensor<?x8xf32>, tensor<?x2xf32>, tensor<8x8xf32>, tensor<16x4xf32>, tensor<8xf32>)
      -> tensor<?x8xf32>
  return
}

// -----

func.func @latent_heads(%q: tensor<?x8xf32>, %r: tensor<?x2xf32>, %s: !tpo.sequences) {
  // expected-error @below {{expects its query and its result to hold 3 whole heads}}
  %y = tpo.latent_attention %q, %q, %r in %s heads = 3
      : (tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x2xf32>, !tpo.sequences) -> tensor<?x8xf32>
  return
}

// -----

func.func @wide_gate(%x: tensor<?x8xf32>) {
  // expected-error @below {{gate}}
  %y = tpo.gate %x, %x : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}
