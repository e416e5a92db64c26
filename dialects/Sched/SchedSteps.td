#ifndef SCHED_STEPS_TD
#define SCHED_STEPS_TD

include "Sched/SchedBase.td"
include "Sched/SchedInterfaces.td"

// A piece of assembly format: `name(%value : type)`.
class Named<string name> {
  string format = " `" # name # "` `(` $" # name # " `:` qualified(type($" # name # ")) `)` ";
}

class Sched_StepOp<string mnemonic, dag own, string format, list<Trait> traits>
    : Sched_Op<mnemonic, !listconcat([HasParent<"VariantOp">], traits)> {
  let arguments = !con(own, (ins Variadic<Sched_TokenType>:$after,
                                 DefaultValuedAttr<I32Attr, "0">:$lane));
  let results = (outs Sched_TokenType:$token);
  let assemblyFormat = format # " (`lane` $lane^)? (`after` `(` $after^ `)`)? attr-dict";
  let hasVerifier = 1;
}

defvar touchesRows = DeclareOpInterfaceMethods<Sched_StepOpInterface, ["getAccesses"]>;

class Sched_TransferOp<string mnemonic, dag own = (ins), string format = "">
    : Sched_StepOp<mnemonic,
                   !con((ins Sched_RowsAttr:$rows, Sched_BufferType:$source,
                             Sched_BufferType:$destination), own),
                   "$rows" # Named<"source">.format # Named<"destination">.format # format,
                   [touchesRows]>;

def Sched_LaunchOp : Sched_StepOp<"launch",
    (ins StrAttr:$kernel, Sched_RowsAttr:$rows, UnitAttr:$joins,
         DefaultValuedAttr<ConfinedAttr<I32Attr, [IntNonNegative]>, "0">:$spare_sms,
         StrArrayAttr:$names, Variadic<AnyTypeOf<[Sched_BufferType, Sched_WeightType]>>:$arguments,
         Optional<Sched_BufferType>:$row_count, OptionalAttr<DictionaryAttr>:$settings),
    [{
      custom<Keyword>($kernel) $rows (`joins` $joins^)? (`spare_sms` $spare_sms^)? ``
      custom<Arguments>(ref($kernel), $names, $arguments, type($arguments))
      (`row_count` `(` $row_count^ `:` qualified(type($row_count)) `)`)? (`with` $settings^)?
    }],
    [touchesRows, AttrSizedOperandSegments]> {
  let summary = "Runs a kernel over some rows";
  let description = [{
    The kernel's descriptor names its operands and attributes, says which operands it reads and
    writes, and gives the rule for their shapes. [Kernels](../kernels.md) lists them.

    ```mlir
    %0 = sched.launch gemm <block 0 of all> input(%x : !in) weight(%w : !weight) output(%y : !out)
    %1 = sched.launch reduce_add_norm <block 0 of own> input(%y : !out) inbox(%peers : !inbox)
             norm(%n : !vector) normed(%z : !shard) with {epsilon = 1.0e-6} after(%arrived)
    ```

    With a `row_count`, which is one i32 of a `single` row, the kernel takes only that many of its
    rows. [Row counts](../plan-format.md#row-counts) gives the rules.

    ```mlir
    %2 = sched.launch reduce_add_norm <block 0 of all> input(%x : !in) sum(%y : !out)
             row_count(%n : !sched.buffer<single, [1] x i32>)
    ```

    A GEMM that `joins` the previous GEMM of its lane runs in the same kernel. Up to 16 members that
    differ only in their rows make a group, which waits inside for the one token that a later member
    may take, or tells other lanes when each member is complete, but never both. Up to 32 blocks of
    several GEMMs make a persistent multi-GEMM kernel, which does both, and takes a gated activation
    between two of them into its epilogue. `spare_sms`, on the first member, is how many SMs the
    kernel leaves to the steps that it waits for.

    ```mlir
    %0 = sched.launch gemm <block 0 of all> spare_sms 2 input(...) ... after(%first)
    %1 = sched.launch gemm <block 1 of all> joins input(...) ... after(%second)
    ```
  }];
  let builders = [OpBuilder<(ins "::tpo::plan::Rows":$rows, "const ::tpo::KernelUse &":$use)>];
  let extraClassDeclaration = [{
    /// Of a verified op.
    const ::tpo::plan::Kernel &getDescriptor();
    /// `indexOf` numbers a whole buffer, or a weight, as the plan does.
    ::tpo::plan::Launch getLaunch(::llvm::function_ref<int(::mlir::Value)> indexOf);
    /// The weights to whose gradients it may add.
    ::llvm::SmallVector<::mlir::Value> getAccumulators();
  }];
}

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

def Sched_SendOp : Sched_TransferOp<"send", (ins DenseI32ArrayAttr:$peers), "`to` $peers"> {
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

def Sched_CollectiveOp : Sched_TransferOp<"collective", (ins UnitAttr:$direct),
                                          "(`direct` $direct^)?"> {
  let summary = "A barrier, a send to every peer, and a second barrier";
  let description = [{
    It only moves rows. Into an inbox it is the first half of a reduce-scatter, which a
    `reduce_add_norm` completes. Into a wide inbox it moves the rows of all shards, for an all-reduce
    in one shot. Otherwise it is an all-gather, and works in place.

    ```mlir
    %done = sched.collective <block 0 of own> source(%x : !tokens) destination(%x : !tokens)
    ```

    Over peer memory, a kernel moves the rows of one that is `direct`. It forms an
    [exchange](../plan-format.md#exchanges) with the norm next to it.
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
