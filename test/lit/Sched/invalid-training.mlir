// RUN: tpo-opt %s --split-input-file --verify-diagnostics

!x = !sched.buffer<tokens, [8]>
!w = !sched.weight<[8] x 8>
!v = !sched.weight<[8] x 1>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%w: !w, %v: !v) {
    sched.variant serial up_to 8 {
      // expected-error @below {{transposes its weight, so it takes no bias}}
      sched.gemm <block 0 of all> transposes input(%x : !x) weight(%w : !w) bias(%v : !v)
          output(%x : !x)
    }
  }
}

// -----

!narrow = !sched.buffer<tokens, [4]>
!w = !sched.weight<[8] x 8>
!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%narrow: !narrow, %x: !x) weights(%w: !w) {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot take '!sched.buffer<tokens, [4]>' to '!sched.buffer<tokens, [8]>' with '!sched.weight<[8] x 8>'}}
      sched.gemm <block 0 of all> transposes input(%narrow : !narrow) weight(%w : !w)
          output(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!w = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%w: !w) {
    sched.variant serial up_to 8 {
      // expected-error @below {{transposes its weight, which the fused kernel cannot do}}
      sched.gemm <block 0 of all> transposes joins input(%x : !x) weight(%w : !w) output(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{takes norm_bias and centered only with a norm}}
      sched.combine <block 0 of all> input(%x : !x) sum(%x : !x) centered
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!v = !sched.weight<[8] x 1>
!short = !sched.weight<[4] x 1>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%v: !v, %short: !short) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a vector of type '!sched.weight<[8] x 1>', not '!sched.weight<[4] x 1>'}}
      sched.combine <block 0 of all> input(%x : !x) norm(%v : !v) norm_bias(%short : !short) epsilon
          0.5 normed(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<wide_inbox, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      %wide = sched.buffer shared : !wide
      // expected-error @below {{must move the receiver's rows to an inbox, all rows to a wide inbox, and its own elsewhere}}
      sched.collective <block 0 of own> source(%x : !x) destination(%wide : !wide)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a buffer of type '!sched.buffer<tokens, [2] x f32>', not '!sched.buffer<tokens, [8]>'}}
      sched.attention <block 0 of all> head_dim 4 query(%x : !x) key(%x : !x) value(%x : !x)
          output(%x : !x) stats(%x : !x)
    }
  }
}

// -----

!ids = !sched.buffer<tokens, [1] x i32>
!w = !sched.weight<[8] x 8>
!narrow = !sched.buffer<tokens, [4]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%ids: !ids, %narrow: !narrow) weights(%w: !w) {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot take rows of '!sched.buffer<tokens, [4]>' from '!sched.weight<[8] x 8>'}}
      sched.embed <block 0 of all> ids(%ids : !ids) table(%w : !w) output(%narrow : !narrow)
    }
  }
}

// -----

!split = !sched.weight<[8 by 1] x 8>
!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%split: !split) {
    sched.variant serial up_to 8 {
      // expected-error @below {{has no ids, so every rank must hold the whole table}}
      sched.embed <block 0 of all> table(%split : !split) output(%x : !x)
    }
  }
}

// -----

!pairs = !sched.buffer<tokens, [2] x f32>
!x = !sched.buffer<tokens, [8]>
!w = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%pairs: !pairs, %x: !x) weights(%w: !w) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a buffer of type '!sched.buffer<tokens, [1] x i32>', not '!sched.buffer<tokens, [2] x f32>'}}
      sched.embed_grad <block 0 of all> ids(%pairs : !pairs) output_grad(%x : !x) table(%w : !w)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!ids = !sched.buffer<tokens, [1] x i32>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x, %ids: !ids) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a buffer of type '!sched.buffer<tokens, [2] x f32>', not '!sched.buffer<tokens, [8]>'}}
      sched.logit_stats <block 0 of all> logits(%x : !x) labels(%ids : !ids) stats(%x : !x)
    }
  }
}

// -----

!pairs = !sched.buffer<tokens, [2] x f32>
!ids = !sched.buffer<tokens, [1] x i32>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%pairs: !pairs, %ids: !ids) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a buffer of type '!sched.buffer<tokens, [2] x f32>', not '!sched.buffer<tokens, [1] x i32>'}}
      sched.loss <block 0 of all> vocabulary 8 stats(%pairs : !pairs) labels(%ids : !ids)
          losses(%ids : !ids)
    }
  }
}

