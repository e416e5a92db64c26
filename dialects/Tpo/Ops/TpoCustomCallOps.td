// The call of the engine's own code, its sharding rule and its gradient.
#ifndef TPO_CUSTOM_CALL_OPS_TD
#define TPO_CUSTOM_CALL_OPS_TD

include "Tpo/TpoBase.td"

def Tpo_ShardingRuleAttr : Tpo_Attr<"ShardingRule", "sharding_rule"> {
  let summary = "How the ranks may divide a custom call";
  let description = [{
    Each signature gives a layout for every operand, and one for all results, under which the call
    needs no communication. Of two that cost the same to reach, the earlier is taken. With none, the
    call takes whole features: all rows or, unless it mixes tokens, a rank's own.

    ```mlir
    #tpo.sharding_rule<(split<1>, split<0>) -> split<1>, (split<0>, replicated) -> split<0>>
    #tpo.sharding_rule<(split<1>, split<0>) -> split<1>, unit = 64, mixes_tokens>
    ```

    Features are split in multiples of `unit`. A call that `mixes_tokens` ends a region, and gets
    the whole batch. Any other must compute each row from that row alone.
  }];
  // A signature is the `Placement` of each operand, and then that of the results.
  let parameters = (ins ArrayRefParameter<"::mlir::DenseI8ArrayAttr">:$signatures, "int64_t":$unit,
                        "bool":$mixes_tokens);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

defvar Tpo_CustomOperands = Variadic<AnyTypeOf<[Tpo_ActivationTensor, Tpo_Weight, Tpo_Vector]>>;
defvar Tpo_CustomAttributes = (ins StrAttr:$target, OptionalAttr<StrAttr>:$opaque,
                                   Tpo_CountOrZero:$flops_per_row, Tpo_CountOrZero:$bytes_per_row);

def Tpo_CustomCallOp : Tpo_ComputeOp<"custom_call", ["checkRankCount"], [Tpo_RunsKernel]> {
  let summary = "Runs the engine's own code";
  let description = [{
    Calls the function that the engine registers as `target`. It takes 1 to 8 activations and then
    up to 8 parameters, and gives 1 to 8 activations of any widths.
    [Custom calls](../custom-calls.md) has the whole contract.

    ```mlir
    %y = tpo.custom_call "conv"(%x, %w) {
        rule = #tpo.sharding_rule<(split<1>, split<0>) -> split<1>, mixes_tokens>,
        flops_per_row = 32768, opaque = "silu"
    } : (tensor<?x4096xbf16>, tensor<4096x4xbf16>) -> tensor<?x4096xbf16>
    ```

    `flops_per_row` and `bytes_per_row` price a whole row over all ranks; the bytes are beyond
    reading each input and writing each result once. `opaque` is text for the function.
  }];
  let arguments = !con((ins Tpo_CustomOperands:$arguments), Tpo_CustomAttributes,
                       (ins OptionalAttr<Tpo_ShardingRuleAttr>:$rule));
  let results = (outs Variadic<Tpo_ActivationTensor>:$outputs);
  let assemblyFormat = [{
    $target `(` $arguments `)` attr-dict `:` functional-type($arguments, $outputs)
  }];
  let extraClassDeclaration = [{
    bool getMixesTokens() { return getRuleAttr() && getRuleAttr().getMixesTokens(); }
    /// Whether every rank computes all of its gradients, since no rank has rows or features of its
    /// own.
    bool isDifferentiatedOnEveryRank() {
      return getMixesTokens() && getPlacement(getType(0)) == Placement::Replicated;
    }
  }];
}

def Tpo_CustomCallGradOp
    : Op<Tpo_Dialect, "custom_call_grad", [MemoryEffects<[MemWrite]>, Tpo_KnownAttributes,
                                           Tpo_RunsKernel, AttrSizedOperandSegments]> {
  let summary = "Runs the backward function of a custom call's target";
  let description = [{
    Takes the call's operands, and the gradient of each result that is `used`. Gives the gradient of
    each activation, and adds to those of the parameters that are not frozen.

    ```mlir
    %dx = tpo.custom_call_grad "conv"(%x, %w) from(%dy : !inner)
        {mixes_tokens, used = array<i1: true>} : (!inner, !taps) -> !inner
    ```
  }];
  let arguments = !con((ins Tpo_CustomOperands:$arguments,
                            Variadic<Tpo_ActivationTensor>:$output_grads),
                       Tpo_CustomAttributes,
                       (ins DenseBoolArrayAttr:$used, UnitAttr:$mixes_tokens));
  let results = (outs Variadic<Tpo_ActivationTensor>:$input_grads);
  let assemblyFormat = [{
    $target `(` $arguments `)` `from` `(` $output_grads `:` type($output_grads) `)` attr-dict
    `:` functional-type($arguments, $input_grads)
  }];
  let hasVerifier = 1;
}

#endif // TPO_CUSTOM_CALL_OPS_TD
