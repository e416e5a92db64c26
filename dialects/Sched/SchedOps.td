#ifndef SCHED_OPS_TD
#define SCHED_OPS_TD

include "Sched/SchedBase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"

def Sched_PlanOp : Sched_Op<"plan", [IsolatedFromAbove, NoRegionArguments, NoTerminator,
                                     SingleBlock, SymbolTable]> {
  let summary = "A model, scheduled for one TP size";
  let description = [{
    Holds functions, the tensors and weights that pass between them, and the calls to make, in
    order. A region takes at most `max_shard_rows` rows of any one shard at a time; a batch that is
    more skewed goes through in several windows. `--sched-layout-workspace` sets the arenas' sizes.
    A `deterministic` plan asks for attention gradients that are the same bits in every run.
    `--sched-choose-algorithms` sets `algorithms`.
    With `interleaved_qkv`, whatever stacks Q, K and V is exported with a group for each KV head.

    A `flowing` plan lies in `module @tpo.flow`, and is exported as the outer plan's
    [flow](../plan-format.md#the-flow). It `serves` the token counts between each pair of numbers.

    ```mlir
    sched.plan "mlp" tp 2 dtype bf16 max_tokens 512 max_shard_rows 384 cluster "h100-sxm" {
      ...
    }
    ```
  }];
  let arguments = (ins StrAttr:$model,
                       ConfinedAttr<I32Attr, [IntPositive, IntMaxValue<128>]>:$tp,
                       TypeAttrOf<AnyTypeOf<[BF16, F16, F32]>>:$dtype,
                       Sched_RowCount:$max_tokens,
                       Sched_RowCount:$max_shard_rows,
                       StrAttr:$cluster,
                       UnitAttr:$deterministic,
                       UnitAttr:$interleaved_qkv,
                       OptionalAttr<I64Attr>:$scratch_bytes,
                       OptionalAttr<I64Attr>:$shared_bytes,
                       OptionalAttr<TypedArrayAttrBase<Sched_AlgorithmAttr, "algorithms">>:$algorithms,
                       UnitAttr:$flowing,
                       OptionalAttr<DenseI64ArrayAttr>:$serves);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $model `tp` $tp `dtype` $dtype `max_tokens` $max_tokens `max_shard_rows` $max_shard_rows
    `cluster` $cluster (`deterministic` $deterministic^)? (`interleaved_qkv` $interleaved_qkv^)?
    (`flowing` $flowing^)? (`serves` $serves^)?
    (`scratch_bytes` $scratch_bytes^)? (`shared_bytes` $shared_bytes^)?
    attr-dict-with-keyword $region
  }];
}

