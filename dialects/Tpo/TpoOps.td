// The ops of a transformer layer. This file also brings in all the others.
#ifndef TPO_OPS_TD
#define TPO_OPS_TD

include "Tpo/TpoBase.td"
include "Tpo/Ops/TpoCustomCallOps.td"
include "Tpo/Ops/TpoExpertOps.td"
include "Tpo/Ops/TpoFusedOps.td"
include "Tpo/Ops/TpoGradientOps.td"
include "Tpo/Ops/TpoMapOps.td"
include "Tpo/Ops/TpoModelOps.td"
include "Tpo/Ops/TpoMovementOps.td"
include "Tpo/Ops/TpoPrimitiveOps.td"
include "Tpo/Ops/TpoVocabularyOps.td"

def Tpo_ParameterOp : Tpo_Op<"parameter"> {
  let summary = "A weight or vector of the model";
  let description = [{
    Stands for the tensor that a checkpoint holds under `name`. Imported models use Hugging Face's
    names. `from #tpo.source<...>` after the type says where to find it in a checkpoint that stores
    it otherwise. A `frozen` parameter is not trained.

    ```mlir
    %w = tpo.parameter "model.layers.0.mlp.up_proj.weight" : tensor<14336x4096xbf16>
    %g = tpo.parameter "model.norm.weight" gradient = summed : tensor<4096xbf16, #tpo.replicated>
    ```

    `--tpo-differentiate` sets `gradient` on the others. It is `local` if each element lies on one
    rank, and `summed` if several ranks hold an element and each computes a share of its gradient,
    so that their sum is still owed.

    The name is not empty.
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<Tpo_SourceAttr>:$source, UnitAttr:$frozen,
                       OptionalAttr<Tpo_Gradient>:$gradient);
  let results = (outs AnyTypeOf<[Tpo_Weight, Tpo_Vector], "", "::mlir::RankedTensorType">:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::StringAttr":$name,
                                 CArg<"SourceAttr", "{}">:$source), [{
    build($_builder, $_state, type, name, source, ::mlir::UnitAttr(), ::mlir::IntegerAttr());
  }]>];
  let assemblyFormat = [{
    $name (`frozen` $frozen^)? (`gradient` `=` custom<Gradient>($gradient)^)? attr-dict
    `:` type($result)
    (`from` qualified($source)^)?
  }];
}

def Tpo_LinearOp : Tpo_ComputeOp<"linear", [], [Tpo_AddendLikeResult]> {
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

    Linears with one input and one `stack` number run as one product, with their weights stacked,
    unless their results are partial. `--tpo-differentiate` sets the numbers.

    `times` scales the product, and `plus` adds an activation to it. `--tpo-absorb-adapters` writes
    them, once all layouts are known. It also writes the one linear that takes a partial sum: with a
    replicated weight, its result is partial too.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_Weight:$weight,
                       Optional<Tpo_ActivationTensor>:$addend, Tpo_CountOrZero:$stack,
                       Tpo_NumberOrOne:$scale);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$input,
                                 "::mlir::Value":$weight), [{
    build($_builder, $_state, ::mlir::TypeRange(type), ::mlir::ValueRange{input, weight});
  }]>];
  let assemblyFormat = [{
    $input `,` $weight (`times` $scale^)? (`plus` $addend^)? (`stack` `=` $stack^)? attr-dict
    `:` type($input) `,` type($weight) `->` type($result)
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
    Each run `x` of columns as long as the weight becomes
    `x / sqrt(mean(x * x) + epsilon) * (offset + weight)`, computed in f32. A weight as long as a
    row gives the usual norm, and one as long as a head gives QK-norm. Gemma's norm has
    `offset = 1.0`, for which `tpo.offset_rms_norm`, with a function type, is another spelling.

    ```mlir
    %y = tpo.rms_norm %x, %w epsilon = 1.0e-6 : tensor<?x4096xbf16>, tensor<4096xbf16>
    %z = tpo.rms_norm %q, %v epsilon = 1.0e-6 offset = 1.0 : tensor<?x4096xbf16>, tensor<256xbf16>
    ```

    The weight's length divides the input's width. `epsilon` is finite and not negative.

    | input | weight | |
    |---|---|---|
    | replicated or split<0> | replicated | |
    | split<1>, in units of whole runs | replicated | |
    | split<1> | split<0>, as long as a row | The ranks exchange each row's sum of squares. |

    `--tpo-shard` takes the last only where another op needs the split, as attention does after
    OLMo 2's norms of Q and K.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_Vector:$weight, F64Attr:$epsilon,
                       Tpo_NumberOrZero:$offset);
  let extraClassDeclaration = [{
    /// Whether a run's columns, and so the weight, are split over the ranks.
    bool spansRanks() { return getFeatureSplit(getWeight().getType()).has_value(); }
  }];
  let assemblyFormat = [{
    $input `,` $weight `epsilon` `=` $epsilon (`offset` `=` $offset^)? attr-dict
    `:` type($input) `,` type($weight) ``
    custom<ResultType>(ref(type($input)), type($result))
  }];
}

