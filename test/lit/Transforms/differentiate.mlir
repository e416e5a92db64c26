// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=4 --tpo-decompose-all-reduce \
// RUN:   --tpo-differentiate | FileCheck %s

!x = tensor<?x8xf32>
!inner = tensor<?x16xf32>

// All-gather and reduce-scatter swap places, and gate and up are one product.
// CHECK-LABEL: @gated_mlp
// CHECK-SAME:    {tpo.name = "y"}, {{.*}} {tpo.name = "saved.0", tpo.saved}, tuple<
// CHECK:         "gate" gradient = local
// CHECK:       @backward(%[[DY:[a-z0-9]*]]: {{[^%]*}} {tpo.name = "grad.y"},
// CHECK-SAME:    %[[GATED:[a-z0-9]*]]: {{[^%]*}} "saved.0"
// CHECK-SAME:    %[[BOTH:[a-z0-9]*]]: {{[^%]*}} "saved.1"
// CHECK-SAME:    %[[X:[a-z0-9]*]]: {{[^%]*}} "saved.2"
// CHECK-SAME:    -> ({{.*}} {tpo.name = "grad.x"}) attributes {tpo.backward}
// CHECK-NEXT:    %[[WHOLE:.*]] = tpo.all_gather %[[DY]]
// CHECK-NEXT:    %[[DOWN:.*]] = tpo.parameter "down"
// CHECK-NEXT:    %[[DGATED:.*]] = tpo.input_grad %[[WHOLE]], %[[DOWN]] :
// CHECK-NEXT:    tpo.weight_grad %[[WHOLE]], %[[GATED]], %[[DOWN]] :
// CHECK-NEXT:    %[[PART:.*]]:2 = tpo.unpack %[[BOTH]]
// CHECK-NEXT:    %[[D:.*]]:2 = tpo.map (%{{.*}} = %[[DGATED]], %{{.*}} = %[[PART]]#0, %{{.*}} = %[[PART]]#1)
// CHECK:           tpo.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    %[[DBOTH:.*]] = tpo.pack %[[D]]#0, %[[D]]#1
// CHECK-NEXT:    %[[GATE:.*]] = tpo.parameter "gate"
// CHECK-NEXT:    %[[UP:.*]] = tpo.parameter "up"
// CHECK-NEXT:    %[[PARTIAL:.*]] = tpo.input_grad %[[DBOTH]], %[[GATE]], %[[UP]] :
// CHECK-NEXT:    tpo.weight_grad %[[DBOTH]], %[[X]], %[[GATE]], %[[UP]] :
// CHECK-NEXT:    %[[SHARD:.*]] = tpo.reduce_scatter %[[PARTIAL]]
// CHECK-NEXT:    %[[DX:.*]] = tpo.add %[[DY]], %[[SHARD]]
// CHECK-NEXT:    return %[[DX]]
func.func @gated_mlp(%x: !x {tpo.name = "x"}) -> (!x {tpo.name = "y"}) {
  %w_gate = tpo.parameter "gate" : tensor<16x8xf32>
  %w_up = tpo.parameter "up" : tensor<16x8xf32>
  %w_down = tpo.parameter "down" : tensor<8x16xf32>
  %gate = tpo.linear %x, %w_gate : !x, tensor<16x8xf32> -> !inner
  %up = tpo.linear %x, %w_up : !x, tensor<16x8xf32> -> !inner
  %gated = tpo.activate silu %gate, %up : !inner
  %down = tpo.linear %gated, %w_down : !inner, tensor<8x16xf32> -> !x
  %y = tpo.add %x, %down : !x
  return %y : !x
}

// -----

!x = tensor<?x16xf32>
!kv = tensor<?x8xf32>

