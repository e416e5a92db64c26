#ifndef TPO_SCHEDULING_PASSES_TD
#define TPO_SCHEDULING_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar chooseOptions = [
  Option<"cluster", "cluster", "std::string", "\"h100-sxm\"",
         "A built-in cluster's name, or the path of a profile">,
  Option<"maxTokens", "max-tokens", "std::string", "\"16384\"",
         "The most tokens in a batch, such as 16k">,
  Option<"strategy", "strategy", "std::string", "\"auto\"",
         "auto, serial, chunked, pipelined, fused, direct, or another that is registered">,
  Option<"showAlternatives", "show-rivals", "bool", "false",
         "Add an analysis remark with the best time of each strategy that was tried">,
];
defvar deterministicOption =
    Option<"deterministic", "deterministic", "bool", "false",
           "Ask for attention gradients that are the same bits in every run">;
defvar mustFitOption =
    Option<"mustFit", "must-fit", "bool", "true", "Refuse a plan that the GPU cannot hold">;

def ChooseSchedulePass : Pass<"tpo-choose-schedule", "::mlir::ModuleOp"> {
  let summary = "Picks a strategy and blocks for each region and range of token counts";
  let description = [{
    Expands each candidate, assigns its lanes and simulates it at the two ends and the middle of
    each range. With `strategy=auto` a region stays serial unless overlap gains 3% at all three. A
    range takes the schedule of the one above it where that is nearly as fast, which keeps plans
    small. Any other `strategy` serves every count, and replaces schedules that were set by hand.
    The candidates are the cuts of every registered strategy.

    `--remarks-filter=tpo-schedule` explains each choice in a remark: a missed one where the region
    stays serial, and a passed one otherwise.

    Schedules that a region already has are kept, and only the counts above them are chosen. Where
    the GPU or a shape rules out `fused`, another strategy takes its place and the remark says why.

    Regions that pass tensors in block order, as a forward region and its backward one do, must cut
    their rows alike. They are chosen together, by their total time. The fused kernel computes no
    input gradients, so beside a `fused` forward region the backward one is `pipelined`.

    Where a region has a `tpo.all_reduce`, schedules that run it in one shot compete with those that
    run it as a reduce-scatter and an all-gather, under every `strategy` that has both.
  }];
  let options = chooseOptions;
  let dependentDialects = ["::tpo::TpoDialect", "::tpo::sched::SchedDialect"];
}

def ExpandSchedulePass : Pass<"tpo-expand-schedule", "::mlir::ModuleOp"> {
  let summary = "Turns regions into steps, one variant for each schedule";
  let description = [{
    Replaces the module's functions with a `sched.plan`. Each kernel of `--tpo-fuse-kernels` becomes
    one step for each set of rows that the strategy cuts.

    A weight gradient is one step for the whole window. Nothing waits for it, so it is free to fill
    the time in which a transfer would be exposed. The calls of `@backward` are marked `backward`.

    The steps are left on one lane, where they are correct but do not overlap. Their tokens form the
    complete dependence graph, for `--sched-assign-lanes`.
  }];
  let options = [deterministicOption];
  let dependentDialects = ["::tpo::sched::SchedDialect"];
}

def AssignLanesPass : Pass<"sched-assign-lanes", "::mlir::ModuleOp"> {
  let summary = "Moves transfers to their own lane, and orders the steps so that they overlap";
  let description = [{
    Reads the tokens of a variant as its complete dependence graph, list-schedules it under a few
    priority rules, and keeps the order that simulates fastest at the variant's largest token count,
    on the cluster's link and on one a quarter slower. Tokens, waits and signals that others imply
    are dropped, since each costs time on the device and on the host. One may be added:
    from a reduce to a GEMM that would otherwise race it for the SMs.

    GEMMs and activations stay on lane 0, and sends and signals go to lane 1. With several blocks,
    waits, reduces and the kernels that reorder rows go to lane 2. A variant that already uses a
    second lane is left alone.

    Weight gradients hide transfers that would otherwise need blocks. In a variant that has any, the
    steps of a GEMM or an activation become one step over the window wherever that simulates faster.

    In a `fused` variant it also joins the pieces of each GEMM into groups, trying a few ways to cut
    the blocks into runs. The waits that a group needs go to lane 2, and become in-kernel waits.
  }];
}

def ChooseAlgorithmsPass : Pass<"sched-choose-algorithms", "::mlir::ModuleOp"> {
  let summary = "Gives the plan the cuBLASLt algorithms that the profile found fastest";
  let description = [{
    Copies the rows of the cluster profile's `gemm.algorithms` that fit one of the plan's weights.
    `tpo-profile` writes that table. Built-in profiles have none, and leave the choice to cuBLASLt.
  }];
}

def LayoutWorkspacePass : Pass<"sched-layout-workspace", "::mlir::ModuleOp"> {
  let summary = "Gives every temporary and buffer an offset, reusing memory by liveness";
  let description = [{
    Temporaries come first in the scratch arena, and each variant's buffers follow. Two buffers may
    overlap if every access to one happens before every access to the other, on all ranks. Two of
    the same type may also coincide if that holds piece by piece, as it does for the inboxes of a
    pipelined region. Run it after `--sched-assign-lanes`, which loosens the order.

    Refuses a plan that does not fit in the memory of the cluster's GPU, with its weights, their
    gradients and the saved activations of one full batch.
  }];
  let options = [mustFitOption];
}

def CheckPass : Pass<"sched-check", "::mlir::ModuleOp"> {
  let summary = "Proves the plan free of deadlock and races, with every row produced once";
  let description = [{
    Runs the validation and the checker that the runtime runs when it loads a plan, and reports a
    fault at the step that causes it. It changes nothing.
  }];
}

def SchedulePass : Pass<"tpo-schedule", "::mlir::ModuleOp"> {
  let summary = "Takes regions to a checked plan, and drops any candidate that the checker rejects";
  let description = [{
    Runs `--tpo-choose-schedule`, `--tpo-expand-schedule`, `--sched-assign-lanes`,
    `--sched-choose-algorithms` and `--sched-layout-workspace`, and checks the result as
    `--sched-check` does.

    A schedule that fails the check is a bug in the compiler, and is reported as an internal error.
    If `strategy=auto` picked it, that is a warning, and the passes run again without the candidate;
    after three of one strategy, a region goes without that strategy. If it was asked for, or is
    the plain serial schedule, the pass fails.

    It then does the same in `module @tpo.flow`, if `--tpo-form-flow` has made one. The flow is kept
    for the token counts at which its whole pass simulates faster than the regions', and only if
    the GPU has room for it.
  }];
  let options = chooseOptions # [
    deterministicOption, mustFitOption,
    Option<"alwaysFlows", "always-flow", "bool", "false", "Have the flow serve every token count">,
  ];
  let dependentDialects = ["::tpo::TpoDialect", "::tpo::sched::SchedDialect"];
}

#endif // TPO_SCHEDULING_PASSES_TD