def Tpo_LayerNormOp : Tpo_ComputeOp<"layer_norm"> {
  let summary = "Layer normalisation";
  let description = [{
    Each row `x` becomes `(x - mean(x)) / sqrt(variance(x) + epsilon) * weight`, plus `bias` if
    there is one.

    ```mlir
    %y = tpo.layer_norm %x, %w, %b epsilon = 1.0e-5 : tensor<?x768xf32>, tensor<768xf32>
    ```

    The weight and the bias are replicated and as long as a row. The input is replicated or
    split<0>. `epsilon` is finite and not negative.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_Vector:$weight, Optional<Tpo_Vector>:$bias,
                       F64Attr:$epsilon);
  let assemblyFormat = [{
    $input `,` $weight (`,` $bias^)? `epsilon` `=` $epsilon attr-dict
    `:` type($input) `,` type($weight) ``
    custom<OptionalOperandType>(ref(type($weight)), ref($bias), type($bias)) ``
    custom<ResultType>(ref(type($input)), type($result))
  }];
}

def Tpo_RotaryOp : Tpo_ComputeOp<"rotary"> {
  let summary = "Rotary position embedding";
  let description = [{
    In each head, rotates the pair of columns `i` and `i + head_dim / 2` by
    `position * base ^ (-2 i / head_dim)` radians. Positions start at 0 in each sequence. After
    the type, `scaling #tpo.rotary_scaling<...>` changes those frequencies.

    ```mlir
    %y = tpo.rotary %q, %sequences head_dim = 128 base = 1.0e6 : tensor<?x4096xbf16>
    ```

    With `rotary_dim = 32` after the base, only each head's first 32 columns turn, just as a head of
    that size would, and the others pass unchanged. With `interleaved` after that, pair `i` is the
    columns `2 i` and `2 i + 1`.

    `head_dim` is even and divides the width, `rotary_dim` is even and no larger, and `base` is
    finite and positive. The input is replicated, or split<1> in units of whole heads.
  }];
  let arguments = !con((ins Tpo_ActivationTensor:$input, Tpo_SequencesType:$sequences),
                       Tpo_RotarySettings);
  let assemblyFormat = !strconcat("$input `,` $sequences", Tpo_RotarySyntax, [{
    `:` type($input) ``
    custom<ResultType>(ref(type($input)), type($result)) (`scaling` qualified($scaling)^)?
  }]);
}

def Tpo_AttentionOp : Tpo_ComputeOp<"attention", ["checkRankCount"],
                                    [Tpo_WholeBatch, Tpo_RunsKernel]> {
  let summary = "Grouped-query attention over packed sequences";
  let description = [{
    Each token attends to itself and to the earlier tokens of its sequence. Consecutive query heads
    share a key and value head. The types are the query's and the key's.

    ```mlir
    %y = tpo.attention %q, %k, %v, %sequences head_dim = 128 window = 4096
        : tensor<?x4096xbf16>, tensor<?x1024xbf16>
    ```

    | Setting, in this order | Effect |
    |---|---|
    | `window = 4096` | A token sees only tokens fewer than 4096 positions away. 0 is no limit. |
    | `scale = 0.0625` | Multiplies the scores, in place of `1 / sqrt(head_dim)` |
    | `soft_cap = 50.0` | Turns each scaled score into `50 * tanh(score / 50)` |
    | `{causal = false}` | A token also sees the later tokens. A window then reaches both ways. |

    Key and value have one shape, and their head count divides the query's. Every tensor is split<1>
    with `head_dim` as its unit. The rank count divides the query heads, and is a divisor or a
    multiple of the key heads.

    For training, `with !tpo.stats<HEADS>` after the types adds a second result, which
    `tpo.attention_grad` reads.
  }];
  let arguments = !con((ins Tpo_ActivationTensor:$query, Tpo_ActivationTensor:$key,
                            Tpo_ActivationTensor:$value, Tpo_SequencesType:$sequences),
                       Tpo_AttentionSettings);
  let results = (outs Tpo_ActivationTensor:$result, Optional<Tpo_StatsType>:$stats);
  let assemblyFormat = !strconcat("$query `,` $key `,` $value `,` $sequences",
                                  Tpo_AttentionSyntax, [{
    `:` type($query) `,` type($key) ``
    custom<OperandType>(ref(type($key)), type($value)) ``
    custom<ResultType>(ref(type($query)), type($result)) (`with` qualified(type($stats))^)?
  }]);
}

#endif // TPO_OPS_TD
