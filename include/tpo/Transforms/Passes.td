#ifndef TPO_TRANSFORMS_PASSES_TD
#define TPO_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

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
    op are decided together, and are split if their producers and consumers all allow it. This
    yields Megatron's pairs of a column-parallel and a row-parallel linear. A linear whose consumer
    needs whole rows keeps its weight replicated. The unit of a split is the head size on the way to
    attention. Elsewhere it is 1 if `tp` divides the width; if not, it is 8 where that leaves every
    rank a unit, so that GEMMs stay aligned.

    Then each op takes the layouts that need the least communication, and `tpo.all_gather`,
    `tpo.all_reduce` and `tpo.local_rows` convert its operands.

    Layouts that the graph already has are kept, and checked against `tp`. Other inputs and results
    are split<0>, unless the first step split their features. `tp=1` gives the same structure as any
    other size.
  }];
  let options = [Option<"tp", "tp", "int", "0", "The number of ranks, from 1 to 128; required">];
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

def FormRegionsPass : Pass<"tpo-form-regions", "::mlir::ModuleOp"> {
  let summary = "Outline each attention, and each stretch between attentions";
  let description = [{
    Leaves only parameters and calls in the entry function. Each attention becomes a function marked
    `tpo.attention`. Everything else works row by row, and goes to a function marked `tpo.region`:
    the earliest one in which its operands are ready. No partial sum crosses a call.

    Identical functions are shared, the first and last region apart, so the later passes' work
    follows the kinds of layer and not their count. `tpo.schedules` on the entry function moves to
    every region. A module that already has regions is left as it is.

    Refuses a region of more than 512 ops, and more functions than a plan can hold.
  }];
  let dependentDialects = ["::mlir::func::FuncDialect"];
}

#endif // TPO_TRANSFORMS_PASSES_TD
