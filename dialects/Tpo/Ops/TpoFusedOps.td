// The ops that --tpo-fuse-kernels writes. Each is one kernel, and holds the ops that it computes.
#ifndef TPO_FUSED_OPS_TD
#define TPO_FUSED_OPS_TD

include "Tpo/TpoBase.td"

// The body reads the function's values directly, so their users still show what is done with them.
class Tpo_FusedOp<string kernel, list<Trait> traits = [Tpo_RunsKernel]>
    : Op<Tpo_Dialect, "fused." # kernel,
         traits # [Tpo_FusedKernel, Tpo_KnownAttributes, RecursiveMemoryEffects, NoRegionArguments,
                   SingleBlockImplicitTerminator<"FusedYieldOp">]> {
  let results = (outs Variadic<Tpo_ActivationTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword `->` type($results) $region";
  let hasRegionVerifier = 1;
}

def Tpo_FusedGemmOp : Tpo_FusedOp<"gemm", []> {
  let summary = "Linears of one input, as one product with their weights stacked";
  let description = [{
    Holds up to 64 linears of one stack, and a `tpo.bias` for each of them or for none. Its results
    lie side by side in one buffer. Its gradients are `tpo.input_grad`, `tpo.weight_grad` and
    `tpo.bias_grad`, which take a whole stack already.

    ```mlir
    %gate, %up = tpo.fused.gemm -> !inner, !inner {
      %0 = tpo.linear %x, %w_gate : !whole, !columns -> !inner
      %1 = tpo.linear %x, %w_up : !whole, !columns -> !inner
      tpo.fused.yield %0, %1 : !inner, !inner
    }
    ```
  }];
}

def Tpo_FusedReduceAddNormOp : Tpo_FusedOp<"reduce_add_norm"> {
  let summary = "Finishes a sum, adds a bias and a residual, and normalises each row";
  let description = [{
    Holds any of these, in this order, each reading the one before: a `tpo.reduce_scatter` or
    `tpo.all_reduce`, a `tpo.bias`, a `tpo.add`, and a norm over whole rows. It yields the last
    result, and may also yield what the norm reads.

    ```mlir
    %sum, %normed = tpo.fused.reduce_add_norm -> !shard, !shard {
      %0 = tpo.reduce_scatter %y : !partial -> !shard
      %1 = tpo.add %residual, %0 : !shard
      %2 = tpo.rms_norm %1, %w epsilon = 1.0e-6 : !shard, !vector
      tpo.fused.yield %1, %2 : !shard, !shard
    }
    ```
  }];
}

def Tpo_FusedQkNormRopeOp : Tpo_FusedOp<"qk_norm_rope"> {
  let summary = "Normalises and rotates each head of up to three tensors";
  let description = [{
    For each tensor it holds a `tpo.rms_norm` over single heads, a `tpo.rotary`, or both in that
    order, all with one head size. A tensor after the first may have a `tpo.copy` instead, which
    saves V a launch of its own on the way to attention.

    ```mlir
    %q1, %v1 = tpo.fused.qk_norm_rope -> !heads, !kv {
      %0 = tpo.rms_norm %q, %w epsilon = 1.0e-6 : !heads, !vector
      %1 = tpo.rotary %0, %sequences head_dim = 128 base = 1.0e6 : !heads
      %2 = tpo.copy %v : !kv
      tpo.fused.yield %1, %2 : !heads, !kv
    }
    ```
  }];
}

def Tpo_FusedNormGradOp : Tpo_FusedOp<"norm_grad"> {
  let summary = "The gradient of `tpo.fused.reduce_add_norm`";
  let description = [{
    Holds a `tpo.norm_grad` over whole rows. A `tpo.reduce_scatter` of its output's gradient may
    come before it, and a `tpo.add` of the residual's gradient after it.

    ```mlir
    %dx = tpo.fused.norm_grad -> !shard {
      %0 = tpo.reduce_scatter %dy : !partial -> !shard
      %1 = tpo.norm_grad %0, %x, %w epsilon = 1.0e-6 : !shard, !vector
      %2 = tpo.add %dresidual, %1 : !shard
      tpo.fused.yield %2 : !shard
    }
    ```
  }];
}

def Tpo_FusedQkNormRopeGradOp : Tpo_FusedOp<"qk_norm_rope_grad"> {
  let summary = "The gradient of `tpo.fused.qk_norm_rope`";
  let description = [{
    For each of up to three tensors it holds a `tpo.rotary_grad`, a `tpo.norm_grad` over single
    heads, or both in that order, all with one head size. A tensor after the first may have a
    `tpo.copy` instead.

    ```mlir
    %dq, %dv = tpo.fused.qk_norm_rope_grad -> !heads, !kv {
      %0 = tpo.rotary_grad %dq1, %sequences head_dim = 128 base = 1.0e6 : !heads
      %1 = tpo.norm_grad %0, %q, %w epsilon = 1.0e-6 : !heads, !vector
      %2 = tpo.copy %dv1 : !kv
      tpo.fused.yield %1, %2 : !heads, !kv
    }
    ```
  }];
}

def Tpo_FusedYieldOp : Tpo_Op<"fused.yield", [Terminator]> {
  let summary = "Gives a fused op its results";
  let description = [{
    Ends the body of a `tpo.fused` op. The operands have the types of that op's results.
  }];
  let arguments = (ins Variadic<Tpo_ActivationTensor>:$values);
  let builders = [OpBuilder<(ins), [{}]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // TPO_FUSED_OPS_TD
