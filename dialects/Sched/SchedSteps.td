#ifndef SCHED_STEPS_TD
#define SCHED_STEPS_TD

include "Sched/SchedBase.td"
include "Sched/SchedInterfaces.td"

// Pieces of assembly format: `name(%value : type)`, and the same where it may be absent.
class Named<string name> {
  string format = " `" # name # "` `(` $" # name # " `:` qualified(type($" # name # ")) `)` ";
}
class MaybeNamed<string name> {
  string format = " (`" # name # "` `(` $" # name # "^ `:` qualified(type($" # name # ")) `)`)? ";
}

class Sched_StepOp<string mnemonic, dag own, string format, list<Trait> traits>
    : Sched_Op<mnemonic, !listconcat([HasParent<"VariantOp">], traits)> {
  let arguments = !con(own, (ins Variadic<Sched_TokenType>:$after,
                                 DefaultValuedAttr<I32Attr, "0">:$lane));
  let results = (outs Sched_TokenType:$token);
  let assemblyFormat = format # " (`lane` $lane^)? (`after` `(` $after^ `)`)? attr-dict";
  let hasVerifier = 1;
}

// A step that touches rows.
class Sched_RowStepOp<string mnemonic, dag own, string format, list<Trait> traits = []>
    : Sched_StepOp<mnemonic, !con((ins Sched_RowsAttr:$rows), own), "$rows " # format,
                   !listconcat([DeclareOpInterfaceMethods<Sched_StepOpInterface, ["getAccesses"]>],
                               traits)>;

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

def Sched_GemmOp : Sched_RowStepOp<"gemm",
    (ins Sched_BufferType:$input, Sched_WeightType:$weight, Optional<Sched_WeightType>:$bias,
         Sched_BufferType:$output, UnitAttr:$transposes, UnitAttr:$joins,
         DefaultValuedAttr<ConfinedAttr<I32Attr, [IntNonNegative]>, "0">:$spare_sms),
    "(`transposes` $transposes^)? (`joins` $joins^)? (`spare_sms` $spare_sms^)?" #
        Named<"input">.format # Named<"weight">.format # MaybeNamed<"bias">.format #
        Named<"output">.format,
    [AttrSizedOperandSegments]> {
  let summary = "output = input * weight^T + bias";
  let description = [{
    The input has the weight's columns; the output and the bias have its parts. One that
    `transposes` computes `input * weight`, the gradient of a linear's input, and has no bias.

    ```mlir
    %done = sched.gemm <block 0 of all> input(%x : !in) weight(%w : !weight) output(%y : !out)
    ```

    A GEMM that `joins` the previous GEMM of its lane runs in the same kernel. Up to 16 members that
    differ only in their rows make a group, which waits inside for the one token that a later member
    may take, or tells other lanes when each member is complete, but never both. Up to 32 blocks of
    several GEMMs make a persistent multi-GEMM kernel, which does both, and takes a gated `silu`
    between two of them into its epilogue. `spare_sms`, on the first member, is how many SMs the
    kernel leaves to the steps that it waits for.

    ```mlir
    %0 = sched.gemm <block 0 of all> spare_sms 2 input(...) weight(...) output(...) after(%first)
    %1 = sched.gemm <block 1 of all> joins input(...) weight(...) output(...) after(%second)
    ```
  }];
}

defvar combineOperands = (ins Optional<Sched_WeightType>:$bias,
                              Optional<Sched_BufferType>:$residual,
                              Optional<Sched_BufferType>:$sum,
                              Optional<Sched_WeightType>:$norm,
                              Optional<Sched_WeightType>:$norm_bias,
                              OptionalAttr<F64Attr>:$epsilon,
                              UnitAttr:$centered,
                              Optional<Sched_BufferType>:$normed);
defvar combineFormat = MaybeNamed<"bias">.format # MaybeNamed<"residual">.format #
    MaybeNamed<"sum">.format # MaybeNamed<"norm">.format # MaybeNamed<"norm_bias">.format #
    " (`epsilon` $epsilon^)? (`centered` $centered^)? " # MaybeNamed<"normed">.format;

def Sched_CombineOp : Sched_RowStepOp<"combine",
    !con((ins Sched_BufferType:$input), combineOperands),
    !strconcat(Named<"input">.format, combineFormat), [AttrSizedOperandSegments]> {
  let summary = "sum = input + bias + residual, and its norm, in one pass";
  let description = [{
    Writes `sum`, `normed` or both. `norm`, `epsilon` and `normed` come together. The norm is an
    RMS norm, or if `centered` a layer norm, and may add a `norm_bias`.

    ```mlir
    %done = sched.combine <block 0 of own> input(%x : !shard) residual(%r : !shard)
                          norm(%w : !vector) epsilon 1.0e-6 normed(%y : !shard)
    ```
  }];
}

def Sched_ReduceOp : Sched_RowStepOp<"reduce",
    !con((ins Sched_BufferType:$input, Sched_BufferType:$inbox), combineOperands),
    !strconcat(Named<"input">.format, Named<"inbox">.format, combineFormat),
    [AttrSizedOperandSegments]> {
  let summary = "Adds up all ranks' partial sums, then goes on as `sched.combine`";
  let description = [{
    `input` is this rank's partial sum and `inbox` holds the peers'. They are added in rank order,
    in f32, so that reruns give the same bits. It works on this rank's own rows, or with a wide
    inbox on those of all shards.

    ```mlir
    %done = sched.reduce <block 0 of own> input(%partial : !blocks) inbox(%peers : !inbox)
                         sum(%y : !shard) after(%arrived)
    ```
  }];
}

