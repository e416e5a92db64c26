// The steps that take a gradient back through a layer.
#ifndef SCHED_GRADIENT_STEPS_TD
#define SCHED_GRADIENT_STEPS_TD

include "Sched/SchedSteps.td"

def Sched_WeightGradOp : Sched_RowStepOp<"weight_grad",
    (ins Sched_BufferType:$output_grad, Sched_BufferType:$input, Sched_WeightType:$weight),
    Named<"output_grad">.format # Named<"input">.format # Named<"weight">.format> {
  let summary = "Adds output_grad^T * input to a weight's gradient";
  let description = [{
    Each step reads and writes the whole gradient, so one step takes the whole window.

    ```mlir
    %done = sched.weight_grad <window of all> output_grad(%dy : !out) input(%x : !in)
                              weight(%w : !weight)
    ```
  }];
}

def Sched_BiasGradOp : Sched_RowStepOp<"bias_grad",
    (ins Sched_BufferType:$output_grad, Sched_WeightType:$bias),
    Named<"output_grad">.format # Named<"bias">.format> {
  let summary = "Adds the sum of each column to a bias's gradient";
  let description = [{
    ```mlir
    %done = sched.bias_grad <window of all> output_grad(%dy : !out) bias(%b : !vector)
    ```
  }];
}

def Sched_NormGradOp : Sched_RowStepOp<"norm_grad",
    (ins Sched_BufferType:$output_grad, Optional<Sched_BufferType>:$inbox, Sched_BufferType:$input,
         Sched_WeightType:$norm, Optional<Sched_WeightType>:$norm_bias, F64Attr:$epsilon,
         UnitAttr:$centered, Optional<Sched_BufferType>:$residual, Sched_BufferType:$input_grad),
    Named<"output_grad">.format # MaybeNamed<"inbox">.format # Named<"input">.format #
        Named<"norm">.format # MaybeNamed<"norm_bias">.format #
        "`epsilon` $epsilon (`centered` $centered^)?" # MaybeNamed<"residual">.format #
        Named<"input_grad">.format,
    [AttrSizedOperandSegments]> {
  let summary = "The backward counterpart of `sched.reduce`";
  let description = [{
    Adds up all ranks' partial `output_grad`, takes the sum back through the norm of `input`, and
    adds `residual`. It also adds to the gradients of `norm` and `norm_bias`, unless they are frozen.

    ```mlir
    %done = sched.norm_grad <block 0 of own> output_grad(%partial : !blocks) inbox(%peers : !inbox)
        input(%x : !shard) norm(%w : !vector) epsilon 1.0e-6 input_grad(%dx : !shard)
    ```
  }];
}

def Sched_ActivateGradOp : Sched_RowStepOp<"activate_grad",
    (ins Sched_Activation:$function, Sched_BufferType:$output_grad, Sched_BufferType:$input,
         Optional<Sched_BufferType>:$multiplier, Sched_BufferType:$input_grad,
         Optional<Sched_BufferType>:$multiplier_grad),
    "$function" # Named<"output_grad">.format # Named<"input">.format #
        MaybeNamed<"multiplier">.format # Named<"input_grad">.format #
        MaybeNamed<"multiplier_grad">.format,
    [AttrSizedOperandSegments]> {
  let summary = "Takes a gradient back through `sched.activate`";
  let description = [{
    ```mlir
    %done = sched.activate_grad <block 0 of all> silu output_grad(%dy : !wide) input(%gate : !wide)
        multiplier(%up : !wide) input_grad(%dgate : !wide) multiplier_grad(%dup : !wide)
    ```
  }];
}

def Sched_HeadsGradOp : Sched_RowStepOp<"heads_grad",
    (ins ConfinedAttr<I64Attr, [IntPositive]>:$head_dim,
         TypedArrayAttrBase<Sched_SectionAttr, "an array of sections">:$sections,
         Variadic<Sched_BufferType>:$output_grads, Variadic<Sched_BufferType>:$inputs,
         Variadic<Sched_WeightType>:$norms, Variadic<Sched_BufferType>:$input_grads),
    "`head_dim` $head_dim $sections" # Named<"output_grads">.format # MaybeNamed<"inputs">.format #
        MaybeNamed<"norms">.format # Named<"input_grads">.format,
    [AttrSizedOperandSegments]> {
  let summary = "Takes gradients back through `sched.heads`";
  let description = [{
    Each section with an epsilon has one of the `inputs`, which its norm read, and one of the
    `norms`, to whose gradient it adds unless that is frozen.

    ```mlir
    %done = sched.heads_grad <block 0 of all> head_dim 128
        [#sched.section<rotary_base = 1.0e4>, #sched.section<>]
        output_grads(%dkey, %dvalue : !tokens, !tokens) input_grads(%dk, %dv : !blocks, !blocks)
    ```
  }];
}

def Sched_AttentionGradOp : Sched_RowStepOp<"attention_grad",
    (ins ConfinedAttr<I64Attr, [IntPositive]>:$head_dim, DefaultValuedAttr<I64Attr, "0">:$window,
         Sched_BufferType:$query, Sched_BufferType:$key, Sched_BufferType:$value,
         Sched_BufferType:$output, Sched_BufferType:$stats, Sched_BufferType:$output_grad,
         Sched_BufferType:$query_grad, Sched_BufferType:$key_grad, Sched_BufferType:$value_grad),
    "`head_dim` $head_dim (`window` $window^)?" # Named<"query">.format # Named<"key">.format #
        Named<"value">.format # Named<"output">.format # Named<"stats">.format #
        Named<"output_grad">.format # Named<"query_grad">.format # Named<"key_grad">.format #
        Named<"value_grad">.format> {
  let summary = "Takes a gradient back through `sched.attention`";
  let description = [{
    ```mlir
    %done = sched.attention_grad <block 0 of all> head_dim 128 query(%q : !wide) key(%k : !narrow)
        value(%v : !narrow) output(%y : !wide) stats(%s : !stats) output_grad(%dy : !wide)
        query_grad(%dq : !wide) key_grad(%dk : !narrow) value_grad(%dv : !narrow)
    ```
  }];
}

#endif // SCHED_GRADIENT_STEPS_TD
