// RUN: tpo-opt %s --split-input-file --verify-diagnostics

// The rules of single kernels are the plan validator's, and its tests hold them.

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{there is no kernel 'combine'; use one of adapted_gemm, attention, }}
      sched.launch combine <block 0 of all> input(%x : !x) output(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{there is no kernel 'combine'; use one of adapted_gemm, attention, }}
      %0 = "sched.launch"(%x) <{kernel = "combine", rows = #sched.rows<block 0 of all>,
          names = ["input"], operandSegmentSizes = array<i32: 1, 0, 0>}>
          : (!x) -> !sched.token
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot take "result"; copy takes input, output, once each}}
      sched.launch copy <block 0 of all> input(%x : !x) result(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot take "result"; copy takes input, output, once each}}
      %0 = "sched.launch"(%x, %x) <{kernel = "copy", rows = #sched.rows<block 0 of all>,
          names = ["input", "result"], operandSegmentSizes = array<i32: 2, 0, 0>}>
          : (!x, !x) -> !sched.token
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot take "input"; copy takes input, output, once each}}
      sched.launch copy <block 0 of all> input(%x : !x) input(%x : !x) output(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a name for each of its operands}}
      %0 = "sched.launch"(%x, %x) <{kernel = "copy", rows = #sched.rows<block 0 of all>,
          names = ["input"], operandSegmentSizes = array<i32: 2, 0, 0>}>
          : (!x, !x) -> !sched.token
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a weight as "weight"}}
      sched.launch gemm <block 0 of all> input(%x : !x) weight(%x : !x) output(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!w = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) weights(%w: !w) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a buffer as "input"}}
      sched.launch copy <block 0 of all> input(%w : !w) output(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{copy: it lacks 'output'}}
      sched.launch copy <block 0 of all> input(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{reduce_add_norm: 'norm' and 'normed' must come together}}
      sched.launch reduce_add_norm <block 0 of all> input(%x : !x) normed(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot take the attribute "alpha"; map takes [body]}}
      sched.launch map <block 0 of all> x0(%x : !x) y0(%x : !x)
          with {body = "y0 = x0", alpha = 0.5}
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a string as "body"}}
      sched.launch map <block 0 of all> x0(%x : !x) y0(%x : !x) with {body = 1}
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs true or false as "is_centered"}}
      sched.launch reduce_add_norm <block 0 of all> input(%x : !x) sum(%x : !x) with {is_centered}
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{map: it lacks 'body'}}
      sched.launch map <block 0 of all> x0(%x : !x) y0(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{map: at character 6 of the body: expected an f32 number, x0 to x7, v0 to v3, an earlier temporary or a known function}}
      sched.launch map <block 0 of all> x0(%x : !x) y0(%x : !x)
          with {body = "y0 = swish(x0)"}
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<tokens, [16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x, %wide: !wide) {
    sched.variant serial up_to 8 {
      // expected-error @below {{copy: 'output' has 16 elements on rank 0, but 'input' has 8}}
      sched.launch copy <block 0 of all> input(%x : !x) output(%wide : !wide)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!floats = !sched.buffer<tokens, [8] x f32>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x, %floats: !floats) {
    sched.variant serial up_to 8 {
      // expected-error @below {{copy: 'input' holds bf16, but 'output' holds f32; convert it with a map}}
      sched.launch copy <block 0 of all> input(%x : !x) output(%floats : !floats)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
!inbox = !sched.buffer<inbox, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      %inbox = sched.buffer shared : !inbox
      // expected-error @below {{the range leaves 'inbox', which holds only the rank's own rows}}
      sched.launch reduce_add_norm <block 0 of all> input(%x : !x) inbox(%inbox : !inbox)
          sum(%x : !x)
    }
  }
}

// -----

// A kernel's own rule also runs.
!x = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<tokens, [16]>
!w = !sched.weight<[8] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x, %wide: !wide) weights(%w: !w) {
    sched.variant serial up_to 8 {
      // expected-error @below {{gemm: 'input' has 16 elements on rank 0, but a row of the weight has 8}}
      sched.launch gemm <block 0 of all> input(%wide : !wide) weight(%w : !w) output(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot take "silu"; copy takes input, output, once each, and then its attributes as `with {name = value}`}}
      sched.launch copy <block 0 of all> silu input(%x : !x) output(%x : !x)
    }
  }
}

// -----

!x = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !x) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs its "input" to be defined earlier in the variant}}
      sched.launch copy <block 0 of all> input(%part : !x) output(%x : !x)
      %part = sched.part %part[7] : !x -> !x
    }
  }
}