// Two KV heads on four ranks: the gradients of their weights are sums still owed.
// CHECK-LABEL: @copied_heads
// CHECK-DAG:     "q" gradient = local
// CHECK-DAG:     "kv" gradient = summed
// CHECK:         tpo.attention {{.*}} window = 5 {{.*}} with !tpo.stats<4>
// CHECK:       @backward
// CHECK-SAME:    {tpo.name = "output0"}
// CHECK-NEXT:    %[[DQ:.*]], %[[DK:.*]], %[[DV:.*]] = tpo.attention_grad {{.*}} window = 5
// CHECK-NEXT:    %[[BACK:.*]] = tpo.rotary_grad %[[DQ]], {{.*}} scaling #tpo.rotary_scaling<linear, factor = 2.0
// CHECK-NEXT:    %[[DKV:.*]] = tpo.add %[[DK]], %[[DV]]
// CHECK-NEXT:    tpo.pack %[[BACK]], %[[DKV]]
func.func @copied_heads(%x: !x, %s: !tpo.sequences) -> !x {
  %w_q = tpo.parameter "q" : tensor<16x16xf32>
  %w_kv = tpo.parameter "kv" : tensor<8x16xf32>
  %q = tpo.linear %x, %w_q : !x, tensor<16x16xf32> -> !x
  %kv = tpo.linear %x, %w_kv : !x, tensor<8x16xf32> -> !kv
  %turned = tpo.rotary %q, %s head_dim = 4 base = 1.0e4 : !x
      scaling #tpo.rotary_scaling<linear, factor = 2.0>
  %y = tpo.attention %turned, %kv, %kv, %s head_dim = 4 window = 5 : !x, !kv
  return %y : !x
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>

// Each rank takes its own rows, or the sum of the ranks' gradients would count every row four times.
// CHECK-LABEL: @on_every_rank
// CHECK:       @backward(%[[DY:[a-z0-9]*]]: {{[^%]*}} %[[X:[a-z0-9]*]]: {{[^%]*}} {tpo.name = "input0"})
// CHECK-NEXT:    %[[OWN_DY:.*]] = tpo.local_rows %[[DY]]
// CHECK-NEXT:    %[[OWN_X:.*]] = tpo.local_rows %[[X]]
// CHECK-NEXT:    %[[W:.*]] = tpo.parameter "w" gradient = summed
// CHECK-NEXT:    %[[OWN_DX:.*]] = tpo.norm_grad %[[OWN_DY]], %[[OWN_X]], %[[W]] epsilon
// CHECK-NEXT:    %[[DX:.*]] = tpo.all_gather %[[OWN_DX]]
// CHECK-NEXT:    return %[[DX]]
func.func @on_every_rank(%x: !whole) -> !whole {
  %w = tpo.parameter "w" : tensor<8xf32>
  %y = tpo.rms_norm %x, %w epsilon = 1.0e-5 : !whole, tensor<8xf32>
  return %y : !whole
}

// -----

!x = tensor<?x8xf32>

// Each gradient is a buffer of its own. An unused input has none.
// CHECK-LABEL: @equal_gradients
// CHECK:       @backward
// CHECK-SAME:    -> ({{[^{]*}}{tpo.name = "grad.input0"}, {{[^{]*}}{tpo.name = "grad.input2"})
// CHECK-NEXT:    %[[FIRST:.*]] = tpo.copy %arg0
// CHECK-NEXT:    %[[SECOND:.*]] = tpo.copy %arg0
// CHECK-NEXT:    return %[[FIRST]], %[[SECOND]]
func.func @equal_gradients(%a: !x, %unused: !x, %b: !x) -> !x {
  %y = tpo.add %a, %b : !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
!w = tensor<8x8xf32>

// A weight with two uses stays a matrix of its own, so that both add to one gradient.
// CHECK-LABEL: @tied
// CHECK:         tpo.linear %{{[0-9]*}}, %{{[0-9]*}} :
// CHECK-NEXT:    tpo.linear {{.*}} stack = 1 :
// CHECK:       @backward
// CHECK:         %[[TIED:.*]] = tpo.parameter "tied"
// CHECK-NOT:     tpo.pack
// CHECK:         tpo.weight_grad %{{[a-z0-9]*}}, %{{[a-z0-9]*}}, %[[TIED]] :
// CHECK-NOT:     tpo.pack
// CHECK:         tpo.weight_grad %{{[a-z0-9]*}}, %{{[a-z0-9]*}}, %[[TIED]] :
func.func @tied(%x: !x, %other: !x) -> (!x, !x, !x) {
  %own = tpo.parameter "own" : !w
  %tied = tpo.parameter "tied" : !w
  %0 = tpo.linear %x, %own : !x, !w -> !x
  %1 = tpo.linear %x, %tied : !x, !w -> !x
  %2 = tpo.linear %other, %tied : !x, !w -> !x
  return %0, %1, %2 : !x, !x, !x
}

// -----

!x = tensor<?x8xf32>
!w = tensor<8x8xf32>

// Only the biases are trained, as one vector. Nothing is saved, and nothing flows to the table.
// CHECK-LABEL: @only_biases
// CHECK-NOT:     tpo.saved
// CHECK:       @backward
// CHECK-NEXT:    %[[DY:.*]] = tpo.pack %arg0, %arg1
// CHECK-NEXT:    %[[A:.*]] = tpo.parameter "a.bias"
// CHECK-NEXT:    %[[B:.*]] = tpo.parameter "b.bias"
// CHECK-NEXT:    tpo.bias_grad %[[DY]], %[[A]], %[[B]]
// CHECK-NEXT:    return{{$}}
func.func @only_biases(%ids: !tpo.ids) -> (!x, !x) {
  %table = tpo.parameter "table" frozen : !w
  %w_a = tpo.parameter "a" frozen : !w
  %w_b = tpo.parameter "b" frozen : !w
  %b_a = tpo.parameter "a.bias" : tensor<8xf32>
  %b_b = tpo.parameter "b.bias" : tensor<8xf32>
  %x = tpo.embedding %table, %ids : !w -> !x
  %0 = tpo.linear %x, %w_a : !x, !w -> !x
  %a = tpo.bias %0, %b_a : !x, tensor<8xf32>
  %1 = tpo.linear %x, %w_b : !x, !w -> !x
  %b = tpo.bias %1, %b_b : !x, tensor<8xf32>
  return %a, %b : !x, !x
}
