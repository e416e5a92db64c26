// RUN: tpo-opt %s --split-input-file --verify-diagnostics

!shard = tensor<?x8xf32, #tpo.split<0>>
!whole = tensor<?x8xf32, #tpo.replicated>

func.func @mixed_pack(%a: !shard, %b: !whole) {
  // expected-error @+1 {{must be a tuple of activations with one layout}}
  %0 = tpo.pack %a, %b : !shard, !whole -> tuple<!shard, !whole>
  return
}

// -----

!columns = tensor<?x8xf32, #tpo.split<1>>
!narrow = tensor<?x4xf32, #tpo.split<1>>

func.func @pack_types(%a: !columns) {
  // expected-error @+1 {{expects its result to be a tuple of its operands' types}}
  %0 = tpo.pack %a, %a : !columns, !columns -> tuple<!columns, !narrow>
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>

func.func @unpack_types(%a: tuple<!shard, !shard>) {
  // expected-error @+1 {{expects its results to have the types in its tuple}}
  %0 = tpo.unpack %a : tuple<!shard, !shard> -> !shard
  return
}

// -----

!partial = tensor<?x8xf32, #tpo.partial>

func.func @partial_copy(%a: !partial) {
  // expected-error @+1 {{cannot take (partial); use (replicated) or (split<0>) or (split<1>)}}
  %0 = tpo.copy %a : !partial
  return
}

// -----

!x = tensor<?x8xf32>
!w = tensor<8x8xf32>

func.func @no_layout(%dy: !x, %w: !w) {
  // expected-error @+1 {{has a tensor with no layout; let --tpo-differentiate write this op}}
  %0 = tpo.input_grad %dy, %w : !x, !w -> !x
  return
}

// -----

!partial = tensor<?x8xf32, #tpo.partial>
!columns = tensor<?x8xf32, #tpo.split<1>>
!rows = tensor<8x8xf32, #tpo.split<0>>

func.func @part_count(%dy: !columns, %w: !rows) {
  // expected-error @+1 {{has 2 parameters for 1 output gradients; give it one for each}}
  %0 = tpo.input_grad %dy, %w, %w : !columns, !rows, !rows -> !partial
  return
}

// -----

!partial = tensor<?x8xf32, #tpo.partial>
!rows = tensor<8x8xf32, #tpo.split<0>>
!narrow = tensor<?x4xf32, #tpo.split<1>>

func.func @part_width(%dy: !narrow, %w: !rows) {
  // expected-error @+1 {{expects its output gradient to be 8 wide, not 4}}
  %0 = tpo.input_grad %dy, %w : !narrow, !rows -> !partial
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
!columns = tensor<?x8xf32, #tpo.split<1>>
!rows = tensor<8x8xf32, #tpo.split<0>>

func.func @forgotten_sum(%dy: !columns, %w: !rows) {
  // expected-error @+1 {{cannot take (split<1>, split<0>, replicated); use (split<1>, split<0>, partial) or (replicated, split<1>, split<1>) or (split<0>, replicated, split<0>) or (partial, replicated, partial) or (replicated, replicated, replicated)}}
  %0 = tpo.input_grad %dy, %w : !columns, !rows -> !whole
  return
}

// -----

!partial = tensor<?x8xf32, #tpo.partial>
!heads = tensor<?x8xf32, #tpo.split<1, unit = 4>>
!rows = tensor<8x8xf32, #tpo.split<0>>

func.func @two_units(%dy: !heads, %w: !rows) {
  // expected-error @+1 {{splits features in units of both 4 and 1; use one unit}}
  %0 = tpo.input_grad %dy, %w : !heads, !rows -> !partial
  return
}

// -----

!columns = tensor<?x8xf32, #tpo.split<1>>
!rows = tensor<8x8xf32, #tpo.split<0>>

func.func @two_elements(%dy: !columns, %w: !rows) {
  // expected-error @+1 {{mixes 'f32' and 'f16'; use one element type}}
  %0 = tpo.input_grad %dy, %w : !columns, !rows -> tensor<?x8xf16, #tpo.partial>
  return
}

// -----

!columns = tensor<?x8xf32, #tpo.split<1>>
!rows = tensor<8x8xf32, #tpo.split<0>>
!narrow = tensor<?x4xf32, #tpo.split<1>>

func.func @input_width(%dy: !columns, %x: !narrow, %w: !rows) {
  // expected-error @+1 {{expects its input to be 8 wide, not 4}}
  tpo.weight_grad %dy, %x, %w : !columns, !narrow, !rows
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
!copied = tensor<8x8xf32, #tpo.replicated>

func.func @counted_on_every_rank(%dy: !whole, %w: !copied) {
  // expected-error @+1 {{cannot take (replicated, replicated, replicated); use (split<1>, split<0>, replicated) or (replicated, split<1>, split<1>) or (split<0>, replicated, split<0>) or (partial, replicated, replicated) or (replicated, replicated, partial)}}
  tpo.weight_grad %dy, %dy, %w : !whole, !whole, !copied
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!short = tensor<4xf32, #tpo.replicated>

func.func @bias_width(%dy: !shard, %b: !short) {
  // expected-error @+1 {{expects its output gradient to be 4 wide, not 8}}
  tpo.bias_grad %dy, %b : !shard, !short
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
!vector = tensor<8xf32, #tpo.replicated>

func.func @bias_on_every_rank(%dy: !whole, %b: !vector) {
  // expected-error @+1 {{cannot take (replicated, replicated); use (split<1>, split<0>) or (split<0>, replicated)}}
  tpo.bias_grad %dy, %b : !whole, !vector
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
!vector = tensor<8xf32, #tpo.replicated>

func.func @norm_on_every_rank(%x: !whole, %w: !vector) {
  // expected-error @+1 {{cannot take (replicated, replicated); use (split<0>, replicated) or (split<1>, replicated)}}
  %0 = tpo.norm_grad %x, %x, %w epsilon = 0.0 : !whole, !vector
  return
}

// -----

!columns = tensor<?x8xf32, #tpo.split<1>>
!short = tensor<4xf32, #tpo.replicated>

func.func @cut_runs(%x: !columns, %w: !short) {
  // expected-error @+1 {{works on runs of 4 columns, which units of 1 would cut; use unit = 4}}
  %0 = tpo.norm_grad %x, %x, %w epsilon = 0.0 : !columns, !short
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!short = tensor<4xf32, #tpo.replicated>

func.func @centered_runs(%x: !shard, %w: !short) {
  // expected-error @+1 {{expects its weight to be 8 wide, not 4}}
  %0 = tpo.norm_grad %x, %x, %w epsilon = 0.0 centered : !shard, !short
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!vector = tensor<8xf32, #tpo.replicated>

func.func @rms_bias(%x: !shard, %w: !vector) {
  // expected-error @+1 {{has a bias, which only a layer norm has; mark it centered}}
  %0 = tpo.norm_grad %x, %x, %w, %w epsilon = 0.0 : !shard, !vector
  return
}

// -----

!columns = tensor<?x8xf32, #tpo.split<1>>

func.func @odd_head(%dy: !columns, %s: !tpo.sequences) {
  // expected-error @+1 {{rotates pairs of columns, so head_dim must be even, not 1}}
  %0 = tpo.rotary_grad %dy, %s head_dim = 1 base = 1.0e4 : !columns
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>

func.func @rotary_rows(%dy: !shard, %s: !tpo.sequences) {
  // expected-error @+1 {{cannot take (split<0>); use (replicated) or (split<1>)}}
  %0 = tpo.rotary_grad %dy, %s head_dim = 4 base = 1.0e4 : !shard
  return
}

// -----

!heads = tensor<?x8xf32, #tpo.split<1, unit = 4>>

func.func @other_stats(%x: !heads, %l: !tpo.stats<1>, %s: !tpo.sequences) {
  // expected-error @+1 {{has 2 query heads; use !tpo.stats<2>}}
  %0:3 = tpo.attention_grad %x, %x, %x, %x, %x, %l, %s head_dim = 4 : !heads, !heads with !tpo.stats<1>
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>

func.func @whole_heads(%x: !whole, %l: !tpo.stats<2>, %s: !tpo.sequences) {
  // expected-error @+1 {{cannot take (replicated, replicated); use (split<1>, split<1>)}}
  %0:3 = tpo.attention_grad %x, %x, %x, %x, %x, %l, %s head_dim = 4 : !whole, !whole with !tpo.stats<2>
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>

func.func @logits_of_own_rows(%x: !shard, %ids: !tpo.ids, %l: !tpo.losses, %g: !tpo.totals) {
  // expected-error @+1 {{cannot take (split<0>); use (split<1>) or (replicated)}}
  %0 = tpo.cross_entropy_grad %x, %ids, %l, %g : !shard
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!rows = tensor<8x8xf32, #tpo.split<0>>

func.func @ungathered_rows(%dx: !shard, %table: !rows, %ids: !tpo.ids) {
  // expected-error @+1 {{cannot take (split<0>, split<0>); use (replicated, split<0>)}}
  tpo.embedding_grad %dx, %table, %ids : !shard, !rows
  return
}

// -----

!copied = tensor<8x8xf32, #tpo.replicated>
!narrow = tensor<?x4xf32, #tpo.split<1>>

func.func @table_width(%dx: !narrow, %table: !copied, %s: !tpo.sequences) {
  // expected-error @+1 {{expects its output gradient to be 8 wide, not 4}}
  tpo.positions_grad %dx, %table, %s : !narrow, !copied
  return
}
