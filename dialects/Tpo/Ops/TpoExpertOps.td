// A mixture of experts: its router, its experts, its balancing loss, and their gradients.
#ifndef TPO_EXPERT_OPS_TD
#define TPO_EXPERT_OPS_TD

include "Tpo/TpoBase.td"
include "Tpo/Ops/TpoGradientOps.td"

def Tpo_TopKOp
    : Tpo_Op<"top_k", [Tpo_RunsKernel, DeclareOpInterfaceMethods<Tpo_ShardingOpInterface>]> {
  let summary = "Chooses the experts with the largest logits";
  let description = [{
    ```mlir
    %routing = tpo.top_k %logits : tensor<?x8xbf16> -> !tpo.routing<2 of 8>
    ```

    The largest comes first. NaN counts as largest, and in a tie the lower index wins. The logits
    are replicated. The backward pass always reads the forward's routing, and never recomputes it.
  }];
  let arguments = (ins Tpo_ActivationTensor:$logits);
  let results = (outs Tpo_RoutingType:$result);
  let assemblyFormat = "$logits attr-dict `:` type($logits) `->` qualified(type($result))";
}

def Tpo_RoutingWeightsOp : Tpo_ComputeOp<"routing_weights", [], [Tpo_RunsKernel]> {
  let summary = "The softmax of a router's logits, at each token's experts";
  let description = [{
    With `normalize`, a token's weights are then divided by their sum.

    ```mlir
    %weights = tpo.routing_weights %logits, %routing normalize
        : (tensor<?x8xbf16>, !tpo.routing<2 of 8>) -> tensor<?x2xbf16>
    ```

    Both tensors are replicated. A token with a NaN among its logits gets NaN.
  }];
  let arguments = (ins Tpo_ActivationTensor:$logits, Tpo_RoutingType:$routing, UnitAttr:$normalize);
  let assemblyFormat = [{
    $logits `,` $routing (`normalize` $normalize^)? attr-dict `:` functional-type(operands, results)
  }];
}

