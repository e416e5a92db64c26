#ifndef TPO_ATTRS_TD
#define TPO_ATTRS_TD

include "Tpo/TpoDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/CommonAttrConstraints.td"
include "mlir/IR/TensorEncoding.td"

// One of the plan's enumerations. Its syntax is a custom directive from Tpo/EnumSyntax.h.
class Tpo_PlanEnum<string type, string summary>
    : TypedSignlessIntegerAttrBase<I32, "::tpo::plan::" # type, summary> {
  let predicate = CPred<"::tpo::isCaseOf<::tpo::plan::" # type # ">($_self)">;
  let convertFromStorage = "static_cast<::tpo::plan::" # type # ">($_self.getInt())";
  let constBuilderCall = "$_builder.getI32IntegerAttr(static_cast<int32_t>($0))";
}

def Tpo_Activation : Tpo_PlanEnum<"Activation", "an activation function">;
def Tpo_Gradient : Tpo_PlanEnum<"Gradient", "how a weight's gradient is formed">;

class Tpo_Attr<string name, string attrMnemonic, list<Trait> traits = []>
    : AttrDef<Tpo_Dialect, name, traits> {
  let mnemonic = attrMnemonic;
}

def Tpo_ReplicatedAttr : Tpo_Attr<"Replicated", "replicated"> {
  let summary = "Every rank holds the whole tensor";
  let description = [{
    ```mlir
    tensor<?x4096xbf16, #tpo.replicated>
    ```
  }];
}

def Tpo_PartialAttr : Tpo_Attr<"Partial", "partial",
    [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let summary = "The tensor is the sum of what the ranks hold";
  let description = [{
    Only an activation can be partial. It may be reduced, or added to another partial value; any
    other use would read an unfinished sum.

    ```mlir
    tensor<?x4096xbf16, #tpo.partial>
    ```
  }];
}

def Tpo_SplitAttr : Tpo_Attr<"Split", "split",
    [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let summary = "Each rank holds a stretch of one dimension";
  let description = [{
    Tokens are split as each batch says, perhaps unevenly. A static dimension is dealt out in whole
    units, and the first ranks take the remainder. With fewer units than ranks, neighbouring ranks
    hold copies of a unit, which is legal only on the way to attention's keys and values.

    ```mlir
    tensor<?x4096xbf16, #tpo.split<0>>
    tensor<?x4096xbf16, #tpo.split<1, unit = 128>>
    ```

    `unit` divides the dimension's size, and is 1 for tokens.
  }];
  let parameters = (ins "int64_t":$dim, DefaultValuedParameter<"int64_t", "1">:$unit);
  let assemblyFormat = "`<` $dim (`,` `unit` `=` $unit^)? `>`";
  let genVerifyDecl = 1;
}

def Tpo_SourceAttr : Tpo_Attr<"Source", "source"> {
  let summary = "Where a checkpoint stores a parameter";
  let description = [{
    The parameter is the rows from `first_row` on of the checkpoint's tensor `name`, which has
    `stored_rows` rows. If it is `transposed`, rows are counted after transposing it back.

    ```mlir
    #tpo.source<"h.0.attn.c_attn.weight", first_row = 768, stored_rows = 2304, transposed = true>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$name, "int64_t":$first_row, "int64_t":$stored_rows,
                        DefaultValuedParameter<"bool", "false">:$transposed);
  let assemblyFormat = "`<` $name `,` struct($first_row, $stored_rows, $transposed) `>`";
  let genVerifyDecl = 1;
}

def Tpo_RotaryScalingAttr : Tpo_Attr<"RotaryScaling", "rotary_scaling"> {
  let summary = "Stretches a rotary embedding over longer sequences";
  let description = [{
    The kinds and their numbers are those of `rope_scaling` in Hugging Face's configs. Numbers that
    have their default are left out.

    ```mlir
    #tpo.rotary_scaling<linear, factor = 2.0>
    #tpo.rotary_scaling<llama3, factor = 8.0, original_positions = 8192, low_freq_factor = 1.0,
                        high_freq_factor = 4.0>
    #tpo.rotary_scaling<yarn, factor = 4.0, original_positions = 32768, beta_fast = 32.0,
                        beta_slow = 1.0, truncates = false, attention_factor = 1.14>
    #tpo.rotary_scaling<listed, frequencies = [1.0, 0.25, 0.01], attention_factor = 1.14>
    ```

    `listed` covers any other rule. It gives the radians per position for each pair of columns that
    turns, and the op's `base` then has no effect.
  }];
  let parameters = (ins "::tpo::plan::RotaryScaling":$value);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Tpo_ScheduleAttr : Tpo_Attr<"Schedule", "schedule"> {
  let summary = "How a region runs for one range of token counts";
  let description = [{
    It serves batches of at most `up_to` tokens that no earlier entry of `tpo.schedules` serves.
    Each rank's rows are cut into blocks in the proportions of `blocks` (default `[1]`), at
    multiples of `align` rows (default 1). With `one_shot`, each rank sends its whole share of an
    all-reduce to every peer, which takes one hop instead of two.

    ```mlir
    #tpo.schedule<serial, up_to = 32, one_shot>
    #tpo.schedule<serial, up_to = 512>
    #tpo.schedule<pipelined, up_to = 4096, blocks = [1, 3, 3, 1], align = 16>
    #tpo.schedule<fused, up_to = 16384, blocks = [1, 1, 1, 1], align = 32>
    ```

    The strategy may be any that the tool has registered. All numbers are positive. There are at
    most 256 blocks, and `serial` has one.
  }];
  let parameters = (ins StringRefParameter<>:$strategy, "int64_t":$upTo,
                        ArrayRefParameter<"int64_t">:$blocks, "int64_t":$align, "bool":$one_shot);
  let builders = [AttrBuilder<(ins "::llvm::StringRef":$strategy, "int64_t":$upTo,
                                   "::llvm::ArrayRef<int64_t>":$blocks, "int64_t":$align), [{
    return $_get($_ctxt, strategy, upTo, blocks, align, /*one_shot=*/false);
  }]>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

#endif // TPO_ATTRS_TD
