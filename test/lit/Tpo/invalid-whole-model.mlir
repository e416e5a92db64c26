// RUN: tpo-opt %s --split-input-file --verify-diagnostics

!w = tensor<8x8xf32>

func.func @frozen_gradient() {
  // expected-error @+1 {{is frozen and has a gradient; keep one of the two}}
  %0 = tpo.parameter "w" frozen gradient = local : !w
  return
}

// -----

!w = tensor<8x8xf32>

func.func @unnamed_source() {
  // expected-error @+1 {{the source has an empty name; use the tensor's name in the checkpoint}}
  %0 = tpo.parameter "w" : !w from #tpo.source<"", first_row = 0, stored_rows = 8>
  return
}

// -----

!w = tensor<8x8xf32>

func.func @first_row() {
  // expected-error @+1 {{first_row = -1 is not among 8 stored rows; count them from 0}}
  %0 = tpo.parameter "w" : !w from #tpo.source<"c", first_row = -1, stored_rows = 8>
  return
}

// -----

!w = tensor<8x8xf32>

func.func @past_the_source() {
  // expected-error @+1 {{takes 8 rows from row 4 of 10; correct first_row or stored_rows}}
  %0 = tpo.parameter "w" : !w from #tpo.source<"c", first_row = 4, stored_rows = 10>
  return
}

// -----

!v = tensor<8xf32>

func.func @transposed_vector() {
  // expected-error @+1 {{is a vector, which cannot be transposed; leave that out of its source}}
  %0 = tpo.parameter "b" : !v from #tpo.source<"c", first_row = 0, stored_rows = 8, transposed = true>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @unknown_kind(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{unknown rotary scaling 'dynamic'; use linear, llama3, yarn or listed}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<dynamic>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @no_kind(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{a rotary scaling needs a kind; use linear, llama3, yarn or listed}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<none>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @unknown_key(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{unknown key 'mscale'; use factor, low_freq_factor, high_freq_factor, beta_fast, beta_slow, attention_factor, original_positions, truncates or frequencies}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<yarn, mscale = 1.0>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @zero_factor(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{expected factor to be finite and positive}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<linear, factor = 0.0>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @empty_list(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{expected frequencies with the kind listed, and with no other}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<listed>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @stray_list(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{expected frequencies with the kind listed, and with no other}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<linear, frequencies = [1.0, 0.5]>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @huge_frequency(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{expected frequencies to be finite as an f32}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<listed, frequencies = [1.0, 1.0e39]>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @short_list(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{turns 2 pairs of columns in a head, but lists 1 frequencies; give one for each pair}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<listed, frequencies = [1.0]>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @no_length(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{expected a positive original_positions, the length of first training}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<yarn, factor = 4.0>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @crossed_factors(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{expected high_freq_factor to be above low_freq_factor}}
  %0 = tpo.rotary %x, %s head_dim = 4 base = 1.0e4 : !x scaling #tpo.rotary_scaling<llama3, original_positions = 8, low_freq_factor = 4.0>
  return
}

// -----

!x = tensor<?x8xf32>

func.func @short_weight(%x: !x, %w: tensor<4xf32>) {
  // expected-error @+1 {{expects its weight to be 8 wide, not 4}}
  %0 = tpo.layer_norm %x, %w epsilon = 0.0 : !x, tensor<4xf32>
  return
}

// -----

!x = tensor<?x8xf32>
!v = tensor<8xf32>

func.func @short_bias(%x: !x, %w: !v, %b: tensor<4xf32>) {
  // expected-error @+1 {{expects its bias to be 8 wide, not 4}}
  %0 = tpo.layer_norm %x, %w, %b epsilon = 0.0 : !x, !v, tensor<4xf32>
  return
}

// -----

!x = tensor<?x8xf32>
!v = tensor<8xf32>

func.func @negative_epsilon(%x: !x, %w: !v) {
  // expected-error @+1 {{expects epsilon to be finite and not negative}}
  %0 = tpo.layer_norm %x, %w epsilon = -1.0 : !x, !v
  return
}

// -----

!columns = tensor<?x8xf32, #tpo.split<1>>
!vector = tensor<8xf32, #tpo.replicated>

func.func @split_row(%x: !columns, %w: !vector) {
  // expected-error @+1 {{cannot compute (split<1>, replicated) -> split<1>; use (replicated, replicated) -> replicated or (split<0>, replicated) -> split<0>}}
  %0 = tpo.layer_norm %x, %w epsilon = 0.0 : !columns, !vector
  return
}

// -----

!w = tensor<8x8xf32>

func.func @embedding_width(%table: !w, %ids: !tpo.ids) {
  // expected-error @+1 {{expects its result to be 8 wide, not 4}}
  %0 = tpo.embedding %table, %ids : !w -> tensor<?x4xf32>
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
!rows = tensor<8x8xf32, #tpo.split<0>>

func.func @unreduced_embedding(%table: !rows, %ids: !tpo.ids) {
  // expected-error @+1 {{cannot compute (split<0>) -> replicated; use (split<0>) -> partial}}
  %0 = tpo.embedding %table, %ids : !rows -> !whole
  return
}

// -----

!w = tensor<8x8xf32>

func.func @positions_width(%table: !w, %s: !tpo.sequences) {
  // expected-error @+1 {{expects its result to be 8 wide, not 4}}
  %0 = tpo.positions %table, %s : !w -> tensor<?x4xf32>
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!rows = tensor<8x8xf32, #tpo.split<0>>

func.func @split_positions(%table: !rows, %s: !tpo.sequences) {
  // expected-error @+1 {{cannot compute (split<0>) -> split<0>; use (replicated) -> replicated or (replicated) -> split<0>}}
  %0 = tpo.positions %table, %s : !rows -> !shard
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>

func.func @logits_of_own_rows(%logits: !shard, %labels: !tpo.ids) {
  // expected-error @+1 {{cannot compute (split<0>) -> replicated; use (split<1>) -> replicated or (replicated) -> replicated}}
  %0 = tpo.cross_entropy %logits, %labels : !shard
  return
}

// -----

!x = tensor<?x8xf32>

func.func @other_labels(%logits: !x, %labels: !tpo.ids, %ids: !tpo.ids) {
  %0 = tpo.cross_entropy %logits, %labels : !x
  // expected-error @+1 {{counts other labels than its tpo.cross_entropy read; pass the same to both}}
  %1 = tpo.loss_sum %0, %ids
  return
}

// -----

!x = tensor<?x8xf32>

func.func @stats_heads(%x: !x, %s: !tpo.sequences) {
  // expected-error @+1 {{has 2 query heads; use !tpo.stats<2>}}
  %0:2 = tpo.attention %x, %x, %x, %s head_dim = 4 : !x, !x with !tpo.stats<3>
  return
}
