#ifndef TPO_TRANSFORMS_PASSES_TD
#define TPO_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def RaisePass : Pass<"tpo-raise", "::mlir::ModuleOp"> {
  let summary = "Turn primitives into the ops that have kernels";
  let description = [{
    The primitives are `tpo.splat`, `tpo.tile`, `tpo.mean`, `tpo.repeat`, `tpo.columns`,
    `tpo.sinusoid`, and `arith` and `math` ops on activations. They state a model as its source code
    does. Each function is raised on its own, by these stages in turn:

    | Written as | Becomes |
    |---|---|
    | `x * 1`, `x + 0`; `x` to the power of 1/2, -1/2 or a whole number from -8 to 8 | `x`; roots and products |
    | `x * rsqrt(mean(x * x) + epsilon) * (offset + weight)` in any order, or with a division by `sqrt`. The weight is as long as the mean's run. | `tpo.rms_norm` |
    | The same of `x - mean(x)`, over whole rows and with no offset; plus a vector or not | `tpo.layer_norm` |
    | Any sums, products and moves of columns that turn each head's pairs by sinusoids | `tpo.rotary` |
    | `x * sigmoid(x)`, and GELU with `erf` or `tanh` | `tpo.activate` |
    | `cap * tanh(x / cap)` | `tpo.soft_cap` |
    | A `tpo.activate` times an activation | A gated `tpo.activate` |
    | A sum of two activations, a sum with a vector, and a product with a constant | `tpo.add`, `tpo.bias` and `tpo.scale` |
    | Other element-wise ops | `tpo.map` |

    A rotation gets the roundest `base` that gives its frequencies to within f32's rounding, or else
    lists them. If several head sizes fit, it takes that of the attention that follows.

    A sum or a product that only element-wise ops read goes into their map, unless it is a linear's
    bias. A map takes in the ops that only it reads, for as long as it and its derivative stay
    within a map's limits. It also computes its own copy of each comparison, and of each function of
    constants and vectors alone.

    Every primitive that is then left is an error at its own location. A function with no primitives
    is left as it is, and so is the body of a `tpo.map`.
  }];
  let dependentDialects = ["::tpo::TpoDialect"];
}

def InlineCallsPass : Pass<"tpo-inline-calls", "::mlir::ModuleOp"> {
  let summary = "Replace each func.call with the ops of its callee";
  let description = [{
    Inlines every call, and removes the private functions. A `tpo.parameter` in a function that is
    called twice is one weight, used twice. An op's location then names its call too.

    Unlike `--inline`, it refuses what it cannot inline: recursion, a function with no body or with
    `tpo.schedules` of its own, calls more than 64 deep, and a result of more than 65,536 ops. A
    module that already has regions is left as it is.
  }];
}

def KeepReferencePass : Pass<"tpo-keep-reference", "::mlir::ModuleOp"> {
  let summary = "Keep a copy of the unsharded graph to check results against";
  let description = [{
    Clones the entry function into a nested `module @reference`, less its layouts, collectives and
    dead code. Later passes leave that module alone, and the plan carries it. A module that already
    has one is left as it is.
  }];
}

def ShardPass : Pass<"tpo-shard", "::mlir::ModuleOp"> {
  let summary = "Give every tensor a layout and insert the collectives between them";
  let description = [{
    Works in two steps, both from each op's own sharding rule.

    First it decides which activations are split by features. Values that meet in an element-wise
    op are decided together. Such a group can be split if its producers and consumers all allow it,
    which yields Megatron's pairs of a column-parallel and a row-parallel linear. A linear whose
    consumer needs whole rows keeps its weight replicated.

    A split is worth the bytes of the weights that it divides, less the bytes that it gathers and
    reduces. The traffic is that of a fixed number of tokens, 1/32 of the model's width, so a layout
    never depends on the batch. A group that is worth nothing, such as a LoRA adapter's rank, is
    split only if it is a result, and one with fewer columns than ranks is left whole. No linear has
    both sides split, so a group displaces its neighbours if it is worth more than they are.

    The unit of a split is the head size on the way to attention. Elsewhere it is 1 if `tp` divides
    the width; if not, it is 8 where that leaves every rank a unit, so that GEMMs stay aligned.

    Then each op takes the layouts that need the least communication, and `tpo.all_gather`,
    `tpo.all_reduce` and `tpo.local_rows` convert its operands.

    Layouts that the graph already has are kept, and checked against `tp`. Other inputs and results
    are split<0>, unless the first step split their features. `tp=1` gives the same structure as any
    other size.

    An embedding's table and the head are split by vocabulary in the same unit, so a tied weight has
    one layout.

    With `sequence-parallel=false`, inputs and results are replicated instead. Leave out
    `--tpo-decompose-all-reduce` then: the residual stays replicated, and each `tpo.all_reduce` is
    scheduled as it stands.
  }];
  let options = [
    Option<"tp", "tp", "int", "0", "The number of ranks, from 1 to 128; required">,
    Option<"sequenceParallel", "sequence-parallel", "bool", "true",
           "Whether each rank passes and receives only its own rows">,
  ];
  let dependentDialects = ["::tpo::TpoDialect"];
}

