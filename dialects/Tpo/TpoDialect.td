#ifndef TPO_DIALECT_TD
#define TPO_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Tpo_Dialect : Dialect {
  let name = "tpo";
  let cppNamespace = "::tpo";
  let summary = "A transformer's layers, with a layout on every tensor";
  let description = [{
    Tensors are global: a type gives the shape in the whole model, and its encoding says how the
    ranks hold it. An activation is `tensor<?xWxT>`, one row a token; a weight is
    `tensor<OUTxINxT>`; a vector is `tensor<WxT>`. A graph has one element type: bf16, f16 or f32.

    A tensor with no layout is one that `--tpo-shard` has yet to decide. Once all of an op's tensors
    have layouts, they must be a combination that the op computes with no communication. Each op
    lists its combinations below.

    | Attribute | On | Meaning |
    |---|---|---|
    | `tpo.name` | argument, result | The tensor's name in the plan |
    | `tpo.model` | module | The model's name |
    | `tpo.tp` | module | The number of ranks |
    | `tpo.cluster` | module | The cluster that the schedules were chosen for |
    | `tpo.max_tokens` | module | The most tokens that a batch may hold |
    | `tpo.region` | function | It works row by row, so it can be cut at any row |
    | `tpo.attention` | function | It holds one `tpo.attention` |
    | `tpo.label` | function | What reports call it |
    | `tpo.schedules` | function | An array of `#tpo.schedule`, by rising `up_to` |
  }];

  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;

  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral nameAttrName = "tpo.name";
    static constexpr ::llvm::StringLiteral modelAttrName = "tpo.model";
    static constexpr ::llvm::StringLiteral tpAttrName = "tpo.tp";
    static constexpr ::llvm::StringLiteral clusterAttrName = "tpo.cluster";
    static constexpr ::llvm::StringLiteral maxTokensAttrName = "tpo.max_tokens";
    static constexpr ::llvm::StringLiteral regionAttrName = "tpo.region";
    static constexpr ::llvm::StringLiteral attentionAttrName = "tpo.attention";
    static constexpr ::llvm::StringLiteral labelAttrName = "tpo.label";
    static constexpr ::llvm::StringLiteral schedulesAttrName = "tpo.schedules";

    /// The symbol of the nested module that keeps the unsharded graph.
    static constexpr ::llvm::StringLiteral referenceModuleName = "reference";

    static constexpr int64_t maxTp = 128;
  }];
}

def Tpo_SequencesType : TypeDef<Tpo_Dialect, "Sequences"> {
  let mnemonic = "sequences";
  let summary = "sequence boundaries";
  let description = [{
    Where each sequence of a packed batch starts, and so each token's position. It is a function
    argument that only `tpo.rotary` and `tpo.attention` read.
  }];
}

#endif // TPO_DIALECT_TD
