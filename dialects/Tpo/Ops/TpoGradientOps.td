// The ops that --tpo-differentiate writes into @backward. Their tensors always have layouts.
#ifndef TPO_GRADIENT_OPS_TD
#define TPO_GRADIENT_OPS_TD

include "Tpo/TpoBase.td"

// Adds to the gradient of the parameters among its operands, which is memory of the caller's.
class Tpo_AccumulatingOp<string mnemonic, list<Trait> traits = []>
    : Op<Tpo_Dialect, mnemonic, traits # [MemoryEffects<[MemWrite]>, Tpo_KnownAttributes]> {
  let hasVerifier = 1;
}

def Tpo_InputGradOp : Tpo_Op<"input_grad", [AttrSizedOperandSegments, Tpo_AddendLikeResult]> {
  let summary = "The gradient of the input that a stack of linears shares";
  let description = [{
    `result[t, i]` is the sum over `o` of `output_grad[t, o] * weight[o, i]`. With several weights,
    `output_grad` is a tuple with a part for each, and the sum runs over them all as one product.

    ```mlir
    %dx = tpo.input_grad %dy, %w_gate, %w_up : tuple<!inner, !inner>, !columns, !columns -> !partial
    ```

    | | output_grad | weights | result |
    |---|---|---|---|
    | column-parallel | split<1> | split<0> | partial |
    | row-parallel | replicated | split<1> | split<1> |
    | on a rank's rows | split<0> | replicated | split<0> |
    | an adapter's, beside a column-parallel linear | partial | replicated | partial |
    | an adapter's, beside a row-parallel linear | replicated | replicated | replicated |

    `times` and `plus` are as in `tpo.linear`.
  }];
  let arguments = (ins Tpo_ActivationOrPack:$output_grad, Variadic<Tpo_Weight>:$weights,
                       Optional<Tpo_ActivationTensor>:$addend, Tpo_NumberOrOne:$scale);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = [{
    $output_grad `,` $weights (`times` $scale^)? (`plus` $addend^)? attr-dict
    `:` type($output_grad) `,` type($weights) `->` type($result)
  }];
}

def Tpo_WeightGradOp : Tpo_AccumulatingOp<"weight_grad"> {
  let summary = "Adds to the gradients of a stack of linears' weights";
  let description = [{
    Adds the sum over `t` of `output_grad[t, o] * input[t, i]` to the gradient of `weight[o, i]`.
    With several weights, `output_grad` is a tuple with a part for each.

    ```mlir
    tpo.weight_grad %dy, %x, %w : !inner, !whole, !columns
    ```

    | | output_grad | input | weights |
    |---|---|---|---|
    | column-parallel | split<1> | replicated | split<0> |
    | row-parallel | replicated | split<1> | split<1> |
    | on a rank's rows | split<0> | split<0> | replicated |
    | an adapter's, beside a column-parallel linear | partial | replicated | replicated |
    | an adapter's, beside a row-parallel linear | replicated | partial | replicated |

    `times` scales what it adds.
  }];
  let arguments = (ins Tpo_ActivationOrPack:$output_grad, Tpo_ActivationTensor:$input,
                       Variadic<Tpo_Weight>:$weights, Tpo_NumberOrOne:$scale);
  let assemblyFormat = "operands (`times` $scale^)? attr-dict `:` type(operands)";
}

def Tpo_BiasGradOp : Tpo_AccumulatingOp<"bias_grad"> {
  let summary = "Adds column sums to the gradients of a stack of biases";
  let description = [{
    ```mlir
    tpo.bias_grad %dy, %b : !shard, tensor<4096xbf16, #tpo.replicated>
    ```

    `output_grad` has a part for each bias. It is split<1> if the biases are split, and split<0> if
    they are replicated.
  }];
  let arguments = (ins Tpo_ActivationOrPack:$output_grad, Variadic<Tpo_Vector>:$biases);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
}

def Tpo_NormGradOp
    : Tpo_AccumulatingOp<"norm_grad", [AllTypesMatch<["output_grad", "input", "result"]>,
                                       OptionalTypesMatchWith<"the bias has the weight's type",
                                                              "weight", "bias", "$_self">]> {
  let summary = "The gradient of a norm's input";
  let description = [{
    Differentiates `tpo.rms_norm` or, if `centered`, `tpo.layer_norm`. Also adds to the gradients of
    the weight and the bias, unless they are frozen.

    ```mlir
    %dx = tpo.norm_grad %dy, %x, %w epsilon = 1.0e-6 : !shard, tensor<4096xbf16, #tpo.replicated>
    ```

    With a replicated weight, the activations are split<0>, or split<1> in units of whole runs. With
    a split one they are split<1>, and the ranks exchange two sums for each row. Only a centered
    norm has a bias, and it takes whole rows.
  }];
  let arguments = (ins Tpo_ActivationTensor:$output_grad, Tpo_ActivationTensor:$input,
                       Tpo_Vector:$weight, Optional<Tpo_Vector>:$bias, F64Attr:$epsilon,
                       UnitAttr:$centered, Tpo_NumberOrZero:$offset);
  let results = (outs Tpo_ActivationTensor:$result);
  let extraClassDeclaration = [{
    /// Whether a run's columns, and so the weight, are split over the ranks.
    bool spansRanks() { return getFeatureSplit(getWeight().getType()).has_value(); }
  }];
  let assemblyFormat = [{
    $output_grad `,` $input `,` $weight (`,` $bias^)? `epsilon` `=` $epsilon
    (`offset` `=` $offset^)? (`centered` $centered^)? attr-dict `:` type($input) `,` type($weight)
  }];
}

