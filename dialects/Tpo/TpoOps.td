#ifndef TPO_OPS_TD
#define TPO_OPS_TD

include "Tpo/TpoAttrs.td"
include "Tpo/TpoInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tpo_Tensor<string predicate, string summary>
    : Type<CPred<"::tpo::" # predicate # "($_self)">, summary, "::mlir::RankedTensorType">;

def Tpo_ActivationTensor : Tpo_Tensor<"isActivation", "a ?xW tensor of bf16, f16 or f32">;
def Tpo_Weight : Tpo_Tensor<"isWeight", "an OUTxIN tensor of bf16, f16 or f32">;
def Tpo_Vector : Tpo_Tensor<"isVector", "a vector of bf16, f16 or f32">;

class Tpo_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tpo_Dialect, mnemonic, !listconcat(traits, [Pure])> {
  let hasVerifier = 1;
}

// The result's type is written only where it differs from the first operand's, which happens when
// just one of them has a layout so far.
class Tpo_ComputeOp<string mnemonic, list<string> overrides = []>
    : Tpo_Op<mnemonic, [DeclareOpInterfaceMethods<Tpo_ShardingOpInterface, overrides>]> {
  let results = (outs Tpo_ActivationTensor:$result);
}

def Tpo_ParameterOp : Tpo_Op<"parameter"> {
  let summary = "A weight or vector of the model";
  let description = [{
    Stands for the tensor that a checkpoint holds under `name`. Imported models use Hugging Face's
    names.

    ```mlir
    %w = tpo.parameter "model.layers.0.mlp.up_proj.weight" : tensor<14336x4096xbf16>
    ```

    The name is not empty.
  }];
  let arguments = (ins StrAttr:$name);
  let results = (outs AnyTypeOf<[Tpo_Weight, Tpo_Vector], "", "::mlir::RankedTensorType">:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Tpo_LinearOp : Tpo_ComputeOp<"linear"> {
  let summary = "Multiplies each row by a transposed weight";
  let description = [{
    `result[t, o]` is the sum over `i` of `input[t, i] * weight[o, i]`.

    ```mlir
    %y = tpo.linear %x, %w : tensor<?x4096xbf16>, tensor<14336x4096xbf16> -> tensor<?x14336xbf16>
    ```

    | | input | weight | result |
    |---|---|---|---|
    | column-parallel | replicated | split<0> | split<1> |
    | row-parallel | split<1> | split<1> | partial |
    | on every rank | replicated | replicated | replicated |
    | on a rank's rows | split<0> | replicated | split<0> |
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_Weight:$weight);
  let assemblyFormat = [{
    $input `,` $weight attr-dict `:` type($input) `,` type($weight) `->` type($result)
  }];
}

def Tpo_BiasOp : Tpo_ComputeOp<"bias"> {
  let summary = "Adds a vector to each row";
  let description = [{
    ```mlir
    %y = tpo.bias %x, %b : tensor<?x4096xbf16>, tensor<4096xbf16>
    ```

    The vector is as long as a row. It is split when the input's columns are, and replicated
    otherwise. The input cannot be partial, since every rank would add the vector.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_Vector:$bias);
  let assemblyFormat = [{
    $input `,` $bias attr-dict `:` type($input) `,` type($bias) ``
    custom<ResultType>(ref(type($input)), type($result))
  }];
}

def Tpo_AddOp : Tpo_ComputeOp<"add"> {
  let summary = "Adds two activations";
  let description = [{
    ```mlir
    %y = tpo.add %residual, %x : tensor<?x4096xbf16>
    ```

    Both have the result's shape and layout. Any layout will do, partial included.
  }];
  let arguments = (ins Tpo_ActivationTensor:$lhs, Tpo_ActivationTensor:$rhs);
  let assemblyFormat = [{
    $lhs `,` $rhs attr-dict `:` type($lhs) ``
    custom<OperandType>(ref(type($lhs)), type($rhs)) ``
    custom<ResultType>(ref(type($lhs)), type($result))
  }];
}

def Tpo_RmsNormOp : Tpo_ComputeOp<"rms_norm"> {
  let summary = "Root-mean-square normalisation";
  let description = [{
    Each run `x` of columns as long as the weight becomes `x / sqrt(mean(x * x) + epsilon) * weight`.
    A weight as long as a row gives the usual norm, and one as long as a head gives QK-norm.

    ```mlir
    %y = tpo.rms_norm %x, %w epsilon = 1.0e-6 : tensor<?x4096xbf16>, tensor<4096xbf16>
    ```

    The weight is replicated, and its length divides the input's width. The input is replicated,
    split<0>, or split<1> in units of whole runs. `epsilon` is finite and not negative.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_Vector:$weight, F64Attr:$epsilon);
  let assemblyFormat = [{
    $input `,` $weight `epsilon` `=` $epsilon attr-dict `:` type($input) `,` type($weight) ``
    custom<ResultType>(ref(type($input)), type($result))
  }];
}

def Tpo_ActivateOp : Tpo_ComputeOp<"activate"> {
  let summary = "An activation function, gated or not";
  let description = [{
    Computes `function(input)`, times `multiplier` if there is one. The function is `silu`, `gelu`,
    `gelu_tanh` or `relu`.

    ```mlir
    %y = tpo.activate silu %gate, %up : tensor<?x14336xbf16>
    ```

    Operands have the result's shape and layout, which is not partial.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Optional<Tpo_ActivationTensor>:$multiplier,
                       Tpo_Activation:$function);
  let assemblyFormat = [{
    $function $input (`,` $multiplier^)? attr-dict `:` type($input) ``
    custom<OptionalOperandType>(ref(type($input)), ref($multiplier), type($multiplier)) ``
    custom<ResultType>(ref(type($input)), type($result))
  }];
}

def Tpo_RotaryOp : Tpo_ComputeOp<"rotary"> {
  let summary = "Rotary position embedding";
  let description = [{
    In each head, rotates the pair of columns `i` and `i + head_dim / 2` by
    `position * base ^ (-2 i / head_dim)` radians. Positions start at 0 in each sequence.

    ```mlir
    %y = tpo.rotary %q, %sequences head_dim = 128 base = 1.0e6 : tensor<?x4096xbf16>
    ```

    `head_dim` is even and divides the width, and `base` is finite and positive. The input is
    replicated, or split<1> in units of whole heads.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_SequencesType:$sequences,
                       ConfinedAttr<I64Attr, [IntPositive]>:$head_dim, F64Attr:$base);
  let assemblyFormat = [{
    $input `,` $sequences `head_dim` `=` $head_dim `base` `=` $base attr-dict `:` type($input) ``
    custom<ResultType>(ref(type($input)), type($result))
  }];
}

def Tpo_AttentionOp : Tpo_ComputeOp<"attention", ["checkRankCount"]> {
  let summary = "Causal grouped-query attention over packed sequences";
  let description = [{
    Each token attends to itself and to the earlier tokens of its sequence, with scores scaled by
    `1 / sqrt(head_dim)`. A `window` other than 0 is the most tokens that it sees, itself included.
    Consecutive query heads share a key and value head. The types are the query's and the key's.

    ```mlir
    %y = tpo.attention %q, %k, %v, %sequences head_dim = 128 window = 4096
        : tensor<?x4096xbf16>, tensor<?x1024xbf16>
    ```

    Key and value have one shape, and their head count divides the query's. Every tensor is split<1>
    with `head_dim` as its unit. The rank count divides the query heads, and is a divisor or a
    multiple of the key heads.
  }];
  let arguments = (ins Tpo_ActivationTensor:$query, Tpo_ActivationTensor:$key,
                       Tpo_ActivationTensor:$value, Tpo_SequencesType:$sequences,
                       ConfinedAttr<I64Attr, [IntPositive]>:$head_dim,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$window);
  let assemblyFormat = [{
    $query `,` $key `,` $value `,` $sequences `head_dim` `=` $head_dim (`window` `=` $window^)?
    attr-dict `:` type($query) `,` type($key) ``
    custom<OperandType>(ref(type($key)), type($value)) ``
    custom<ResultType>(ref(type($query)), type($result))
  }];
}

class Tpo_RelayoutOp<string mnemonic, string from, string to>
    : Tpo_Op<mnemonic, [Tpo_Relayout, DeclareOpInterfaceMethods<Tpo_ShardingOpInterface>]> {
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

#endif // TPO_OPS_TD
