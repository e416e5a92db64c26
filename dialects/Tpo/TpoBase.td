// The type constraints and classes that the dialect's ops share.
#ifndef TPO_BASE_TD
#define TPO_BASE_TD

include "Tpo/TpoAttrs.td"
include "Tpo/Interfaces/TpoInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tpo_Tensor<string predicate, string summary>
    : Type<CPred<"::tpo::" # predicate # "($_self)">, summary, "::mlir::RankedTensorType">;

def Tpo_ActivationTensor : Tpo_Tensor<"isActivation", "a ?xW tensor of bf16, f16 or f32">;
def Tpo_Weight : Tpo_Tensor<"isWeight", "an OUTxIN tensor of bf16, f16 or f32">;
def Tpo_Vector : Tpo_Tensor<"isVector", "a vector of bf16, f16 or f32">;
def Tpo_Pack : Type<CPred<"::tpo::isPack($_self)">, "a tuple of activations with one layout",
                    "::mlir::TupleType">;
def Tpo_ActivationOrPack : AnyTypeOf<[Tpo_ActivationTensor, Tpo_Pack]>;

def Tpo_HeadDim : ConfinedAttr<I64Attr, [IntPositive]>;
def Tpo_CountOrZero : DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">;
def Tpo_NumberOrZero : DefaultValuedAttr<F64Attr, "0.0"> {
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}
def Tpo_NumberOrOne : DefaultValuedAttr<F64Attr, "1.0"> {
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}

// A product's optional operand `addend`.
def Tpo_AddendLikeResult
    : OptionalTypesMatchWith<"the addend has the result's type", "result", "addend", "$_self">;

// The settings that an op shares with its gradient, and their syntax.
defvar Tpo_RotarySettings = (ins Tpo_HeadDim:$head_dim, F64Attr:$base,
                                 OptionalAttr<Tpo_RotaryScalingAttr>:$scaling,
                                 Tpo_CountOrZero:$rotary_dim, UnitAttr:$interleaved);
defvar Tpo_RotarySyntax = [{
    `head_dim` `=` $head_dim `base` `=` $base (`rotary_dim` `=` $rotary_dim^)?
    (`interleaved` $interleaved^)? attr-dict }];
defvar Tpo_AttentionSettings = (ins Tpo_HeadDim:$head_dim, Tpo_CountOrZero:$window,
                                    OptionalAttr<F64Attr>:$scale, OptionalAttr<F64Attr>:$soft_cap,
                                    DefaultValuedAttr<BoolAttr, "true">:$causal);
defvar Tpo_AttentionSyntax = [{
    `head_dim` `=` $head_dim (`window` `=` $window^)? (`scale` `=` $scale^)?
    (`soft_cap` `=` $soft_cap^)? attr-dict }];

class Tpo_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tpo_Dialect, mnemonic, !listconcat(traits, [Pure, Tpo_KnownAttributes])> {
  let hasVerifier = 1;
}

// An op of a model, which can be sharded and differentiated. The result's type is written only
// where it differs from the first operand's, which happens when just one of them has a layout.
class Tpo_ComputeOp<string mnemonic, list<string> overrides = [], list<Trait> traits = []>
    : Tpo_Op<mnemonic, traits # [DeclareOpInterfaceMethods<Tpo_ShardingOpInterface, overrides>,
                                 DeclareOpInterfaceMethods<Tpo_DerivativeOpInterface>]> {
  let results = (outs Tpo_ActivationTensor:$result);
}

#endif // TPO_BASE_TD