def Tpo_RotaryGradOp : Tpo_Op<"rotary_grad", [AllTypesMatch<["output_grad", "result"]>]> {
  let summary = "The gradient of a rotary embedding's input";
  let description = [{
    Rotates each pair of columns back. Its attributes and layouts are those of `tpo.rotary`.

    ```mlir
    %dx = tpo.rotary_grad %dy, %sequences head_dim = 128 base = 1.0e6 : !heads
    ```
  }];
  let arguments = !con((ins Tpo_ActivationTensor:$output_grad, Tpo_SequencesType:$sequences),
                       Tpo_RotarySettings);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = !strconcat("$output_grad `,` $sequences", Tpo_RotarySyntax, [{
    `:` type($result) (`scaling` qualified($scaling)^)?
  }]);
}

def Tpo_AttentionGradOp
    : Tpo_Op<"attention_grad",
             [Tpo_WholeBatch, Tpo_RunsKernel,
              AllTypesMatch<["query", "output", "output_grad", "query_grad"]>,
              AllTypesMatch<["key", "value", "key_grad", "value_grad"]>]> {
  let summary = "The gradients of attention's query, key and value";
  let description = [{
    Takes the operands and both results of a `tpo.attention`, and has its attributes and layouts.

    ```mlir
    %dq, %dk, %dv = tpo.attention_grad %dy, %q, %k, %v, %y, %stats, %sequences head_dim = 128
        : !heads, !kv with !tpo.stats<32>
    ```

    Ranks that hold copies of a KV head each get their own query heads' share of its gradient. All
    that follows is linear in it, so the shares are only added once they reach the weight's gradient
    and the reduction of the input's.
  }];
  let arguments = !con((ins Tpo_ActivationTensor:$output_grad, Tpo_ActivationTensor:$query,
                            Tpo_ActivationTensor:$key, Tpo_ActivationTensor:$value,
                            Tpo_ActivationTensor:$output, Tpo_StatsType:$stats,
                            Tpo_SequencesType:$sequences),
                       Tpo_AttentionSettings);
  let results = (outs Tpo_ActivationTensor:$query_grad, Tpo_ActivationTensor:$key_grad,
                      Tpo_ActivationTensor:$value_grad);
  let assemblyFormat = !strconcat([{
    $output_grad `,` $query `,` $key `,` $value `,` $output `,` $stats `,` $sequences
  }], Tpo_AttentionSyntax, [{
    `:` type($query) `,` type($key) `with` qualified(type($stats))
  }]);
}

def Tpo_CrossEntropyGradOp
    : Tpo_Op<"cross_entropy_grad", [Tpo_RunsKernel, AllTypesMatch<["logits", "result"]>]> {
  let summary = "The gradient of the logits";
  let description = [{
    `(softmax(logits) - onehot(labels)) * scale`, and zeros for an ignored token. `scale` is the
    gradient of the loss's sum.

    ```mlir
    %dlogits = tpo.cross_entropy_grad %logits, %labels, %losses, %scale : !vocabulary
    ```

    The logits are split<1> or replicated. No communication is needed, since `losses` holds each
    logsumexp.
  }];
  let arguments = (ins Tpo_ActivationTensor:$logits, Tpo_IdsType:$labels, Tpo_LossesType:$losses,
                       Tpo_TotalsType:$scale);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = "$logits `,` $labels `,` $losses `,` $scale attr-dict `:` type($result)";
}

def Tpo_EmbeddingGradOp : Tpo_AccumulatingOp<"embedding_grad", [Tpo_RunsKernel]> {
  let summary = "Adds each row to the gradient of its token's row in a table";
  let description = [{
    ```mlir
    tpo.embedding_grad %dx, %table, %ids : !whole, tensor<32000x4096xbf16, #tpo.split<0>>
    ```

    `output_grad` is replicated, and the table is split<0>. Tokens whose id is `padding` add nothing.
  }];
  let arguments = (ins Tpo_ActivationTensor:$output_grad, Tpo_Weight:$table, Tpo_IdsType:$ids,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$padding);
  let assemblyFormat = [{
    $output_grad `,` $table `,` $ids attr-dict `:` type($output_grad) `,` type($table)
  }];
}

def Tpo_PositionsGradOp : Tpo_AccumulatingOp<"positions_grad", [Tpo_RunsKernel]> {
  let summary = "Adds each row to the gradient of its position's row in a table";
  let description = [{
    ```mlir
    tpo.positions_grad %dx, %table, %sequences : !shard, tensor<1024x768xf32, #tpo.replicated>
    ```

    `output_grad` is split<0>, and the table is replicated.
  }];
  let arguments = (ins Tpo_ActivationTensor:$output_grad, Tpo_Weight:$table,
                       Tpo_SequencesType:$sequences);
  let assemblyFormat = [{
    $output_grad `,` $table `,` $sequences attr-dict `:` type($output_grad) `,` type($table)
  }];
}

#endif // TPO_GRADIENT_OPS_TD