def Tpo_GroupedMlpOp : Tpo_ComputeOp<"grouped_mlp", ["checkRankCount"], [Tpo_RunsKernel]> {
  let summary = "The weighted sum of the gated MLPs that each token is routed to";
  let description = [{
    An expert computes `down * (function(gate) * up)`, where `(gate, up)` are the two halves of
    `gate_up * input`. Each weight holds the experts' matrices one above the other. There is a bias
    for both or for neither, and the routing weight multiplies the second too.

    ```mlir
    %y = tpo.grouped_mlp silu %x, %weights, %gate_up, %down by %routing
        : (tensor<?x4096xbf16>, tensor<?x2xbf16>, tensor<229376x4096xbf16>,
           tensor<32768x14336xbf16>, !tpo.routing<2 of 8>) -> tensor<?x4096xbf16>
    ```

    Both activations are replicated, the weights and biases are split<0> in units of one expert, and
    the result is partial. So the all-gather before it dispatches the tokens, and the reduction
    after it combines them. Every rank holds at least one expert.

    For training, a second result keeps `(gate, up)` as `!tpo.slots`.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_ActivationTensor:$routing_weights,
                       Tpo_Weight:$gate_up, Tpo_Weight:$down, Variadic<Tpo_Vector>:$biases,
                       Tpo_RoutingType:$routing, Tpo_Activation:$function);
  let results = (outs Tpo_ActivationTensor:$result, Optional<Tpo_SlotsType>:$projected);
  let assemblyFormat = [{
    custom<Activation>($function) $input `,` $routing_weights `,` $gate_up `,` $down
    (`biases` $biases^)? `by` $routing attr-dict `:` functional-type(operands, results)
  }];
}

def Tpo_GateOp : Tpo_ComputeOp<"gate", [], [Tpo_RunsKernel]> {
  let summary = "Multiplies each row by the sigmoid of one number";
  let description = [{
    ```mlir
    %y = tpo.gate %x, %g : (tensor<?x2048xbf16>, tensor<?x1xbf16>) -> tensor<?x2048xbf16>
    ```

    All three are replicated, or all split<0>; or the gate is replicated and the others split<1>.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_ActivationTensor:$gate);
  let assemblyFormat = "$input `,` $gate attr-dict `:` functional-type(operands, results)";
}

def Tpo_RouterLoadOp : Tpo_ComputeOp<"router_load", [], [Tpo_RunsKernel]> {
  let summary = "What one router adds to the balancing loss";
  let description = [{
    A row has the token's probability of each expert, and then how often it chose each, in f32.

    ```mlir
    %load = tpo.router_load %logits, %routing
        : (tensor<?x8xbf16>, !tpo.routing<2 of 8>) -> tensor<?x16xf32>
    ```

    Both tensors are split<0>.
  }];
  let arguments = (ins Tpo_ActivationTensor:$logits, Tpo_RoutingType:$routing);
  let assemblyFormat = "$logits `,` $routing attr-dict `:` functional-type(operands, results)";
}

defvar Tpo_BalanceSettings = (ins ConfinedAttr<I64Attr, [IntPositive]>:$layers,
                                  Tpo_NumberOrOne:$coefficient);

def Tpo_BalanceLossOp : Tpo_ComputeOp<"balance_loss", [], [Tpo_WholeBatch, Tpo_RunsKernel]> {
  let summary = "The load-balancing loss of a batch";
  let description = [{
    `load` is the sum of `layers` results of `tpo.router_load`, and is replicated. As in
    transformers, the loss is the number of experts, times the sum over them of the mean probability
    times the mean count of choices. Both means are over all tokens and layers.

    ```mlir
    %loss = tpo.balance_loss %load, %labels layers = 48 times 1.0e-3 : tensor<?x256xf32>
    ```

    The totals are the loss, times the coefficient and the count of labelled tokens; and that count.
    So they take the same gradient as those of `tpo.loss_sum`.
  }];
  let arguments = !con((ins Tpo_ActivationTensor:$load, Tpo_IdsType:$labels), Tpo_BalanceSettings);
  let results = (outs Tpo_TotalsType:$result);
  let assemblyFormat = [{
    $load `,` $labels `layers` `=` $layers (`times` $coefficient^)? attr-dict `:` type($load)
  }];
}

def Tpo_RoutingWeightsGradOp
    : Tpo_Op<"routing_weights_grad", [Tpo_RunsKernel, AllTypesMatch<["logits", "result"]>]> {
  let summary = "The gradient of a router's logits, from that of its weights";
  let description = [{
    ```mlir
    %dlogits = tpo.routing_weights_grad %dweights, %logits, %routing normalize
        : (!weights, !logits, !tpo.routing<2 of 8>) -> !logits
    ```

    All tensors are split<0>.
  }];
  let arguments = (ins Tpo_ActivationTensor:$output_grad, Tpo_ActivationTensor:$logits,
                       Tpo_RoutingType:$routing, UnitAttr:$normalize);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = [{
    operands (`normalize` $normalize^)? attr-dict `:` functional-type(operands, results)
  }];
}

def Tpo_GroupedMlpGradOp : Tpo_Op<"grouped_mlp_grad", [Tpo_RunsKernel]> {
  let summary = "The gradients of the experts' input and routing weights";
  let description = [{
    Both are partial. It also gives two `!tpo.slots` for `tpo.grouped_weight_grad`: the gradient of
    `(gate, up)`, and `function(gate) * up` times the routing weight.

    ```mlir
    %dx, %dweights, %dprojected, %activated = tpo.grouped_mlp_grad silu %dy, %weights, %projected,
        %gate_up, %down by %routing : (...) -> (...)
    ```

    `output_grad` is replicated, and the other operands are as in `tpo.grouped_mlp`.
  }];
  let arguments = (ins Tpo_ActivationTensor:$output_grad, Tpo_ActivationTensor:$routing_weights,
                       Tpo_SlotsType:$projected, Tpo_Weight:$gate_up, Tpo_Weight:$down,
                       Optional<Tpo_Vector>:$down_bias, Tpo_RoutingType:$routing,
                       Tpo_Activation:$function);
  let results = (outs Tpo_ActivationTensor:$input_grad, Tpo_ActivationTensor:$routing_weights_grad,
                      Tpo_SlotsType:$projected_grad, Tpo_SlotsType:$activated);
  let assemblyFormat = [{
    custom<Activation>($function) $output_grad `,` $routing_weights `,` $projected `,` $gate_up `,`
    $down (`bias` $down_bias^)? `by` $routing attr-dict `:` functional-type(operands, results)
  }];
}

def Tpo_ActivationOrSlots : AnyTypeOf<[Tpo_ActivationTensor, Tpo_SlotsType]>;

def Tpo_GroupedWeightGradOp : Tpo_AccumulatingOp<"grouped_weight_grad", [Tpo_RunsKernel]> {
  let summary = "Adds to the gradient of the experts' weight or bias";
  let description = [{
    As `tpo.weight_grad` for each expert, over the tokens that are routed to it. A factor is slots,
    or a replicated activation that serves all of a token's experts. For a bias, the input is the
    routing weights or is left out.

    ```mlir
    tpo.grouped_weight_grad %dprojected, %gate_up by %routing from %x
        : !tpo.slots<2, 28672>, !experts, !tpo.routing<2 of 8>, !whole
    ```
  }];
  let arguments = (ins Tpo_ActivationOrSlots:$output_grad, AnyTypeOf<[Tpo_Weight, Tpo_Vector]>:$weight,
                       Tpo_RoutingType:$routing, Optional<Tpo_ActivationOrSlots>:$input);
  let assemblyFormat = [{
    $output_grad `,` $weight `by` $routing (`from` $input^)? attr-dict `:` type(operands)
  }];
}

def Tpo_GateGradOp : Tpo_Op<"gate_grad", [Tpo_RunsKernel, AllTypesMatch<["output_grad", "input"]>]> {
  let summary = "The gradient of a gate's one number";
  let description = [{
    ```mlir
    %dg = tpo.gate_grad %dy, %x, %g : (!inner, !inner, !gate) -> !partial
    ```

    All are split<0>. Or the first two are split<1>, the gate is replicated, and the result partial.
  }];
  let arguments = (ins Tpo_ActivationTensor:$output_grad, Tpo_ActivationTensor:$input,
                       Tpo_ActivationTensor:$gate);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Tpo_RouterLoadGradOp
    : Tpo_Op<"router_load_grad", [Tpo_RunsKernel, AllTypesMatch<["logits", "result"]>]> {
  let summary = "The gradient of a router's logits, from that of its load";
  let description = [{
    ```mlir
    %dlogits = tpo.router_load_grad %dload, %logits : (!load, !logits) -> !logits
    ```

    All are split<0>.
  }];
  let arguments = (ins Tpo_ActivationTensor:$load_grad, Tpo_ActivationTensor:$logits);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Tpo_BalanceLossGradOp
    : Tpo_Op<"balance_loss_grad",
             [Tpo_WholeBatch, Tpo_RunsKernel, AllTypesMatch<["load", "result"]>]> {
  let summary = "The gradient of the balancing loss's input";
  let description = [{
    `scale` is the gradient of the totals. The counts of choices get none.

    ```mlir
    %dload = tpo.balance_loss_grad %load, %labels, %scale layers = 48 times 1.0e-3 : !load
    ```
  }];
  let arguments = !con((ins Tpo_ActivationTensor:$load, Tpo_IdsType:$labels, Tpo_TotalsType:$scale),
                       Tpo_BalanceSettings);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = [{
    $load `,` $labels `,` $scale `layers` `=` $layers (`times` $coefficient^)? attr-dict
    `:` type($load)
  }];
}

#endif // TPO_EXPERT_OPS_TD
