// RUN: tpo-opt %s --split-input-file --tpo-keep-reference --verify-diagnostics

func.func @main(%x: tensor<?x8xf32>, %s: !tpo.sequences) -> tensor<?x8xf32> {
  // expected-error @+1 {{unknown attribute dropout on 'tpo.attention'; remove it, or use one of causal, head_dim, scale, soft_cap, window}}
  %0 = tpo.attention %x, %x, %x, %s head_dim = 2 {dropout = 0.1} : tensor<?x8xf32>, tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @main(%x: tensor<?x8xf32>, %s: !tpo.sequences) -> tensor<?x8xf32> {
  // expected-error @+1 {{unknown attribute dropout; remove it}}
  %0 = "tpo.attention"(%x, %x, %x, %s) <{head_dim = 2, dropout = 0.1}> : (tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x8xf32>, !tpo.sequences) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @+1 {{this operation does not support properties}}
  %0 = "tpo.add"(%x, %x) <{alpha = 2.0}> : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @+1 {{unknown attribute torch.alpha on 'tpo.add'; remove it}}
  %0 = tpo.add %x, %x {torch.alpha = 2.0} : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{unknown attribute schedules on 'func.func'; remove it, or spell it as one of the tpo dialect's}}
func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> attributes {schedules = []} {
  %0 = tpo.add %x, %x : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{unknown attribute top.name on an argument or result; remove it, or use tpo.name}}
func.func @main(%x: tensor<?x8xf32> {top.name = "x"}) -> tensor<?x8xf32> {
  %0 = tpo.add %x, %x : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{tpo.saved takes no value; give it or leave it out}}
func.func private @f(tensor<?x8xf32> {tpo.saved = false})

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f {
    sched.variant serial up_to 8 {
      // expected-error @+1 {{unknown attribute stream on 'sched.signal'; remove it, or use one of flag, lane, peers}}
      sched.signal flag 0 to [1] {stream = 1}
    }
  }
}
