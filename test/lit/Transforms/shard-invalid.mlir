// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=8 --verify-diagnostics

func.func @query_heads(%q: tensor<?x56xf32>, %k: tensor<?x8xf32>, %s: !tpo.sequences) -> tensor<?x56xf32> {
  // expected-error @+1 {{28 attention heads cannot be split over tp=8; use tp=1, 2 or 4 (or 28, with copies of the KV heads)}}
  %0 = tpo.attention %q, %k, %k, %s head_dim = 2 : tensor<?x56xf32>, tensor<?x8xf32>
  return %0 : tensor<?x56xf32>
}

// -----

func.func @kv_heads(%q: tensor<?x48xf32>, %k: tensor<?x12xf32>, %s: !tpo.sequences) -> tensor<?x48xf32> {
  // expected-error @+1 {{6 KV heads cannot be split over tp=8; use tp=1, 2, 3 or 6 (or 12 or 24, with copies of the KV heads)}}
  %0 = tpo.attention %q, %k, %k, %s head_dim = 2 : tensor<?x48xf32>, tensor<?x12xf32>
  return %0 : tensor<?x48xf32>
}

// -----

func.func @narrow(%x: tensor<?x8xf32>) -> tensor<?x4xf32> {
  %w = tpo.parameter "w" : tensor<4x8xf32, #tpo.split<0>>
  // expected-error @+1 {{a width of 4 cannot be split over tp=8; use at most tp=4}}
  %0 = tpo.linear %x, %w : tensor<?x8xf32>, tensor<4x8xf32, #tpo.split<0>> -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// -----

func.func @advice_suits_the_heads_too(%q: tensor<?x16xf32>, %s: !tpo.sequences) -> tensor<?x7xf32> {
  %o = tpo.parameter "o" : tensor<8x16xf32>
  %w = tpo.parameter "w" : tensor<7x8xf32, #tpo.split<0>>
  %0 = tpo.attention %q, %q, %q, %s head_dim = 2 : tensor<?x16xf32>, tensor<?x16xf32>
  %1 = tpo.linear %0, %o : tensor<?x16xf32>, tensor<8x16xf32> -> tensor<?x8xf32>
  // expected-error @+1 {{a width of 7 cannot be split over tp=8; use at most tp=4}}
  %2 = tpo.linear %1, %w : tensor<?x8xf32>, tensor<7x8xf32, #tpo.split<0>> -> tensor<?x7xf32>
  return %2 : tensor<?x7xf32>
}

// -----

// Copies of a unit would each add to the partial sum.
// expected-error @+1 {{a width of 16 in units of 4 cannot be split over tp=8; use at most tp=4}}
func.func @copies(%x: tensor<?x16xf32, #tpo.split<1, unit = 4>>) -> tensor<?x8xf32> {
  %w = tpo.parameter "w" : tensor<8x16xf32>
  %0 = tpo.linear %x, %w : tensor<?x16xf32, #tpo.split<1, unit = 4>>, tensor<8x16xf32> -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @attention_on_whole_rows(%x: tensor<?x16xf32, #tpo.replicated>, %s: !tpo.sequences) -> tensor<?x16xf32> {
  // expected-error @+1 {{'tpo.attention' has no layout that fits the tensors around it, since only a linear can split or rejoin features; add one, or change the layouts written in the graph}}
  %0 = tpo.attention %x, %x, %x, %s head_dim = 2 : tensor<?x16xf32, #tpo.replicated>, tensor<?x16xf32, #tpo.replicated> -> tensor<?x16xf32>
  return %0 : tensor<?x16xf32>
}

// -----

func.func @no_output_projection(%x: tensor<?x16xf32>, %s: !tpo.sequences) -> tensor<?x16xf32> {
  %w = tpo.parameter "w" : tensor<16x16xf32>
  // expected-error @+1 {{'tpo.linear' has no layout that fits the tensors around it}}
  %0 = tpo.linear %x, %w : tensor<?x16xf32>, tensor<16x16xf32> -> tensor<?x16xf32>
  %1 = tpo.attention %0, %0, %0, %s head_dim = 2 : tensor<?x16xf32>, tensor<?x16xf32>
  %2 = tpo.add %x, %1 : tensor<?x16xf32>
  return %2 : tensor<?x16xf32>
}

// -----

func.func @norm_across_heads(%x: tensor<?x16xf32>, %s: !tpo.sequences) -> tensor<?x16xf32> {
  %w = tpo.parameter "w" : tensor<8xf32>
  %0 = tpo.attention %x, %x, %x, %s head_dim = 2 : tensor<?x16xf32>, tensor<?x16xf32>
  // expected-error @+1 {{'tpo.rms_norm' works on runs of 8 columns, but they are split in units of 2; make the runs divide the unit}}
  %1 = tpo.rms_norm %0, %w epsilon = 1.0e-5 : tensor<?x16xf32>, tensor<8xf32>
  return %1 : tensor<?x16xf32>
}

// -----

func.func @two_head_sizes(%x: tensor<?x32xf32>, %s: !tpo.sequences) -> tensor<?x32xf32> {
  // expected-error @+1 {{'tpo.attention' splits features in units of 2, and a later op splits the same features in units of 4; use one unit}}
  %0 = tpo.attention %x, %x, %x, %s head_dim = 2 : tensor<?x32xf32>, tensor<?x32xf32>
  %1 = tpo.attention %0, %0, %0, %s head_dim = 4 : tensor<?x32xf32>, tensor<?x32xf32>
  return %1 : tensor<?x32xf32>
}

// -----

func.func @not_partial(%x: tensor<?x8xf32>) -> tensor<?x8xf32, #tpo.replicated> {
  // expected-error @+1 {{the result of 'tpo.activate' is written as partial, which its operands do not allow; remove that layout}}
  %0 = tpo.activate relu %x : tensor<?x8xf32> -> tensor<?x8xf32, #tpo.partial>
  %1 = tpo.all_reduce %0 : tensor<?x8xf32, #tpo.partial> -> tensor<?x8xf32, #tpo.replicated>
  return %1 : tensor<?x8xf32, #tpo.replicated>
}

// -----

// expected-error @+1 {{the module is already sharded for tp=4, not tp=8; use that size, or start from the unsharded graph}}
module attributes {tpo.tp = 4} {}
