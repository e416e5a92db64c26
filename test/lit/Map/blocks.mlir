// Blocks that need element-wise ops beyond an activation train at tp=4, and match the reference.
// RUN: split-file %s %t
// DEFINE: %{block} =
// DEFINE: %{options} =
// DEFINE: %{run} = cat %t/attention %t/%{block} > %t/graph.mlir \
// DEFINE:   && tpo compile %t/graph.mlir --tp 4 --max-tokens 256 --mode train %{options} -o %t/plan.json \
// DEFINE:   && tpo-run %t/plan.json --device cpu --lengths 2 --lengths 7,130,41 --check

// REDEFINE: %{block} = granite
// RUN: %{run}
// REDEFINE: %{block} = scaled-lora
// RUN: %{run}
// REDEFINE: %{block} = gated-attention
// RUN: %{run}
// REDEFINE: %{block} = dit
// RUN: %{run}
// REDEFINE: %{options} = --strategy pipelined --recompute selective
// RUN: %{run}
// REDEFINE: %{options} = --strategy chunked --recompute full
// RUN: %{run}

//--- attention
!x = tensor<?x64xf32>
!kv = tensor<?x32xf32>
!w = tensor<64x64xf32>
!v = tensor<64xf32>

func.func private @norm(%x: !x) -> !x {
  %w = tpo.parameter "norm" : !v
  %y = tpo.rms_norm %x, %w epsilon = 1.0e-6 : !x, !v
  return %y : !x
}

func.func private @attend(%q: !x, %x: !x, %sequences: !tpo.sequences) -> !x {
  %wk = tpo.parameter "k" : tensor<32x64xf32>
  %wv = tpo.parameter "v" : tensor<32x64xf32>
  %k = tpo.linear %x, %wk : !x, tensor<32x64xf32> -> !kv
  %v = tpo.linear %x, %wv : !x, tensor<32x64xf32> -> !kv
  %rq = tpo.rotary %q, %sequences head_dim = 16 base = 1.0e4 : !x
  %rk = tpo.rotary %k, %sequences head_dim = 16 base = 1.0e4 : !kv
  %y = tpo.attention %rq, %rk, %v, %sequences head_dim = 16 : !x, !kv
  return %y : !x
}

func.func private @query(%x: !x) -> !x {
  %w = tpo.parameter "q" : !w
  %y = tpo.linear %x, %w : !x, !w -> !x
  return %y : !x
}

func.func private @project(%x: !x) -> !x {
  %w = tpo.parameter "o" : !w
  %y = tpo.linear %x, %w : !x, !w -> !x
  return %y : !x
}

//--- granite
func.func @main(%x: !x, %sequences: !tpo.sequences) -> !x {
  %n = call @norm(%x) : (!x) -> !x
  %q = call @query(%n) : (!x) -> !x
  %a = call @attend(%q, %n, %sequences) : (!x, !x, !tpo.sequences) -> !x
  %o = call @project(%a) : (!x) -> !x
  %branch = tpo.scale %o by 0.22 : (!x) -> !x
  %y = tpo.add %x, %branch : !x
  %next = call @norm(%y) : (!x) -> !x
  return %next : !x
}

//--- scaled-lora
!low = tensor<?x2xf32>
func.func private @adapt(%x: !x, %base: !x, %a: tensor<2x64xf32>, %b: tensor<64x2xf32>) -> !x {
  %low = tpo.linear %x, %a : !x, tensor<2x64xf32> -> !low
  %high = tpo.linear %low, %b : !low, tensor<64x2xf32> -> !x
  %scaled = tpo.scale %high by 2.0 : (!x) -> !x
  %y = tpo.add %base, %scaled : !x
  return %y : !x
}

func.func @main(%x: !x, %sequences: !tpo.sequences) -> !x {
  %qa = tpo.parameter "q.A" : tensor<2x64xf32>
  %qb = tpo.parameter "q.B" : tensor<64x2xf32>
  %oa = tpo.parameter "o.A" : tensor<2x64xf32>
  %ob = tpo.parameter "o.B" : tensor<64x2xf32>
  %n = call @norm(%x) : (!x) -> !x
  %q0 = call @query(%n) : (!x) -> !x
  %q = call @adapt(%n, %q0, %qa, %qb) : (!x, !x, tensor<2x64xf32>, tensor<64x2xf32>) -> !x
  %a = call @attend(%q, %n, %sequences) : (!x, !x, !tpo.sequences) -> !x
  %o0 = call @project(%a) : (!x) -> !x
  %o = call @adapt(%a, %o0, %oa, %ob) : (!x, !x, tensor<2x64xf32>, tensor<64x2xf32>) -> !x
  %y = tpo.add %x, %o : !x
  return %y : !x
}

//--- gated-attention
func.func @main(%x: !x, %sequences: !tpo.sequences) -> !x {
  %n = call @norm(%x) : (!x) -> !x
  %q = call @query(%n) : (!x) -> !x
  %a = call @attend(%q, %n, %sequences) : (!x, !x, !tpo.sequences) -> !x
  %w = tpo.parameter "gate" : !w
  %gate = tpo.linear %n, %w : !x, !w -> !x
  %gated = tpo.activate sigmoid %gate, %a : !x
  %o = call @project(%gated) : (!x) -> !x
  %y = tpo.add %x, %o : !x
  return %y : !x
}

//--- dit
func.func @main(%x: !x, %condition: !x, %sequences: !tpo.sequences) -> !x {
  %c = tpo.activate silu %condition : !x
  %w0 = tpo.parameter "shift" : !w
  %w1 = tpo.parameter "scale" : !w
  %w2 = tpo.parameter "gate" : !w
  %shift = tpo.linear %c, %w0 : !x, !w -> !x
  %scale = tpo.linear %c, %w1 : !x, !w -> !x
  %gate = tpo.linear %c, %w2 : !x, !w -> !x
  %n = call @norm(%x) : (!x) -> !x
  %modulated = tpo.map (%h = %n, %s = %scale, %b = %shift) : (!x, !x, !x) -> !x {
    %one = arith.constant 1.0 : f32
    %0 = arith.addf %s, %one : f32
    %1 = arith.mulf %h, %0 : f32
    %2 = arith.addf %1, %b : f32
    tpo.yield %2
  }
  %q = call @query(%modulated) : (!x) -> !x
  %a = call @attend(%q, %modulated, %sequences) : (!x, !x, !tpo.sequences) -> !x
  %o = call @project(%a) : (!x) -> !x
  %gamma = tpo.parameter "layer_scale" : !v
  %scaled = tpo.mul %o, %gamma : !x, !v
  %branch = tpo.mul %gate, %scaled : !x
  %y = tpo.add %x, %branch : !x
  return %y : !x
}
