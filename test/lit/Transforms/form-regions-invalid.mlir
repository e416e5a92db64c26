// RUN: tpo-opt %s --split-input-file --tpo-form-regions --verify-diagnostics

func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @+1 {{'tpo.activate' has an operand with no layout; run --tpo-shard first}}
  %0 = tpo.activate relu %x : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @main(%x: tensor<?x8xf32, #tpo.split<0>>) -> tensor<?x8xf32, #tpo.split<0>> {
  // expected-error @+1 {{result 0 is an unchanged argument; remove it, and use the argument itself}}
  return %x : tensor<?x8xf32, #tpo.split<0>>
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
func.func @main(%x: !shard) -> (!shard, !shard) {
  %0 = tpo.activate relu %x : !shard
  // expected-error @+1 {{results 0 and 1 are the same value; return it once}}
  return %0, %0 : !shard, !shard
}
