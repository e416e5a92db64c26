// The primitives: what a framework's program is made of, besides element-wise ops. No kernel runs
// them, and --tpo-raise removes them.
#ifndef TPO_PRIMITIVE_OPS_TD
#define TPO_PRIMITIVE_OPS_TD

include "Tpo/TpoBase.td"

class Tpo_PrimitiveOp<string mnemonic, list<Trait> traits = []> : Tpo_Op<mnemonic, traits> {
  let results = (outs Tpo_ActivationTensor:$result);
}

def Tpo_SplatOp : Tpo_PrimitiveOp<"splat"> {
  let summary = "A constant in every element";
  let description = [{
    A primitive, which `--tpo-raise` removes. The value is not rounded to the element type.

    ```mlir
    %epsilon = tpo.splat 1.0e-6 : tensor<?x1xbf16>
    ```
  }];
  let arguments = (ins F64Attr:$value);
  let assemblyFormat = "$value attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Tpo_TileOp : Tpo_PrimitiveOp<"tile", [AllElementTypesMatch<["vector", "result"]>]> {
  let summary = "A vector, repeated along each row";
  let description = [{
    `result[t, c]` is `vector[c % N]`, where the vector's length `N` divides the result's width. It
    is a primitive, which `--tpo-raise` removes.

    ```mlir
    %weights = tpo.tile %w : tensor<128xbf16> -> tensor<?x4096xbf16>
    ```
  }];
  let arguments = (ins Tpo_Vector:$vector);
  let assemblyFormat = "$vector attr-dict `:` type($vector) `->` type($result)";
}

def Tpo_MeanOp : Tpo_PrimitiveOp<"mean", [AllElementTypesMatch<["input", "result"]>]> {
  let summary = "The mean of each run of columns";
  let description = [{
    Cuts each row into as many equal runs as the result has columns. It is a primitive, which
    `--tpo-raise` removes.

    ```mlir
    %of_heads = tpo.mean %x : tensor<?x4096xbf16> -> tensor<?x32xbf16>
    ```
  }];
  let arguments = (ins Tpo_ActivationTensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Tpo_RepeatOp : Tpo_PrimitiveOp<"repeat", [AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Widens each column into a run";
  let description = [{
    `result[t, c]` is `input[t, c / R]`, where the result is `R` times as wide as the input. It is a
    primitive, which `--tpo-raise` removes.

    ```mlir
    %y = tpo.repeat %of_heads : tensor<?x32xbf16> -> tensor<?x4096xbf16>
    ```
  }];
  let arguments = (ins Tpo_ActivationTensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Tpo_ColumnsOp : Tpo_PrimitiveOp<"columns", [SameOperandsAndResultElementType]> {
  let summary = "Slices, joins or reorders the columns of each head";
  let description = [{
    Cuts each operand into `heads` equal groups of columns. Group `g` of the result takes the listed
    columns from the operands' groups `g`, laid side by side. It is a primitive, which `--tpo-raise`
    removes.

    ```mlir
    %second_halves = tpo.columns %x take [2, 3] heads = 8 : (tensor<?x32xf32>) -> tensor<?x16xf32>
    %interleaved = tpo.columns %a, %b take [0, 1] heads = 16
        : (tensor<?x16xf32>, tensor<?x16xf32>) -> tensor<?x32xf32>
    ```

    `heads` need not be the head count of any attention.
  }];
  let arguments = (ins Variadic<Tpo_ActivationTensor>:$inputs, DenseI64ArrayAttr:$take,
                       ConfinedAttr<I64Attr, [IntPositive]>:$heads);
  let extraClassDeclaration = [{
    /// The operand, and the column of it, that the result's `column` copies.
    std::pair<::mlir::Value, int64_t> getSource(int64_t column);
  }];
  let assemblyFormat = [{
    $inputs `take` $take `heads` `=` $heads attr-dict `:` functional-type($inputs, $result)
  }];
}

def Tpo_SinusoidOp : Tpo_PrimitiveOp<"sinusoid"> {
  let summary = "The cosine or sine of each token's position";
  let description = [{
    `result[t, c]` is `amplitude * cos(position[t] * frequencies[c % N])`, or the same with `sin`.
    The count `N` of the frequencies divides the width, and all numbers are finite as an `f32`. It
    is a primitive, which `--tpo-raise` removes.

    ```mlir
    %cos = tpo.sinusoid cos %sequences amplitude = 1.0 frequencies = [1.0, 0.01, 1.0, 0.01]
        : tensor<?x32xf32>
    ```
  }];
  // A dense array would print only six digits of each frequency.
  let arguments = (ins Tpo_SequencesType:$sequences, UnitAttr:$sine, F64Attr:$amplitude,
                       F64ArrayAttr:$frequencies);
  let assemblyFormat = [{
    (`sin` $sine^) : (`cos`)? $sequences `amplitude` `=` $amplitude `frequencies` `=` $frequencies
    attr-dict `:` type($result)
  }];
}

#endif // TPO_PRIMITIVE_OPS_TD
