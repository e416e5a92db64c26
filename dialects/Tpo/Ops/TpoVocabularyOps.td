// The two ends of a model: from token ids to rows, and from logits to a loss.
#ifndef TPO_VOCABULARY_OPS_TD
#define TPO_VOCABULARY_OPS_TD

include "Tpo/TpoBase.td"

def Tpo_EmbeddingOp : Tpo_ComputeOp<"embedding", ["checkRankCount"], [Tpo_RunsKernel]> {
  let summary = "Looks up each token's row in a table";
  let description = [{
    ```mlir
    %x = tpo.embedding %table, %ids : tensor<32000x4096xbf16> -> tensor<?x4096xbf16>
    ```

    The table is split<0>, by vocabulary, and the result is partial: a rank gives zeros for the ids
    that it does not hold. Every rank holds at least one row. To tie the head to the embedding, give
    the same parameter to a `tpo.linear`. The lookup gives row `padding` no gradient, as with
    PyTorch's `padding_idx`.
  }];
  let arguments = (ins Tpo_Weight:$table, Tpo_IdsType:$ids,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$padding);
  let assemblyFormat = "$table `,` $ids attr-dict `:` type($table) `->` type($result)";
}

def Tpo_PositionsOp : Tpo_ComputeOp<"positions", [], [Tpo_RunsKernel]> {
  let summary = "Learned position embedding";
  let description = [{
    Each token gets the table's row for its position, which starts at 0 in each sequence.

    ```mlir
    %p = tpo.positions %table, %sequences : tensor<1024x768xf32> -> tensor<?x768xf32>
    ```

    The table is replicated, and the result is replicated or split<0>.
  }];
  let arguments = (ins Tpo_Weight:$table, Tpo_SequencesType:$sequences);
  let assemblyFormat = "$table `,` $sequences attr-dict `:` type($table) `->` type($result)";
}

def Tpo_CrossEntropyOp : Tpo_ComputeOp<"cross_entropy"> {
  let summary = "Each token's cross-entropy against its label";
  let description = [{
    A token's loss is `logsumexp(logits[t]) - logits[t, labels[t]]`, or 0 if its label is -100.

    ```mlir
    %losses = tpo.cross_entropy %logits, %labels : tensor<?x32000xbf16>
    ```

    The logits are split<1>, by vocabulary, and are never gathered: the ranks exchange two numbers
    for each token. With fewer classes than ranks, as a classifier has, they are replicated.
  }];
  let arguments = (ins Tpo_ActivationTensor:$logits, Tpo_IdsType:$labels);
  let results = (outs Tpo_LossesType:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$logits, "::mlir::Value":$labels), [{
    build($_builder, $_state, $_builder.getType<LossesType>(), logits, labels);
  }]>];
  let assemblyFormat = "$logits `,` $labels attr-dict `:` type($logits)";
}

def Tpo_LossSumOp
    : Tpo_Op<"loss_sum", [Tpo_WholeBatch, Tpo_RunsKernel,
                          DeclareOpInterfaceMethods<Tpo_DerivativeOpInterface>]> {
  let summary = "Sums the losses of a batch, and counts its labelled tokens";
  let description = [{
    ```mlir
    %loss = tpo.loss_sum %losses, %labels
    ```

    The labels are those that the losses were computed from.
  }];
  let arguments = (ins Tpo_LossesType:$losses, Tpo_IdsType:$labels);
  let results = (outs Tpo_TotalsType:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$losses, "::mlir::Value":$labels), [{
    build($_builder, $_state, $_builder.getType<TotalsType>(), losses, labels);
  }]>];
  let assemblyFormat = "$losses `,` $labels attr-dict";
}

#endif // TPO_VOCABULARY_OPS_TD
