// Element-wise ops: tpo.map, and its short forms.
#ifndef TPO_MAP_OPS_TD
#define TPO_MAP_OPS_TD

include "Tpo/TpoBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"

// It states its function, and the rest follows from that.
class Tpo_MapLikeOp<string mnemonic, list<Trait> traits = []>
    : Tpo_ComputeOp<mnemonic, [],
                    traits # [Tpo_RunsKernel, DeclareOpInterfaceMethods<Tpo_MapOpInterface>]> {
  let extraClassDefinition = [{
    ShardingRule $cppClass::getShardingRule() { return getMapShardingRule(*this); }
    void $cppClass::differentiate(Adjoints &adjoints) { differentiateMap(*this, adjoints); }
    KernelUse $cppClass::getKernelUse() { return getMapKernelUse(*this); }
  }];
}

def Tpo_ActivationOrVector : AnyTypeOf<[Tpo_ActivationTensor, Tpo_Vector]>;

def Tpo_MapOp : Tpo_MapLikeOp<"map", [IsolatedFromAbove]> {
  let summary = "Any element-wise function";
  let description = [{
    The body takes one element of each operand as an `f32`, and yields one element of each result.
    A vector repeats in every row.

    ```mlir
    %y = tpo.map (%a = %x, %g = %gate, %s = %gamma)
        : (tensor<?x4096xbf16>, tensor<?x4096xbf16>, tensor<4096xbf16>) -> tensor<?x4096xbf16> {
      %0 = math.tanh %g : f32
      %1 = arith.mulf %a, %0 : f32
      %2 = arith.mulf %1, %s : f32
      tpo.yield %2
    }
    ```

    | | The body may hold |
    |---|---|
    | `arith` | `constant`, `negf`, `addf`, `subf`, `mulf`, `divf`, `minimumf`, `maximumf`, `minnumf`, `maxnumf`, and `select` on a `cmpf` |
    | `math` | `absf`, `floor`, `roundeven`, `sqrt`, `rsqrt`, `exp`, `expm1`, `log`, `log1p`, `powf`, `tanh`, `erf`, `sin`, `cos` |
    | `func` | `call`, to a function of such ops |

    The first operand is an activation, all operands are equally wide, and all results have one
    type. There are at most 8 activations, 4 vectors, 8 results and 256 ops.

    The activations and results share a layout, and a vector is split when their columns are. They
    may be partial if the one result is a sum of activations times constants.
  }];
  let arguments = (ins Variadic<Tpo_ActivationOrVector>:$inputs);
  let results = (outs Variadic<Tpo_ActivationTensor>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
}

def Tpo_YieldOp : Tpo_Op<"yield", [HasParent<"MapOp">, ReturnLike, Terminator]> {
  let summary = "Ends the body of a tpo.map";
  let description = [{
    ```mlir
    tpo.yield %first, %second
    ```

    There is one `f32` for each of the map's results. The types may follow a colon.
  }];
  let arguments = (ins Variadic<F32>:$values);
  let assemblyFormat = "$values attr-dict `` custom<ScalarTypes>(ref($values), type($values))";
}

def Tpo_ActivateOp : Tpo_MapLikeOp<"activate"> {
  let summary = "An activation function, gated or not";
  let description = [{
    Computes `function(input)`, times `multiplier` if there is one. The function is `silu`, `gelu`,
    `gelu_tanh`, `relu` or `sigmoid`. It is a short form of `tpo.map`.

    ```mlir
    %y = tpo.activate silu %gate, %up : tensor<?x14336xbf16>
    ```

    Operands have the result's shape and layout, which is not partial.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Optional<Tpo_ActivationTensor>:$multiplier,
                       StrAttr:$function);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$input,
                                 "::mlir::Value":$multiplier, "plan::Activation":$function), [{
    build($_builder, $_state, type, input, multiplier, plan::toString(function));
  }]>];
  let assemblyFormat = [{
    custom<FunctionName>($function) $input (`,` $multiplier^)? attr-dict `:` type($input) ``
    custom<OptionalOperandType>(ref(type($input)), ref($multiplier), type($multiplier)) ``
    custom<ResultType>(ref(type($input)), type($result))
  }];
}

def Tpo_MulOp : Tpo_MapLikeOp<"mul"> {
  let summary = "Multiplies by an activation, or each row by a vector";
  let description = [{
    A short form of `tpo.map`.

    ```mlir
    %y = tpo.mul %x, %gate : tensor<?x4096xbf16>
    %z = tpo.mul %x, %gamma : tensor<?x4096xbf16>, tensor<4096xbf16>
    ```
  }];
  let arguments = (ins Tpo_ActivationTensor:$lhs, Tpo_ActivationOrVector:$rhs);
  let assemblyFormat = [{
    $lhs `,` $rhs attr-dict `:` type($lhs) ``
    custom<OperandType>(ref(type($lhs)), type($rhs)) ``
    custom<ResultType>(ref(type($lhs)), type($result))
  }];
}

def Tpo_ScaleOp : Tpo_MapLikeOp<"scale"> {
  let summary = "Multiplies by a constant";
  let description = [{
    A short form of `tpo.map`. The factor is finite as an `f32`.

    ```mlir
    %y = tpo.scale %x by 59.9 : (tensor<?x3584xbf16>) -> tensor<?x3584xbf16>
    ```
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, F64Attr:$factor);
  let assemblyFormat = "$input `by` $factor attr-dict `:` functional-type(operands, results)";
}

def Tpo_SoftCapOp : Tpo_MapLikeOp<"soft_cap"> {
  let summary = "Bounds each element smoothly";
  let description = [{
    Computes `cap * tanh(input / cap)`. It is a short form of `tpo.map`.

    ```mlir
    %y = tpo.soft_cap %logits at 30.0 : (tensor<?x256000xbf16>) -> tensor<?x256000xbf16>
    ```
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, F64Attr:$cap);
  let assemblyFormat = "$input `at` $cap attr-dict `:` functional-type(operands, results)";
}

#endif // TPO_MAP_OPS_TD
