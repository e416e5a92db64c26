// The steps at the two ends of a model. Ids and labels are `!sched.buffer<tokens, [1] x i32>`.
#ifndef SCHED_VOCABULARY_STEPS_TD
#define SCHED_VOCABULARY_STEPS_TD

include "Sched/SchedSteps.td"

def Sched_EmbedOp : Sched_RowStepOp<"embed",
    (ins Optional<Sched_BufferType>:$ids, Sched_WeightType:$table, Sched_BufferType:$output),
    MaybeNamed<"ids">.format # Named<"table">.format # Named<"output">.format,
    [AttrSizedOperandSegments]> {
  let summary = "Looks up a row of a table for each token";
  let description = [{
    An id whose row another rank holds gives zeros, so the output is a partial sum. With no `ids`,
    the token's position picks the row.

    ```mlir
    %done = sched.embed <block 0 of all> ids(%ids : !ids) table(%w : !weight) output(%y : !blocks)
    ```
  }];
}

def Sched_LogitStatsOp : Sched_RowStepOp<"logit_stats",
    (ins Sched_BufferType:$logits, Sched_BufferType:$labels, Sched_BufferType:$stats),
    Named<"logits">.format # Named<"labels">.format # Named<"stats">.format> {
  let summary = "What this rank's columns of the logits give to the loss";
  let description = [{
    Writes two f32 for each row: the logsumexp of the columns, and the label's logit if it is among
    them. Only these travel, never the logits.

    ```mlir
    %done = sched.logit_stats <block 0 of all> logits(%x : !wide) labels(%labels : !ids)
                              stats(%own : !pairs)
    ```
  }];
}

def Sched_LossOp : Sched_RowStepOp<"loss",
    (ins ConfinedAttr<I64Attr, [IntPositive]>:$vocabulary, Sched_BufferType:$stats,
         Optional<Sched_BufferType>:$inbox, Sched_BufferType:$labels, Sched_BufferType:$losses),
    "`vocabulary` $vocabulary" # Named<"stats">.format # MaybeNamed<"inbox">.format #
        Named<"labels">.format # Named<"losses">.format,
    [AttrSizedOperandSegments]> {
  let summary = "Merges all ranks' `sched.logit_stats`, in rank order";
  let description = [{
    Writes two f32 for each row: the logsumexp over the vocabulary, and the token's loss.

    ```mlir
    %done = sched.loss <block 0 of all> vocabulary 32000 stats(%own : !pairs)
                       inbox(%peers : !wide_inbox) labels(%labels : !ids) losses(%y : !pairs)
    ```
  }];
}

def Sched_LossSumOp : Sched_RowStepOp<"loss_sum",
    (ins Sched_BufferType:$losses, Sched_BufferType:$labels, Sched_BufferType:$totals),
    Named<"losses">.format # Named<"labels">.format # Named<"totals">.format> {
  let summary = "The sum of a batch's losses, and the count of its labels";
  let description = [{
    ```mlir
    %done = sched.loss_sum <block 0 of all> losses(%x : !pairs) labels(%labels : !ids)
                           totals(%loss : !sched.buffer<single, [2] x f32>)
    ```
  }];
}

def Sched_LossGradOp : Sched_RowStepOp<"loss_grad",
    (ins Sched_BufferType:$logits, Sched_BufferType:$labels, Sched_BufferType:$losses,
         Sched_BufferType:$scale, Sched_BufferType:$logits_grad),
    Named<"logits">.format # Named<"labels">.format # Named<"losses">.format #
        Named<"scale">.format # Named<"logits_grad">.format> {
  let summary = "logits_grad = (softmax(logits) - onehot(label)) * scale";
  let description = [{
    `scale` is the gradient of the totals. A row whose label is ignored gets zeros.

    ```mlir
    %done = sched.loss_grad <block 0 of all> logits(%x : !wide) labels(%labels : !ids)
        losses(%losses : !pairs) scale(%seed : !single) logits_grad(%dx : !blocks)
    ```
  }];
}

def Sched_EmbedGradOp : Sched_RowStepOp<"embed_grad",
    (ins Optional<Sched_BufferType>:$ids, Sched_BufferType:$output_grad, Sched_WeightType:$table,
         OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$padding),
    MaybeNamed<"ids">.format # Named<"output_grad">.format # Named<"table">.format,
    [AttrSizedOperandSegments]> {
  let summary = "Adds each row to the gradient of the row that `sched.embed` took";
  let description = [{
    ```mlir
    %done = sched.embed_grad <block 0 of all> ids(%ids : !ids) output_grad(%dy : !blocks)
                             table(%w : !weight)
    ```

    Tokens whose id is `padding` add nothing.
  }];
}

#endif // SCHED_VOCABULARY_STEPS_TD
