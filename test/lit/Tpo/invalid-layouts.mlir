// RUN: tpo-opt %s --split-input-file --verify-diagnostics

func.func @activate_partial(%x: tensor<?x8xf32, #tpo.partial>) {
  // expected-error @+1 {{uses a partial sum; reduce it first with tpo.all_reduce or tpo.reduce_scatter}}
  %0 = tpo.activate relu %x : tensor<?x8xf32, #tpo.partial>
  return
}

// -----

func.func @norm_partial(%x: tensor<?x8xf32, #tpo.partial>, %w: tensor<8xf32>) {
  // expected-error @+1 {{uses a partial sum; reduce it first with tpo.all_reduce or tpo.reduce_scatter}}
  %0 = tpo.rms_norm %x, %w epsilon = 1.0e-5 : tensor<?x8xf32, #tpo.partial>, tensor<8xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @bias_before_reduction(%x: tensor<?x8xf32, #tpo.partial>, %b: tensor<8xf32, #tpo.replicated>) {
  // expected-error @+1 {{comes before its input's reduction, so every rank would add the bias; move it after the tpo.all_reduce or tpo.reduce_scatter}}
  %0 = tpo.bias %x, %b : tensor<?x8xf32, #tpo.partial>, tensor<8xf32, #tpo.replicated>
  return
}

// -----

func.func @residual_before_reduction(%x: tensor<?x8xf32, #tpo.partial>, %y: tensor<?x8xf32, #tpo.replicated>) {
  // expected-error @+1 {{cannot compute (partial, replicated) -> partial; use (replicated, replicated) -> replicated or (split<0>, split<0>) -> split<0> or (split<1>, split<1>) -> split<1> or (partial, partial) -> partial}}
  %0 = tpo.add %x, %y : tensor<?x8xf32, #tpo.partial>, tensor<?x8xf32, #tpo.replicated>
  return
}

// -----

func.func @missing_gather(%x: tensor<?x8xf32, #tpo.split<0>>, %w: tensor<4x8xf32, #tpo.split<0>>) {
  // expected-error @+1 {{cannot compute (split<0>, split<0>) -> split<1>; use (replicated, split<0>) -> split<1> or}}
  %0 = tpo.linear %x, %w : tensor<?x8xf32, #tpo.split<0>>, tensor<4x8xf32, #tpo.split<0>> -> tensor<?x4xf32, #tpo.split<1>>
  return
}

// -----

func.func @attention_on_a_shard(%q: tensor<?x8xf32, #tpo.split<0>>, %s: !tpo.sequences) {
  // expected-error @+1 {{cannot compute (split<0>, split<0>, split<0>) -> split<0>; use (split<1>, split<1>, split<1>) -> split<1>}}
  %0 = tpo.attention %q, %q, %q, %s head_dim = 4 : tensor<?x8xf32, #tpo.split<0>>, tensor<?x8xf32, #tpo.split<0>>
  return
}

// -----

func.func @two_units(%x: tensor<?x8xf32, #tpo.split<1, unit = 2>>, %y: tensor<?x8xf32, #tpo.split<1, unit = 4>>) {
  // expected-error @+1 {{splits features in units of both 2 and 4; use one unit}}
  %0 = tpo.add %x, %y : tensor<?x8xf32, #tpo.split<1, unit = 2>>, tensor<?x8xf32, #tpo.split<1, unit = 4>>
  return
}

// -----

func.func @norm_cut(%x: tensor<?x8xf32, #tpo.split<1>>, %w: tensor<8xf32, #tpo.replicated>) {
  // expected-error @+1 {{works on runs of 8 columns, which units of 1 would cut; use unit = 8}}
  %0 = tpo.rms_norm %x, %w epsilon = 1.0e-5 : tensor<?x8xf32, #tpo.split<1>>, tensor<8xf32, #tpo.replicated>
  return
}

// -----

func.func @attention_unit(%q: tensor<?x8xf32, #tpo.split<1, unit = 8>>, %s: !tpo.sequences) {
  // expected-error @+1 {{is split head by head, not in units of 8; use unit = 4}}
  %0 = tpo.attention %q, %q, %q, %s head_dim = 4 : tensor<?x8xf32, #tpo.split<1, unit = 8>>, tensor<?x8xf32, #tpo.split<1, unit = 8>>
  return
}

// -----

func.func @all_gather(%x: tensor<?x8xf32, #tpo.split<1>>) {
  // expected-error @+1 {{turns split<0> into replicated; write those layouts in its types}}
  %0 = tpo.all_gather %x : tensor<?x8xf32, #tpo.split<1>> -> tensor<?x8xf32, #tpo.replicated>
  return
}

// -----

func.func @reduce_scatter(%x: tensor<?x8xf32, #tpo.partial>) {
  // expected-error @+1 {{turns partial into split<0>; write those layouts in its types}}
  %0 = tpo.reduce_scatter %x : tensor<?x8xf32, #tpo.partial> -> tensor<?x8xf32, #tpo.replicated>
  return
}

// -----

func.func @all_reduce(%x: tensor<?x8xf32, #tpo.replicated>) {
  // expected-error @+1 {{turns partial into replicated; write those layouts in its types}}
  %0 = tpo.all_reduce %x : tensor<?x8xf32, #tpo.replicated> -> tensor<?x8xf32, #tpo.replicated>
  return
}

// -----

func.func @local_rows(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{turns replicated into split<0>; write those layouts in its types}}
  %0 = tpo.local_rows %x : tensor<?x8xf32> -> tensor<?x8xf32, #tpo.split<0>>
  return
}

// -----

func.func @return_partial(%x: tensor<?x8xf32, #tpo.partial>) -> tensor<?x8xf32, #tpo.partial> {
  %0 = tpo.add %x, %x : tensor<?x8xf32, #tpo.partial>
  // expected-error @+1 {{uses a partial sum; reduce it first with tpo.all_reduce or tpo.reduce_scatter}}
  return %0 : tensor<?x8xf32, #tpo.partial>
}
