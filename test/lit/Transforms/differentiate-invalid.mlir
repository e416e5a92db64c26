// RUN: tpo-opt %s --split-input-file --verify-diagnostics \
// RUN:   --tpo-shard=tp=2 --tpo-differentiate

!x = tensor<?x8xf32>
!w = tensor<8x8xf32>

// expected-error @+1 {{there is nothing to train, since no result depends on an input activation or on a parameter that is not frozen; freeze fewer parameters}}
func.func @main(%ids: !tpo.ids) -> !x {
  %table = tpo.parameter "table" frozen : !w
  %0 = tpo.embedding %table, %ids : !w -> !x
  return %0 : !x
}

// -----

!x = tensor<?x8xf32>

// expected-error @+1 {{the name @backward is reserved; choose another}}
func.func @backward(%x: !x) -> !x {
  %0 = tpo.activate relu %x : !x
  return %0 : !x
}

// -----

!x = tensor<?x8xf32>

// expected-error @+1 {{the name 'grad.x' is reserved for training; start it with neither 'grad.' nor 'saved.'}}
func.func @main(%x: !x {tpo.name = "grad.x"}) -> !x {
  %0 = tpo.activate relu %x : !x
  return %0 : !x
}

// -----

!x = tensor<?x8xf32>

// expected-error @+1 {{two tensors are named 'output0'; give each its own tpo.name}}
func.func @main(%x: !x {tpo.name = "output0"}) -> !x {
  %0 = tpo.activate relu %x : !x
  return %0 : !x
}

// -----

!x = tensor<?x8xf32>
!rows = tensor<8x8xf32, #tpo.split<0>>
!w = tensor<8x8xf32>

func.func @main(%x: !x) -> !x {
  %w = tpo.parameter "w" : !rows
  // expected-error @+1 {{parameter 'w' is used as both 'tensor<8x8xf32, #tpo.split<0>>' and 'tensor<8x8xf32, #tpo.split<1>>', so no one array could hold its gradient; freeze it, or use it in one layout}}
  %again = tpo.parameter "w" : !w
  %0 = tpo.linear %x, %w : !x, !rows -> !x
  %1 = tpo.linear %0, %again : !x, !w -> !x
  return %1 : !x
}

// -----

!x = tensor<?x8xf32>
!v = tensor<8xf32>

func.func @main(%x: !x) -> !x {
  %b = tpo.parameter "b" : !v
  // expected-error @+1 {{parameter 'b' is written twice, with another source or with only one frozen; write it once}}
  %again = tpo.parameter "b" frozen : !v
  %0 = tpo.bias %x, %b : !x, !v
  %1 = tpo.bias %0, %again : !x, !v
  return %1 : !x
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>

func.func @main(%x: !shard) -> !shard {
  // expected-error @+1 {{this 'tpo.copy' is for --tpo-differentiate to write; write only the forward pass}}
  %0 = tpo.copy %x : !shard
  return %0 : !shard
}

// -----

!x = tensor<?x8xf32>

func.func @main(%x: !x, %labels: !tpo.ids) -> (!tpo.totals, !tpo.totals) {
  // expected-error @+1 {{these losses are summed more than once; keep one tpo.loss_sum}}
  %0 = tpo.cross_entropy %x, %labels : !x
  %1 = tpo.loss_sum %0, %labels
  %2 = tpo.loss_sum %0, %labels
  return %1, %2 : !tpo.totals, !tpo.totals
}

// -----

!x = tensor<?x8xf32>

// expected-error @+1 {{result 0 has type '!tpo.losses'; return only activations and !tpo.totals}}
func.func @main(%x: !x, %labels: !tpo.ids) -> !tpo.losses {
  %0 = tpo.cross_entropy %x, %labels : !x
  return %0 : !tpo.losses
}

// -----

!x = tensor<?x8xf32>

func.func @main(%ids: !tpo.ids) -> !x {
  %table = tpo.parameter "table" : tensor<1x8xf32>
  // expected-error @+1 {{a vocabulary of 1 cannot be split over tp=2; use at most tp=1}}
  %0 = tpo.embedding %table, %ids : tensor<1x8xf32> -> !x
  return %0 : !x
}
