#ifndef SCHED_BASE_TD
#define SCHED_BASE_TD

include "Tpo/TpoAttrs.td"
include "mlir/IR/OpBase.td"

def Sched_Dialect : Dialect {
  let name = "sched";
  let cppNamespace = "::tpo::sched";
  let summary = "One rank's steps, on lanes, with rows named symbolically";
  let description = [{
    Every rank runs the same steps, so ranks are named by distance: peer `k` is rank
    `(me + k) mod tp`. Rows are named as a block of a shard and become numbers only when a batch
    arrives, so one schedule serves a whole range of token counts.

    The dialect maps one to one onto the plan that the runtime loads. Its verifiers check each op
    against its operands; `--sched-check` proves what only the whole schedule can show.
  }];
  let dependentDialects = ["::tpo::TpoDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    void registerTypesAndAttributes();
  }];
}

def Sched_KnownAttributes : NativeOpTrait<"KnownAttributes"> {
  let cppNamespace = "::tpo";
}

class Sched_Op<string mnemonic, list<Trait> traits = []>
    : Op<Sched_Dialect, mnemonic, traits # [Sched_KnownAttributes]>;

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

def Sched_BufferType : TypeDef<Sched_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "rows of activations";
  let description = [{
    A dense row-major matrix whose columns are one or more parts side by side. A part gives its
    width in the whole model; `by N` says that the ranks divide it in units of `N` columns.

    | Row space | Holds |
    |---|---|
    | `shard` | This rank's own tokens |
    | `tokens` | All tokens, in token order |
    | `blocks` | All tokens, block by block, so that a block is one GEMM |
    | `inbox` | One slot of this rank's own tokens for each peer's partial sum |
    | `wide_inbox` | One slot of all tokens, block by block, for each peer |
    | `single` | One row, the same on all ranks |

    Elements have the plan's type, unless the buffer names its own.

    ```mlir
    !sched.buffer<blocks, [8192 by 128, 1024 by 128, 1024 by 128]>
    !sched.buffer<tokens, [1] x i32>
    ```
  }];
  let parameters = (ins "::tpo::plan::RowSpace":$space,
                        ArrayRefParameter<"::tpo::plan::Extent">:$parts,
                        "std::optional<::tpo::plan::DType>":$element);
  let assemblyFormat = [{
    `<` custom<Enum>($space) `,` custom<Parts>($parts) `` custom<Element>($element) `>`
  }];
  let builders = [TypeBuilder<(ins "const ::tpo::plan::Shape &":$shape), [{
    return $_get($_ctxt, shape.space, shape.parts, shape.element);
  }]>];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    ::tpo::plan::Shape getShape() const { return {getSpace(), getParts().vec(), getElement()}; }
    BufferType getPart(unsigned index) const {
      return get(getContext(), getSpace(), getParts()[index], getElement());
    }
  }];
}

def Sched_WeightType : TypeDef<Sched_Dialect, "Weight"> {
  let mnemonic = "weight";
  let summary = "a packed weight";
  let description = [{
    A dense row-major matrix whose rows are one or more parts stacked. A vector has one column.
    Elements have the plan's type, unless the weight names its own.

    ```mlir
    !sched.weight<[25600 by 1, 25600 by 1] x 5120>
    !sched.weight<[5120] x 1 x f32>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"::tpo::plan::Extent">:$parts,
                        "::tpo::plan::Extent":$columns,
                        "std::optional<::tpo::plan::DType>":$element);
  let assemblyFormat = [{
    `<` custom<Parts>($parts) `x` custom<Extent>($columns) `` custom<Element>($element) `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    ::tpo::plan::WeightShape getShape() const {
      return {.parts = getParts().vec(), .columns = getColumns(), .element = getElement()};
    }
  }];
}

def Sched_TokenType : TypeDef<Sched_Dialect, "Token"> {
  let mnemonic = "token";
  let summary = "the end of a step";
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

// The upper bound is plan::limits::tokens.
def Sched_RowCount : ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<16777216>]>;

def Sched_RowsAttr : AttrDef<Sched_Dialect, "Rows"> {
  let mnemonic = "rows";
  let summary = "one block of one shard, or of all";
  let description = [{
    ```mlir
    <block 1 of all>       // the block's piece of every shard
    <block 1 of own>       // this rank's piece
    <block 1 of peer 3>    // the piece of the rank three places on
    <block 1 of receiver>  // in a transfer: the piece of whichever rank receives it
    <window of all>        // every block at once
    ```
  }];
  let parameters = (ins "int":$block, "int":$shard);
  let assemblyFormat = "`<` custom<Block>($block) `of` custom<Shard>($shard) `>`";
  let extraClassDeclaration = [{
    ::tpo::plan::Rows getValue() const { return {getBlock(), getShard()}; }
  }];
}

def Sched_Arena : Tpo_PlanEnum<"Arena", "whose memory a buffer lies in">;
def Sched_Role : Tpo_PlanEnum<"Tensor::Role", "what a tensor is to the caller">;

def Sched_AlgorithmAttr : AttrDef<Sched_Dialect, "Algorithm"> {
  let mnemonic = "algorithm";
  let summary = "the cuBLASLt algorithm to prefer for one shape of GEMM";
  let description = [{
    The shape is the input's and the output's columns, and a range of rows with both ends included.

    ```mlir
    #sched.algorithm<forward 1024 to 5120, rows 2049 to 4096, "66.23.35.1.0.1.3">
    ```
  }];
  let parameters = (ins "::tpo::plan::GemmKind":$kind,
                        "int64_t":$input_columns, "int64_t":$output_columns,
                        "int64_t":$least_rows, "int64_t":$most_rows,
                        StringRefParameter<>:$algorithm);
  let assemblyFormat = [{
    `<` custom<Enum>($kind) $input_columns `to` $output_columns `,`
    `rows` $least_rows `to` $most_rows `,` $algorithm `>`
  }];
}

#endif // SCHED_BASE_TD
