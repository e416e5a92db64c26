// RUN: tpo-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{expected one of shard, tokens, blocks, inbox}}
!t = !sched.buffer<rows, [8]>

// -----

// expected-error @below {{a shape needs at least one part}}
!t = !sched.buffer<shard, []>

// -----

// expected-error @below {{a width of 0 is not between 1 and 16777216}}
!t = !sched.weight<[8] x 0>

// -----

// expected-error @below {{a width of 8 is not a whole number of units of 3}}
!t = !sched.buffer<tokens, [8 by 3]>

// -----

// expected-error @below {{expected all, own, receiver, or peer and a distance from 1}}
#rows = #sched.rows<block 0 of peer 0>

// -----

// expected-error @below {{expected window, or block and an index from 0}}
#rows = #sched.rows<block -1 of all>

// -----

// expected-error @below {{expected one of bf16, f16, f32, i32}}
!doubles = !sched.buffer<tokens, [8] x f64>

// -----

!vector = !sched.weight<[8] x 1>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  // expected-error @below {{takes buffers as its inputs and outputs, and then only weights}}
  sched.function @f inputs(%w: !vector) {
    sched.variant serial up_to 8 {}
  }
}

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f {
    // expected-error @below {{cannot stand in a function, which holds only variants}}
    builtin.module {}
  }
}

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f {
    sched.variant serial up_to 8 {}
    // expected-error @below {{is never used: earlier variants serve up to 8 tokens}}
    sched.variant serial up_to 4 {}
  }
}

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  // expected-error @below {{serves up to 4 tokens, but the plan takes 8}}
  sched.function @f {
    sched.variant serial up_to 4 {}
  }
}

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f {
    // expected-error @below {{needs at least one block, each with a share between 1 and 16777216}}
    sched.variant pipelined up_to 8 blocks [1, 0] {}
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!packed = !sched.buffer<tokens, [8, 16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%packed: !packed) {
    sched.variant serial up_to 8 {
      // expected-error @below {{must name one of the parts of a whole buffer}}
      %part = sched.part %packed[2] : !packed -> !tokens
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!packed = !sched.buffer<tokens, [8, 16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%packed: !packed) {
    sched.variant serial up_to 8 {
      // expected-error @below {{yields '!sched.buffer<tokens, [16]>', not '!sched.buffer<tokens, [8]>'}}
      %part = sched.part %packed[1] : !packed -> !tokens
    }
  }
}

// -----

!matrix = !sched.weight<[16] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  // expected-error @below {{needs a name for each of its 1 parts}}
  sched.weight ["a", "b"] : !matrix
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  %x = sched.tensor input "x" : !tokens
  // expected-error @below {{calls @f, which is not a function of this plan}}
  sched.call @f(%x) : !tokens
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<tokens, [16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !wide) {
    sched.variant serial up_to 8 {}
  }
  %x = sched.tensor input "x" : !tokens
  // expected-error @below {{must pass what @f takes: '!sched.buffer<tokens, [16]>'}}
  sched.call @f(%x) : !tokens
}

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot stand in a variant, which holds only buffers and steps}}
      builtin.module {}
    }
  }
}

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  // expected-error @below {{needs a source for each of its 1 parts, or none}}
  %w = sched.weight ["w"] from [] : !sched.weight<[8] x 8>
}