def DecomposeAllReducePass : Pass<"tpo-decompose-all-reduce", "::mlir::ModuleOp"> {
  let summary = "Turn each all-reduce into a reduce-scatter and a late all-gather";
  let description = [{
    Replaces `tpo.all_reduce` with `tpo.reduce_scatter` and `tpo.all_gather`, then sinks each
    all-gather past the ops that work row by row. The same bytes travel, but bias, residual and norm
    run on a rank's own rows, and the residual stream is never gathered. An all-gather stays where
    one of its users needs every row.
  }];
  let dependentDialects = ["::tpo::TpoDialect"];
}

def AbsorbAdaptersPass : Pass<"tpo-absorb-adapters", "::mlir::ModuleOp"> {
  let summary = "Let the GEMMs of a sharded graph add their LoRA adapters";
  let description = [{
    Finds `linear(x, W) + s * linear(linear(x, A), B)`, where `W` is split. The first half of the
    adapter takes `s` as its `times`, or the second if the adapters of one input differ in it. The
    second becomes the `plus` of the linear of `W`, so no kernel is left to scale or to add. Beside
    a row-parallel linear the adapter stays a partial sum, which saves its all-reduce.

    Linears that share an input, such as Q, K and V, keep running as one product. If only some of
    them have adapters, each adapter takes its linear's result as its own `plus` instead.

    It runs between `--tpo-shard` and `--tpo-decompose-all-reduce`.
  }];
}

def MergeMapsPass : Pass<"tpo-merge-maps", "::mlir::ModuleOp"> {
  let summary = "Merge neighbouring element-wise ops into one tpo.map";
  let description = [{
    Merges a `tpo.map`, a short form of one or a `tpo.add` into the one such op that uses its
    results. The value between them then stays in `f32` registers. It runs on a sharded graph, so
    it moves no collective. A `tpo.add` of another element type than the plan's always becomes a
    map.

    It leaves apart two sums, an activation that a GEMM's epilogue can take, and whatever would
    exceed a map's limits. A module that already has regions is left as it is.
  }];
  let options = [
    Option<"willDifferentiate", "will-differentiate", "bool", "false",
           "Merge only where the backward pass would save no more, and its map would fit">,
  ];
}

def DifferentiatePass : Pass<"tpo-differentiate", "::mlir::ModuleOp"> {
  let summary = "Write the backward pass of a sharded graph as a second entry point";
  let description = [{
    Adds a public function `@backward`. It takes a gradient `grad.NAME` for each result of the entry
    function, except logits that a `tpo.cross_entropy` reads. It returns one for each input
    activation that is used, and adds to the gradients of the parameters that are not frozen. The
    entry function returns, after its results, the values that `@backward` reads and that are not
    among its inputs and results already. The two functions know a value by its `tpo.name`.

    Each op writes its own derivative. A gradient that leads to no input and no trained parameter is
    not computed, and nothing is saved for it. Linears with one input are differentiated as one
    product, but a frozen weight is never stacked with a trained one, nor a tied weight with any.

    What is computed on every rank alike is differentiated on each rank's own rows. So the gradient
    of a parameter that several ranks hold is always a sum still owed, and is marked `summed`.

    | Option | Is not saved, but computed again |
    |---|---|
    | `regather` | All-gathers, and the norms before them |
    | `recompute=selective` | What follows from saved values with no product, attention or collective |
    | `recompute=full` | All but each layer's input and the final norm's |

    Run it after `--tpo-decompose-all-reduce` and CSE, and before `--tpo-form-regions`.
  }];
  let options = [
    Option<"freeze", "freeze", "std::string", "",
           "Freezes the parameters in whose names this regular expression is found">,
    Option<"recompute", "recompute", "::tpo::Recompute", "::tpo::Recompute::None",
           "What to compute again instead of saving it", [{::llvm::cl::values(
      clEnumValN(::tpo::Recompute::None, "none", "Nothing"),
      clEnumValN(::tpo::Recompute::Selective, "selective", "Norms, activations and rotations"),
      clEnumValN(::tpo::Recompute::Full, "full", "Whole layers"))}]>,
    Option<"regather", "regather", "bool", "false",
           "Gather a linear's input again instead of saving all its rows">,
  ];
  let dependentDialects = ["::tpo::TpoDialect"];
}

