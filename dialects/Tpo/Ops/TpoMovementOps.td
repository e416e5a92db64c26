// The ops that change where a value lies, and not what it is.
#ifndef TPO_MOVEMENT_OPS_TD
#define TPO_MOVEMENT_OPS_TD

include "Tpo/TpoBase.td"

class Tpo_RelayoutOp<string mnemonic, string from, string to>
    : Tpo_Op<mnemonic, [Tpo_Relayout, DeclareOpInterfaceMethods<Tpo_ShardingOpInterface>,
                        DeclareOpInterfaceMethods<Tpo_DerivativeOpInterface>]> {
  let arguments = (ins Tpo_ActivationTensor:$input);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let builders = [OpBuilder<(ins "::mlir::Value":$input), [{
    build($_builder, $_state, withPlacement(input.getType(), Placement::}] # to # [{), input);
  }]>];
  let extraClassDefinition = [{
    ShardingRule $cppClass::getShardingRule() {
      return {{{{Placement::}] # from # [{}, Placement::}] # to # [{}}};
    }
    ::llvm::LogicalResult $cppClass::verify() { return verifyRelayout(*this); }
    void $cppClass::differentiate(Adjoints &adjoints) { adjoints.pass(getResult(), getInput()); }
  }];
}

def Tpo_AllGatherOp : Tpo_RelayoutOp<"all_gather", "Split0", "Replicated"> {
  let summary = "Gives every rank all rows";
  let description = [{
    ```mlir
    %x = tpo.all_gather %shard
        : tensor<?x4096xbf16, #tpo.split<0>> -> tensor<?x4096xbf16, #tpo.replicated>
    ```

    The input is split<0> and the result replicated.
  }];
}

def Tpo_ReduceScatterOp : Tpo_RelayoutOp<"reduce_scatter", "Partial", "Split0"> {
  let summary = "Finishes a sum, each rank for its own rows";
  let description = [{
    ```mlir
    %shard = tpo.reduce_scatter %partial
        : tensor<?x4096xbf16, #tpo.partial> -> tensor<?x4096xbf16, #tpo.split<0>>
    ```

    The input is partial and the result split<0>.
  }];
}

def Tpo_AllReduceOp : Tpo_RelayoutOp<"all_reduce", "Partial", "Replicated"> {
  let summary = "Finishes a sum on every rank";
  let description = [{
    ```mlir
    %x = tpo.all_reduce %partial
        : tensor<?x4096xbf16, #tpo.partial> -> tensor<?x4096xbf16, #tpo.replicated>
    ```

    The input is partial and the result replicated.
  }];
}

def Tpo_LocalRowsOp : Tpo_RelayoutOp<"local_rows", "Replicated", "Split0"> {
  let summary = "Keeps each rank's own rows, with no communication";
  let description = [{
    ```mlir
    %shard = tpo.local_rows %x
        : tensor<?x4096xbf16, #tpo.replicated> -> tensor<?x4096xbf16, #tpo.split<0>>
    ```

    The input is replicated and the result split<0>. It folds away after a `tpo.all_gather`.
  }];
  let hasFolder = 1;
}

def Tpo_PackOp : Tpo_Op<"pack"> {
  let summary = "Lays activations side by side in one buffer";
  let description = [{
    A stack of linears writes its outputs as one matrix, and reads their gradients as one. A tuple
    says so where that matrix is saved or multiplied. Producers write straight into its parts, so
    packing costs nothing as a rule.

    ```mlir
    %both = tpo.pack %gate, %up : !inner, !inner -> tuple<!inner, !inner>
    ```

    There are 2 to 64 parts with one layout. Only the gradient of a linear takes partial ones.
  }];
  let arguments = (ins Variadic<Tpo_ActivationTensor>:$parts);
  let results = (outs Tpo_Pack:$result);
  let builders = [OpBuilder<(ins "::mlir::ValueRange":$parts), [{
    build($_builder, $_state, $_builder.getTupleType(parts.getTypes()), parts);
  }]>];
  let assemblyFormat = "$parts attr-dict `:` type($parts) `->` type($result)";
}

def Tpo_UnpackOp : Tpo_Op<"unpack"> {
  let summary = "Views the parts of a tuple";
  let description = [{
    ```mlir
    %gate, %up = tpo.unpack %both : tuple<!inner, !inner> -> !inner, !inner
    ```
  }];
  let arguments = (ins Tpo_Pack:$input);
  let results = (outs Variadic<Tpo_ActivationTensor>:$parts);
  let builders = [OpBuilder<(ins "::mlir::Value":$input), [{
    build($_builder, $_state, ::tpo::getParts(input.getType()), input);
  }]>];
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($parts)";
}

def Tpo_CopyOp : Tpo_Op<"copy", [Tpo_RunsKernel, AllTypesMatch<["input", "result"]>]> {
  let summary = "The same value in another buffer";
  let description = [{
    Each result of `@backward` is a buffer of its own, even where two gradients are equal.

    ```mlir
    %dx = tpo.copy %dy : tensor<?x4096xbf16, #tpo.split<0>>
    ```

    The input is not partial.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

#endif // TPO_MOVEMENT_OPS_TD
