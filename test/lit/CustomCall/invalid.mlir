// RUN: tpo-opt %s --split-input-file --verify-diagnostics

!x = tensor<?x8xf32>
!v = tensor<8xf32>
func.func @operands(%x: !x, %v: !v) {
  // expected-error @+1 {{has a parameter before an activation; list the activations first}}
  %0 = tpo.custom_call "f"(%v, %x) : (!v, !x) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @no_result(%x: !x) {
  // expected-error @+1 {{has 0 outputs; give it 1 to 8}}
  tpo.custom_call "f"(%x) : (!x) -> ()
  return
}

// -----

!x = tensor<?x8xf32>
func.func @no_name(%x: !x) {
  // expected-error @+1 {{has a target of 0 bytes; name it in 1 to 1024}}
  %0 = tpo.custom_call ""(%x) : (!x) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @binary(%x: !x) {
  // expected-error @+1 {{has a target or an opaque string that is not text; use UTF-8 with no NUL, such as base64}}
  %0 = tpo.custom_call "f"(%x) {opaque = "\FF"} : (!x) -> !x
  return
}

// -----

// expected-error @+1 {{there is no layout 'split<2>'; use replicated, split<0>, split<1> or partial}}
#rule = #tpo.sharding_rule<(split<2>) -> split<1>>

// -----

// expected-error @+1 {{expected a positive unit, not 0}}
#rule = #tpo.sharding_rule<unit = 0>

// -----

!x = tensor<?x8xf32>
func.func @short(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has a rule whose signature 0 lists 1 operands; list all 2}}
  %0 = tpo.custom_call "f"(%x, %v) {rule = #tpo.sharding_rule<(split<1>) -> split<1>>}
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @partial_operand(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has a rule whose signature 0 takes a partial sum; use replicated, and it is reduced first}}
  %0 = tpo.custom_call "f"(%x, %v) {rule = #tpo.sharding_rule<(partial, replicated) -> partial>}
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @vector(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has a rule whose signature 0 splits dimension 1 of a vector; use split<0>}}
  %0 = tpo.custom_call "f"(%x, %v) {rule = #tpo.sharding_rule<(split<1>, split<1>) -> split<1>>}
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @mixed_tokens(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has a rule whose signature 0 splits the tokens that the call mixes; use replicated or split<1>}}
  %0 = tpo.custom_call "f"(%x, %v) {rule = #tpo.sharding_rule<(split<0>, replicated) -> split<0>, mixes_tokens>}
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @some_tokens(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has a rule whose signature 0 splits tokens; make all activations split<0>, and all parameters replicated}}
  %0 = tpo.custom_call "f"(%x, %v) {rule = #tpo.sharding_rule<(replicated, replicated) -> split<0>>}
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @whole_result(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has a rule whose signature 0 gives every rank the whole result from a part of an operand; use split<1> or partial}}
  %0 = tpo.custom_call "f"(%x, %v) {rule = #tpo.sharding_rule<(split<1>, split<0>) -> replicated>}
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @counted_twice(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has a rule whose signature 0 would count the result once for each rank; use replicated}}
  %0 = tpo.custom_call "f"(%x, %v) {rule = #tpo.sharding_rule<(replicated, replicated) -> partial>}
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @partial_across_calls(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has a rule whose signature 0 would leave a partial result or gradient, which a call that mixes tokens cannot; make all activations split<1>}}
  %0 = tpo.custom_call "f"(%x, %v) {rule = #tpo.sharding_rule<(replicated, split<0>) -> split<1>, mixes_tokens>}
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @unit(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has a rule whose signature 0 splits 8 features in units of 3; use a unit that divides them}}
  %0 = tpo.custom_call "f"(%x, %v) {rule = #tpo.sharding_rule<(split<1>, split<0>) -> split<1>, unit = 3>}
      : (!x, tensor<8xf32>) -> !x
  return
}

// -----

!rows = tensor<?x8xf32, #tpo.split<0>>
func.func @results(%x: !rows) {
  // expected-error @+1 {{has results with different layouts; give them one}}
  %0:2 = tpo.custom_call "f"(%x) : (!rows) -> (!rows, tensor<?x8xf32, #tpo.replicated>)
  return
}

// -----

!rows = tensor<?x8xf32, #tpo.split<0>>
func.func @gradients(%x: !rows) {
  // expected-error @+1 {{has 1 output gradients and 2 used outputs; give one for each, and at least one}}
  %0 = tpo.custom_call_grad "f"(%x) from(%x : !rows) {used = array<i1: true, true>} : (!rows) -> !rows
  return
}