// -----

!pairs = !sched.buffer<tokens, [2] x f32>
!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%pairs: !pairs, %x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a buffer of type '!sched.buffer<tokens, [1] x i32>', not '!sched.buffer<tokens, [8]>'}}
      sched.loss_sum <block 0 of all> losses(%pairs : !pairs) labels(%x : !x)
          totals(%pairs : !pairs)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!ids = !sched.buffer<tokens, [1] x i32>
!pairs = !sched.buffer<tokens, [2] x f32>
!narrow = !sched.buffer<tokens, [4]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x, %ids: !ids, %pairs: !pairs, %narrow: !narrow) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs the same columns in '!sched.buffer<tokens, [8]>' and '!sched.buffer<tokens, [4]>'}}
      sched.loss_grad <block 0 of all> logits(%x : !x) labels(%ids : !ids) losses(%pairs : !pairs)
          scale(%pairs : !pairs) logits_grad(%narrow : !narrow)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!narrow = !sched.buffer<tokens, [4]>
!w = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x, %narrow: !narrow) weights(%w: !w) {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot form the gradient of '!sched.weight<[8] x 8>' from '!sched.buffer<tokens, [8]>' and '!sched.buffer<tokens, [4]>'}}
      sched.weight_grad <window of all> output_grad(%x : !x) input(%narrow : !narrow)
          weight(%w : !w)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!short = !sched.weight<[4] x 1>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%short: !short) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a vector of type '!sched.weight<[8] x 1>', not '!sched.weight<[4] x 1>'}}
      sched.bias_grad <window of all> output_grad(%x : !x) bias(%short : !short)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!inbox = !sched.buffer<inbox, [8]>
!v = !sched.weight<[8] x 1>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%v: !v) {
    sched.variant serial up_to 8 {
      %inbox = sched.buffer shared : !inbox
      // expected-error @below {{must add up this rank's own rows from an inbox, or any from a wide one}}
      sched.norm_grad <block 0 of all> output_grad(%x : !x) inbox(%inbox : !inbox) input(%x : !x)
          norm(%v : !v) epsilon 0.5 input_grad(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!v = !sched.weight<[8] x 1>
!narrow = !sched.buffer<tokens, [4]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x, %narrow: !narrow) weights(%v: !v) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs the same columns in '!sched.buffer<tokens, [8]>' and '!sched.buffer<tokens, [4]>'}}
      sched.norm_grad <block 0 of all> output_grad(%x : !x) input(%x : !x) norm(%v : !v) epsilon 0.5
          residual(%narrow : !narrow) input_grad(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{takes multiplier_grad only with a multiplier}}
      sched.activate_grad <block 0 of all> silu output_grad(%x : !x) input(%x : !x)
          input_grad(%x : !x) multiplier_grad(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!short = !sched.weight<[4] x 1>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%short: !short) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs an input for each norm weight}}
      sched.heads_grad <block 0 of all> head_dim 4 [#sched.section<epsilon = 0.5>]
          output_grads(%x : !x) norms(%short : !short) input_grads(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{takes a scaling only in a section with a rotary_base}}
      sched.heads_grad <block 0 of all> head_dim 4 [#sched.section<scaling =
          #tpo.rotary_scaling<linear>>] output_grads(%x : !x) input_grads(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!pairs = !sched.buffer<tokens, [2] x f32>
!narrow = !sched.buffer<tokens, [4]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x, %pairs: !pairs, %narrow: !narrow) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs the same columns in '!sched.buffer<tokens, [8]>' and '!sched.buffer<tokens, [4]>'}}
      sched.attention_grad <block 0 of all> head_dim 4 query(%x : !x) key(%x : !x) value(%x : !x)
          output(%x : !x) stats(%pairs : !pairs) output_grad(%x : !x) query_grad(%x : !x)
          key_grad(%narrow : !narrow) value_grad(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{expected window, or block and an index from 0}}
      sched.copy <block -1 of all> input(%x : !x) output(%x : !x)
    }
  }
}

// -----

// expected-error @below {{expected f32 or i32}}
!doubles = !sched.buffer<tokens, [8] x f64>

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  // expected-error @below {{needs a source for each of its 1 parts, or none}}
  %w = sched.weight ["w"] from [] : !sched.weight<[8] x 8>
}
