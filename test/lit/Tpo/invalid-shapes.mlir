// RUN: tpo-opt %s --split-input-file --verify-diagnostics

func.func @unnamed() {
  // expected-error @+1 {{has an empty name; use the tensor's name in the checkpoint}}
  %0 = tpo.parameter "" : tensor<8xf32>
  return
}

// -----

func.func @dynamic_parameter() {
  // expected-error @+1 {{must be an OUTxIN tensor of bf16, f16 or f32 or a vector of bf16, f16 or f32}}
  %0 = tpo.parameter "w" : tensor<?x8xf32>
  return
}

// -----

func.func @static_rows(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{must be a ?xW tensor of bf16, f16 or f32}}
  %0 = tpo.activate relu %x : tensor<4x8xf32>
  return
}

// -----

func.func @no_columns(%x: tensor<?x0xf32>) {
  // expected-error @+1 {{must be a ?xW tensor of bf16, f16 or f32}}
  %0 = tpo.activate relu %x : tensor<?x0xf32>
  return
}

// -----

func.func @integers(%x: tensor<?x8xi8>) {
  // expected-error @+1 {{must be a ?xW tensor of bf16, f16 or f32}}
  %0 = tpo.activate relu %x : tensor<?x8xi8>
  return
}

// -----

func.func @foreign_encoding(%x: tensor<?x8xf32, "rows">) {
  // expected-error @+1 {{must be a ?xW tensor of bf16, f16 or f32}}
  %0 = tpo.activate relu %x : tensor<?x8xf32, "rows">
  return
}

// -----

func.func @mixed_elements(%x: tensor<?x8xf32>, %w: tensor<4x8xf16>) {
  // expected-error @+1 {{mixes 'f32' and 'f16'; use one element type}}
  %0 = tpo.linear %x, %w : tensor<?x8xf32>, tensor<4x8xf16> -> tensor<?x4xf32>
  return
}

// -----

func.func @linear_input(%x: tensor<?x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{expects its input to be 4 wide, not 8}}
  %0 = tpo.linear %x, %w : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @linear_result(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>) {
  // expected-error @+1 {{expects its result to be 4 wide, not 8}}
  %0 = tpo.linear %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @bias_length(%x: tensor<?x8xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{expects its bias to be 8 wide, not 4}}
  %0 = tpo.bias %x, %b : tensor<?x8xf32>, tensor<4xf32>
  return
}

// -----

func.func @add_operand(%x: tensor<?x8xf32>, %y: tensor<?x4xf32>) {
  // expected-error @+1 {{expects its second operand to be 8 wide, not 4}}
  %0 = tpo.add %x, %y : tensor<?x8xf32>, tensor<?x4xf32>
  return
}

// -----

func.func @add_result(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expects its result to be 8 wide, not 4}}
  %0 = tpo.add %x, %x : tensor<?x8xf32> -> tensor<?x4xf32>
  return
}

// -----

func.func @norm_length(%x: tensor<?x8xf32>, %w: tensor<3xf32>) {
  // expected-error @+1 {{expects the length of its weight, 3, to divide the width of its input, 8}}
  %0 = tpo.rms_norm %x, %w epsilon = 1.0e-5 : tensor<?x8xf32>, tensor<3xf32>
  return
}

// -----

func.func @norm_epsilon(%x: tensor<?x8xf32>, %w: tensor<8xf32>) {
  // expected-error @+1 {{expects epsilon to be finite and not negative}}
  %0 = tpo.rms_norm %x, %w epsilon = -1.0 : tensor<?x8xf32>, tensor<8xf32>
  return
}

// -----

func.func @multiplier(%x: tensor<?x8xf32>, %y: tensor<?x4xf32>) {
  // expected-error @+1 {{expects its multiplier to be 8 wide, not 4}}
  %0 = tpo.activate silu %x, %y : tensor<?x8xf32>, tensor<?x4xf32>
  return
}

// -----

func.func @rotary_odd(%x: tensor<?x6xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{rotates pairs of columns, so head_dim must be even, not 3}}
  %0 = tpo.rotary %x, %s head_dim = 3 base = 1.0e4 : tensor<?x6xf32>
  return
}

// -----

func.func @rotary_zero(%x: tensor<?x6xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{whose value is positive}}
  %0 = tpo.rotary %x, %s head_dim = 0 base = 1.0e4 : tensor<?x6xf32>
  return
}

// -----

func.func @rotary_heads(%x: tensor<?x6xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects head_dim = 4 to divide the width of its input, 6}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : tensor<?x6xf32>
  return
}

// -----

func.func @rotary_base(%x: tensor<?x8xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects base to be finite and positive}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 0.0 : tensor<?x8xf32>
  return
}

// -----

func.func @query_heads(%q: tensor<?x6xf32>, %k: tensor<?x4xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects head_dim = 4 to divide the width of its query, 6}}
  %0 = tpo.attention %q, %k, %k, %s head_dim = 4 : tensor<?x6xf32>, tensor<?x4xf32>
  return
}

// -----

func.func @key_heads(%q: tensor<?x8xf32>, %k: tensor<?x6xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects head_dim = 4 to divide the width of its key, 6}}
  %0 = tpo.attention %q, %k, %k, %s head_dim = 4 : tensor<?x8xf32>, tensor<?x6xf32>
  return
}

// -----

func.func @value_width(%q: tensor<?x8xf32>, %k: tensor<?x4xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects its value to be 4 wide, not 8}}
  %0 = tpo.attention %q, %k, %q, %s head_dim = 4 : tensor<?x8xf32>, tensor<?x4xf32>, tensor<?x8xf32>
  return
}

// -----

func.func @head_groups(%q: tensor<?x12xf32>, %k: tensor<?x8xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects its 2 KV heads to divide its 3 query heads}}
  %0 = tpo.attention %q, %k, %k, %s head_dim = 4 : tensor<?x12xf32>, tensor<?x8xf32>
  return
}

// -----

func.func @window(%q: tensor<?x8xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{whose value is non-negative}}
  %0 = tpo.attention %q, %q, %q, %s head_dim = 4 window = -1 : tensor<?x8xf32>, tensor<?x8xf32>
  return
}

// -----

func.func @collective_width(%x: tensor<?x8xf32, #tpo.split<0>>) {
  // expected-error @+1 {{has an input 8 wide and a result 4 wide; make them equal}}
  %0 = tpo.all_gather %x : tensor<?x8xf32, #tpo.split<0>> -> tensor<?x4xf32, #tpo.replicated>
  return
}

// -----

func.func @norm_offset(%x: tensor<?x8xf32>, %w: tensor<8xf32>) {
  // expected-error @+1 {{expects offset to be finite}}
  %0 = tpo.rms_norm %x, %w epsilon = 1.0e-5 offset = 0x7FF0000000000000 : tensor<?x8xf32>, tensor<8xf32>
  return
}