def Sched_FunctionOp : Sched_Op<"function", [
    HasParent<"PlanOp">, IsolatedFromAbove, NoTerminator, SingleBlock, Symbol,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "A region, or a step that needs the whole batch";
  let description = [{
    Reads its `inputs` and fills its `outputs`. The body lists variants by rising token count, and
    the last reaches the plan's capacity. Functions that pass a tensor in block order must cut their
    rows alike. `names` has one for each argument, as on `sched.buffer`.

    ```mlir
    sched.function @region0 inputs(%x: !shard) outputs(%y: !shard) weights(%w: !weight)
        names ["x", "y", "w"] {
      sched.variant serial up_to 512 { ... }
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, I32Attr:$input_count, I32Attr:$output_count,
                       OptionalAttr<StrArrayAttr>:$names);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// Inputs, then outputs.
    ::mlir::Block::BlockArgListType getBuffers() {
      return getBody()->getArguments().take_front(getInputCount() + getOutputCount());
    }
    ::mlir::Block::BlockArgListType getWeights() {
      return getBody()->getArguments().drop_front(getInputCount() + getOutputCount());
    }
  }];
}

def Sched_VariantOp : Sched_Op<"variant", [HasParent<"FunctionOp">, NoRegionArguments,
                                           NoTerminator, SingleBlock]> {
  let summary = "A function's schedule for one range of token counts";
  let description = [{
    Serves counts above the previous variant's `up_to`. Each shard is cut into blocks in the
    proportions of `blocks`, at multiples of `align` rows. The strategy is only a label, and need
    not be a registered one. Steps are listed in the order that the host enqueues them.

    ```mlir
    sched.variant pipelined up_to 4096 blocks [1, 3, 3, 1] align 16 { ... }
    ```
  }];
  let arguments = (ins StrAttr:$strategy,
                       Sched_RowCount:$up_to,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{1}">:$blocks,
                       DefaultValuedAttr<Sched_RowCount, "1">:$align);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    custom<Keyword>($strategy) `up_to` $up_to (`blocks` $blocks^)? (`align` $align^)?
    attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::llvm::SmallVector<StepOpInterface> getSteps();
  }];
}

def Sched_BufferOp : Sched_Op<"buffer", [
    HasParent<"VariantOp">, DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Memory that lives within one call";
  let description = [{
    Peers can write to a `shared` buffer; a `scratch` one lies in the caller's memory.
    `--sched-layout-workspace` sets the offset into the arena, in bytes. The name says what of the
    model it holds, with `+` between parts. The printed IR and errors use it; the plan does not.

    ```mlir
    %o_proj.inbox = sched.buffer shared "o_proj.inbox" at 4096 : !sched.buffer<inbox, [5120]>
    ```
  }];
  let arguments = (ins Sched_Arena:$arena, OptionalAttr<I64Attr>:$offset_bytes,
                       OptionalAttr<StrAttr>:$name);
  let results = (outs Sched_BufferType:$result);
  let assemblyFormat = [{
    custom<Arena>($arena) ($name^)? (`at` $offset_bytes^)? attr-dict `:` qualified(type($result))
  }];
}

def Sched_PartOp : Sched_Op<"part", [
    HasParent<"VariantOp">, DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "The columns of one part of a buffer";
  let description = [{
    ```mlir
    %up = sched.part %packed[1] : !sched.buffer<blocks, [512 by 1, 512 by 1]>
                                -> !sched.buffer<blocks, [512 by 1]>
    ```
  }];
  let arguments = (ins Sched_BufferType:$buffer, I32Attr:$index);
  let results = (outs Sched_BufferType:$result);
  let assemblyFormat = [{
    $buffer `[` $index `]` attr-dict `:` qualified(type($buffer)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Sched_TensorOp : Sched_Op<"tensor", [
    HasParent<"PlanOp">, DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "An activation that passes between calls";
  let description = [{
    Inputs, outputs and their gradients are the caller's, numbered in the order they are listed. A
    `saved` tensor passes from the forward calls to the backward ones. A temporary lies in the
    scratch arena, at the offset that `--sched-layout-workspace` sets.

    ```mlir
    %x = sched.tensor input "hidden" : !sched.buffer<shard, [5120]>
    ```
  }];
  let arguments = (ins Sched_Role:$role, StrAttr:$name, OptionalAttr<I64Attr>:$offset_bytes);
  let results = (outs Sched_BufferType:$result);
  let assemblyFormat = [{
    custom<Role>($role) $name (`at` $offset_bytes^)? attr-dict `:` qualified(type($result))
  }];
}

def Sched_Sources : TypedArrayAttrBase<
    Attr<CPred<"::llvm::isa<::tpo::SourceAttr>($_self)">>, "an array of #tpo.source">;

def Sched_WeightOp : Sched_Op<"weight", [
    HasParent<"PlanOp">, DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Parameters of the model, packed into one matrix";
  let description = [{
    Has the model's name for each part, and a `#tpo.source` for each if a checkpoint stores any of
    them in another form. The `gradient` of a trained weight is `local`, or `summed` over the ranks
    that hold copies of a part.

    ```mlir
    %w = sched.weight ["gate.weight", "up.weight"] : !sched.weight<[512 by 1, 512 by 1] x 128>
    ```
  }];
  let arguments = (ins StrArrayAttr:$names,
                       DefaultValuedAttr<Tpo_Gradient, "::tpo::plan::Gradient::None">:$gradient,
                       OptionalAttr<Sched_Sources>:$sources);
  let results = (outs Sched_WeightType:$result);
  let assemblyFormat = [{
    $names (`gradient` custom<Gradient>($gradient)^)? (`from` $sources^)? attr-dict
    `:` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Sched_CallOp : Sched_Op<"call", [HasParent<"PlanOp">,
                                     DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a function on the batch";
  let description = [{
    Passes the function's inputs, outputs and weights, in that order. It starts once the call
    before it has ended on this rank. The calls marked `backward` make up a second entry point.

    ```mlir
    sched.call @region0(%x, %y, %w) : !shard, !shard, !weight
    ```
  }];
  let arguments = (ins UnitAttr:$backward, FlatSymbolRefAttr:$callee,
                       Variadic<AnyTypeOf<[Sched_BufferType, Sched_WeightType]>>:$arguments);
  let assemblyFormat = [{
    (`backward` $backward^)? $callee `(` $arguments `)` attr-dict `:` type($arguments)
  }];
}

include "Sched/SchedSteps.td"

#endif // SCHED_OPS_TD
