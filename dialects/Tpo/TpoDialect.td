#ifndef TPO_DIALECT_TD
#define TPO_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Tpo_Dialect : Dialect {
  let name = "tpo";
  let cppNamespace = "::tpo";
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let summary = "A transformer and its gradients, with a layout on every tensor";
  let description = [{
    Tensors are global: a type gives the shape in the whole model, and its encoding says how the
    ranks hold it. An activation is `tensor<?xWxT>`, one row a token; a weight is
    `tensor<OUTxINxT>`; a vector is `tensor<WxT>`. Each has its own element type: bf16, f16 or f32.
    The first `tpo.linear` gives the plan its type, and only element-wise ops and gathers take
    another; `tpo.map` converts.

    A tensor with no layout is one that `--tpo-shard` has yet to decide. Once all of an op's tensors
    have layouts, they must be a combination that the op computes with no communication. Each op
    lists its combinations below.

    | Attribute | On | Meaning |
    |---|---|---|
    | `tpo.name` | argument, result | The tensor's name in the plan |
    | `tpo.saved` | argument, result | The forward pass keeps it for the backward pass |
    | `tpo.block_order` | argument, result | Only regions touch it, so its rows can stay in their order |
    | `tpo.model` | module | The model's name |
    | `tpo.interleaved_qkv` | module | The caller stores Q, K and V weights KV head by KV head |
    | `tpo.tp` | module | The number of ranks |
    | `tpo.cluster` | module | The cluster that the schedules were chosen for |
    | `tpo.max_tokens` | module | The most tokens that a batch may hold |
    | `tpo.region` | function | It works row by row, so it can be cut at any row |
    | `tpo.attention` | function | It holds one `tpo.attention` or `tpo.attention_grad` |
    | `tpo.whole_batch` | function | It holds one other op that needs every row at once |
    | `tpo.backward` | function | It is the entry point of the backward pass |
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
    static constexpr ::llvm::StringLiteral savedAttrName = "tpo.saved";
    static constexpr ::llvm::StringLiteral blockOrderAttrName = "tpo.block_order";
    static constexpr ::llvm::StringLiteral modelAttrName = "tpo.model";
    static constexpr ::llvm::StringLiteral interleavedQkvAttrName = "tpo.interleaved_qkv";
    static constexpr ::llvm::StringLiteral tpAttrName = "tpo.tp";
    static constexpr ::llvm::StringLiteral clusterAttrName = "tpo.cluster";
    static constexpr ::llvm::StringLiteral maxTokensAttrName = "tpo.max_tokens";
    static constexpr ::llvm::StringLiteral regionAttrName = "tpo.region";
    static constexpr ::llvm::StringLiteral attentionAttrName = "tpo.attention";
    static constexpr ::llvm::StringLiteral wholeBatchAttrName = "tpo.whole_batch";
    static constexpr ::llvm::StringLiteral backwardAttrName = "tpo.backward";
    static constexpr ::llvm::StringLiteral labelAttrName = "tpo.label";
    static constexpr ::llvm::StringLiteral schedulesAttrName = "tpo.schedules";

    /// The symbol of the nested module that keeps the unsharded graph.
    static constexpr ::llvm::StringLiteral referenceModuleName = "reference";

    static constexpr int64_t maxTp = 128;

    /// Reads the names of Ops/TpoOpAliases.cpp as other ops.
    ::std::optional<ParseOpHook> getParseOperationHook(::llvm::StringRef name) const override;
  }];
}

def Tpo_SequencesType : TypeDef<Tpo_Dialect, "Sequences"> {
  let mnemonic = "sequences";
  let summary = "sequence boundaries";
  let description = [{
    Where each sequence of a packed batch starts, and so each token's position. It is a function
    argument that only attention and the position embeddings read.
  }];
}

def Tpo_IdsType : TypeDef<Tpo_Dialect, "Ids"> {
  let mnemonic = "ids";
  let summary = "an id for each token";
  let description = [{
    Token ids or labels, as 32-bit integers. Every rank holds them all.
  }];
}

def Tpo_LossesType : TypeDef<Tpo_Dialect, "Losses"> {
  let mnemonic = "losses";
  let summary = "a loss for each token";
  let description = [{
    The logsumexp of each token's logits, and its loss, in f32. Every rank holds them all.
  }];
}

def Tpo_TotalsType : TypeDef<Tpo_Dialect, "Totals"> {
  let mnemonic = "totals";
  let summary = "a batch's loss";
  let description = [{
    The sum of the losses and the count of labelled tokens, in f32 and the same on every rank. Its
    gradient has this type too; the gradient of the count is not read.
  }];
}

def Tpo_StatsType : TypeDef<Tpo_Dialect, "Stats"> {
  let mnemonic = "stats";
  let summary = "attention statistics";
  let description = [{
    For each token and query head, the logsumexp of attention's scaled scores, in f32. The ranks
    divide the heads as they divide the query's.
  }];
  let parameters = (ins "int64_t":$heads);
  let assemblyFormat = "`<` $heads `>`";
}

def Tpo_RoutingType : TypeDef<Tpo_Dialect, "Routing"> {
  let mnemonic = "routing";
  let summary = "each token's experts";
  let description = [{
    `!tpo.routing<2 of 8>` has two slots for each token, and in each the index of one of eight
    experts, as a 32-bit integer. Every rank holds them all. It may be an argument or a result of the
    graph. An index out of range gives its token NaN.
  }];
  let parameters = (ins "int64_t":$slots, "int64_t":$experts);
  let assemblyFormat = "`<` $slots `of` $experts `>`";
  let genVerifyDecl = 1;
}

def Tpo_SlotsType : TypeDef<Tpo_Dialect, "Slots"> {
  let mnemonic = "slots";
  let summary = "a row for each of a token's experts";
  let description = [{
    `!tpo.slots<2, 512>` has 512 columns of the plan's type for each of a token's two slots. Every
    rank has room for them all, and fills those whose expert it holds.
  }];
  let parameters = (ins "int64_t":$slots, "int64_t":$width);
  let assemblyFormat = "`<` $slots `,` $width `>`";
  let genVerifyDecl = 1;
}

#endif // TPO_DIALECT_TD
