// RUN: tpo-opt %s --split-input-file --verify-diagnostics --tpo-shard=tp=3 --tpo-differentiate

func.func @main(%x: tensor<?x16xf32>) -> tensor<?x8xf32> {
  // expected-error @+1 {{the call of 'f' cannot split 16 features in units of 2 over tp=3, since it splits other sizes with them; use a tp that divides the units of each}}
  %0 = tpo.custom_call "f"(%x) {rule = #tpo.sharding_rule<(split<1>) -> split<1>, unit = 2>}
      : (tensor<?x16xf32>) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

!x = tensor<?x8xf32>
func.func @main(%x: !x) -> !x {
  %w = tpo.parameter "w" : tensor<8xf32>
  // expected-error @+1 {{the call of 'f' cannot split 8 features in units of 4 over tp=3; use at most tp=2}}
  %0 = tpo.custom_call "f"(%x, %w) {rule = #tpo.sharding_rule<(replicated, split<0>) -> partial, unit = 4>}
      : (!x, tensor<8xf32>) -> !x
  return %0 : !x
}

// -----

!x = tensor<?x8xf32>
func.func @main(%x: !x) -> !x {
  // expected-error @+1 {{parameter 'w' gets its whole gradient on every rank from a replicated call that mixes tokens, and only a share from another use; freeze it, or untie its uses}}
  %w = tpo.parameter "w" : tensor<8xf32>
  %0 = tpo.custom_call "f"(%x, %w) {rule = #tpo.sharding_rule<mixes_tokens>} : (!x, tensor<8xf32>) -> !x
  %1 = tpo.bias %0, %w : !x, tensor<8xf32>
  return %1 : !x
}