def Sched_ActivateOp : Sched_RowStepOp<"activate",
    (ins Sched_Activation:$function, Sched_BufferType:$input,
         Optional<Sched_BufferType>:$multiplier, Sched_BufferType:$output),
    "$function" # Named<"input">.format # MaybeNamed<"multiplier">.format # Named<"output">.format,
    [AttrSizedOperandSegments]> {
  let summary = "output = function(input) * multiplier";
  let description = [{
    ```mlir
    %done = sched.activate <block 0 of all> silu input(%gate : !wide) multiplier(%up : !wide)
                           output(%y : !wide)
    ```
  }];
}

def Sched_HeadsOp : Sched_RowStepOp<"heads",
    (ins ConfinedAttr<I64Attr, [IntPositive]>:$head_dim,
         TypedArrayAttrBase<Sched_SectionAttr, "an array of sections">:$sections,
         Variadic<Sched_BufferType>:$inputs, Variadic<Sched_WeightType>:$norms,
         Variadic<Sched_BufferType>:$outputs),
    "`head_dim` $head_dim $sections" # Named<"inputs">.format # MaybeNamed<"norms">.format #
        Named<"outputs">.format,
    [AttrSizedOperandSegments]> {
  let summary = "Moves up to three tensors head by head, normalising and rotating on the way";
  let description = [{
    Has an input and an output for each section, and a norm weight for each section with an
    epsilon. The outputs may be in another row space, which is how rows return to token order.

    ```mlir
    %done = sched.heads <block 0 of all> head_dim 128
        [#sched.section<rotary_base = 1.0e4>, #sched.section<>]
        inputs(%k, %v : !blocks, !blocks) outputs(%key, %value : !tokens, !tokens)
    ```
  }];
}

def Sched_CopyOp : Sched_RowStepOp<"copy",
    (ins Sched_BufferType:$input, Sched_BufferType:$output),
    Named<"input">.format # Named<"output">.format> {
  let summary = "Moves rows between buffers of any two row spaces";
  let description = [{
    ```mlir
    %done = sched.copy <block 2 of all> input(%x : !tokens) output(%y : !blocks)
    ```
  }];
}

def Sched_AttentionOp : Sched_RowStepOp<"attention",
    (ins ConfinedAttr<I64Attr, [IntPositive]>:$head_dim, DefaultValuedAttr<I64Attr, "0">:$window,
         Sched_BufferType:$query, Sched_BufferType:$key, Sched_BufferType:$value,
         Sched_BufferType:$output, Optional<Sched_BufferType>:$stats),
    "`head_dim` $head_dim (`window` $window^)?" # Named<"query">.format # Named<"key">.format #
        Named<"value">.format # Named<"output">.format # MaybeNamed<"stats">.format,
    [AttrSizedOperandSegments]> {
  let summary = "Causal grouped-query attention over packed sequences";
  let description = [{
    A token sees the last `window` tokens of its sequence, or all of them by default. `stats` takes
    each head's logsumexp of the scores, which `sched.attention_grad` needs.

    ```mlir
    %done = sched.attention <block 0 of all> head_dim 128 query(%q : !wide) key(%k : !narrow)
                            value(%v : !narrow) output(%y : !wide)
    ```
  }];
}

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

def Sched_SendOp : Sched_RowStepOp<"send",
    (ins Sched_BufferType:$source, Sched_BufferType:$destination, DenseI32ArrayAttr:$peers),
    Named<"source">.format # Named<"destination">.format # "`to` $peers"> {
  let summary = "One batch of copies into the peers' memory";
  let description = [{
    The destination is a shared buffer. To an inbox go the `receiver`'s rows, to a wide inbox
    `all`, and to any other buffer the sender's `own`. A peer learns of their arrival from a later
    `sched.signal`.

    ```mlir
    %sent = sched.send <block 0 of receiver> source(%partial : !blocks)
                       destination(%peers : !inbox) to [1, 2, 3] lane 1 after(%product)
    ```
  }];
}

def Sched_CollectiveOp : Sched_RowStepOp<"collective",
    (ins Sched_BufferType:$source, Sched_BufferType:$destination),
    Named<"source">.format # Named<"destination">.format> {
  let summary = "A barrier, a send to every peer, and a second barrier";
  let description = [{
    It only moves rows. Into an inbox it is the first half of a reduce-scatter, which a
    `sched.reduce` completes. Into a wide inbox it moves the rows of all shards, for an all-reduce in
    one shot. Otherwise it is an all-gather, and works in place.

    ```mlir
    %done = sched.collective <block 0 of own> source(%x : !tokens) destination(%x : !tokens)
    ```
  }];
}

def Sched_SignalOp : Sched_StepOp<"signal", (ins I32Attr:$flag, DenseI32ArrayAttr:$peers),
                                  "`flag` $flag `to` $peers", [Sched_StepOpInterface]> {
  let summary = "Tells peers that everything before it on its lane is done";
  let description = [{
    A variant raises a flag at most once for each peer.

    ```mlir
    %raised = sched.signal flag 1 to [1, 2, 3] lane 1
    ```
  }];
}

def Sched_WaitOp : Sched_StepOp<"wait", (ins I32Attr:$flag, DenseI32ArrayAttr:$peers),
                                "`flag` $flag `from` $peers", [Sched_StepOpInterface]> {
  let summary = "Holds its lane until each of these peers has raised a flag for this rank";
  let description = [{
    Peer `k` sees this rank `tp - k` away, so `from [1]` pairs with a signal `to [tp - 1]`.

    ```mlir
    %arrived = sched.wait flag 1 from [1, 2, 3]
    ```
  }];
}

#endif // SCHED_STEPS_TD