def FormFlowPass : Pass<"tpo-form-flow", "::mlir::ModuleOp"> {
  let summary = "Add a copy of the graph whose blocks flow through attention";
  let description = [{
    Copies the entry points into `module @tpo.flow`, cuts them into functions and fuses their
    kernels. Attention stays inside these functions. Each starts at the GEMM that feeds the last
    reduction before its attention, which in a decoder layer is the MLP's second. `--tpo-schedule`
    keeps the copy for the token counts at which it is faster than the regions.

    Run it before `--tpo-form-regions`. It adds nothing to a graph with no attention. Nor does it
    for one rank, for schedules that were set by hand, for attention that is not causal, or for a
    custom call that mixes tokens. With `required`, it takes the first two and refuses the others.
  }];
  let options = [Option<"required", "required", "bool", "false", "Fail if no block can flow">];
  let dependentDialects = ["::mlir::func::FuncDialect", "::tpo::TpoDialect"];
}

def FormRegionsPass : Pass<"tpo-form-regions", "::mlir::ModuleOp"> {
  let summary = "Outline each attention, and each stretch between attentions";
  let description = [{
    Leaves only parameters and calls in the entry function. Each attention becomes a function marked
    `tpo.attention`. Everything else works row by row, and goes to a function marked `tpo.region`:
    the earliest one in which its operands are ready. No partial sum crosses a call. The sum of the
    losses also needs the whole batch, and gets a function marked `tpo.whole_batch`.

    In inference, the linear that gives the result `logits` becomes a last region of its own if
    nothing else reads them, so that a launch can run it on chosen rows.

    `@backward` is cut at its attention gradients and recomputed attentions, in the order in which it
    is written, so that nothing is recomputed early. A value that is kept for it, and that only
    regions touch, is marked `tpo.block_order` in their signatures.

    Identical functions are shared, the first and last region apart, so the later passes' work
    follows the kinds of layer and not their count. `tpo.schedules` on the entry function moves to
    every region. A module that already has regions is left as it is.

    Refuses a region of more than 512 ops, and more functions than a plan can hold.
  }];
  let dependentDialects = ["::mlir::func::FuncDialect"];
}

def FuseKernelsPass : Pass<"tpo-fuse-kernels", "::mlir::ModuleOp"> {
  let summary = "Group each region's ops into the kernels that the runtime has";
  let description = [{
    Wraps the ops that one kernel computes in a `tpo.fused` op. The grouping is the same for every
    strategy. An op that is a kernel as it stands, or that only moves data, is left as it is.

    | Op | Takes | Stands at |
    |---|---|---|
    | `tpo.fused.gemm` | A stack of linears, with their biases if each has one | The first linear |
    | `tpo.fused.reduce_add_norm` | Any of a reduction, a bias and an add, each the sole user of the one before, and the first norm of their sum | The last op before the norm |
    | `tpo.fused.qk_norm_rope` | The per-head norms and rotations of up to three outputs of one stack, and a copy of V if it is only returned | The first op |
    | `tpo.fused.norm_grad` | The gradient of a norm over whole rows, with a reduce-scatter before it and an add after it | The last op |
    | `tpo.fused.qk_norm_rope_grad` | The gradients of the per-head norms and rotations that fill one `tpo.pack`, and a copy of V's | The pack |

    Run it after `--tpo-form-regions`. What is fused already stays as it is, so a kernel can be
    grouped by hand. `--tpo-choose-schedule` and `--tpo-expand-schedule` fuse whatever is left.
  }];
  let dependentDialects = ["::tpo::TpoDialect"];
}

#endif // TPO_TRANSFORMS_PASSES_TD
