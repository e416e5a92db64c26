// RUN: tpo-opt %s --split-input-file --verify-diagnostics

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a lane below 4}}
      sched.signal flag 0 to [1] lane 4
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      // expected-error @below {{names block 1, but the variant has 1}}
      sched.copy <block 1 of all> input(%x : !tokens) output(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      // expected-error @below {{names peer 2, but tp is 2}}
      sched.copy <block 0 of peer 2> input(%x : !tokens) output(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      // expected-error @below {{has no receiver whose rows it could name}}
      sched.copy <block 0 of receiver> input(%x : !tokens) output(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<tokens, [16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens, %wide: !wide) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs the same columns in '!sched.buffer<tokens, [8]>' and '!sched.buffer<tokens, [16]>'}}
      sched.copy <block 0 of all> input(%x : !tokens) output(%wide : !wide)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!matrix = !sched.weight<[16] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) weights(%matrix: !matrix) {
    sched.variant serial up_to 8 {
      // expected-error @below {{cannot take '!sched.buffer<tokens, [8]>' to '!sched.buffer<tokens, [8]>' with '!sched.weight<[16] x 8>'}}
      sched.gemm <block 0 of all> input(%x : !tokens) weight(%matrix : !matrix)
          output(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<tokens, [16]>
!vector = !sched.weight<[8] x 1>
!matrix = !sched.weight<[16] x 8>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens, %wide: !wide) weights(%vector: !vector, %matrix: !matrix) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a vector of type '!sched.weight<[16] x 1>', not '!sched.weight<[8] x 1>'}}
      sched.gemm <block 0 of all> input(%x : !tokens) weight(%matrix : !matrix)
          bias(%vector : !vector) output(%wide : !wide)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      // expected-error @below {{takes norm, epsilon and normed together or not at all}}
      sched.combine <block 0 of all> input(%x : !tokens) normed(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!vector = !sched.weight<[8] x 1>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) weights(%vector: !vector) {
    sched.variant serial up_to 8 {
      // expected-error @below {{writes nothing; give it sum, normed or both}}
      sched.combine <block 0 of all> input(%x : !tokens) bias(%vector : !vector)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<tokens, [16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens, %wide: !wide) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs the same columns in '!sched.buffer<tokens, [8]>' and '!sched.buffer<tokens, [16]>'}}
      sched.combine <block 0 of all> input(%x : !tokens) residual(%wide : !wide)
          sum(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!inbox = !sched.buffer<inbox, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      %inbox = sched.buffer shared : !inbox
      // expected-error @below {{must add up this rank's own rows from an inbox}}
      sched.reduce <block 0 of all> input(%x : !tokens) inbox(%inbox : !inbox) sum(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<tokens, [16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens, %wide: !wide) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs the same columns in '!sched.buffer<tokens, [8]>' and '!sched.buffer<tokens, [16]>'}}
      sched.activate <block 0 of all> relu input(%x : !tokens) output(%wide : !wide)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      // expected-error @below {{takes 1 to 3 sections, each with an input and an output}}
      sched.heads <block 0 of all> head_dim 4 [] inputs(%x : !tokens) outputs(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs a norm weight for each section with an epsilon}}
      sched.heads <block 0 of all> head_dim 4 [#sched.section<epsilon = 0.5>]
          inputs(%x : !tokens) outputs(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<tokens, [16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens, %wide: !wide) {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs the same columns in '!sched.buffer<tokens, [8]>' and '!sched.buffer<tokens, [16]>'}}
      sched.attention <block 0 of all> head_dim 4 query(%x : !tokens) key(%x : !tokens)
          value(%wide : !wide) output(%x : !tokens)
    }
  }
}

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs distinct peers between 1 and 1}}
      sched.signal flag 0 to [1, 1]
    }
  }
}

// -----

sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f {
    sched.variant serial up_to 8 {
      // expected-error @below {{needs distinct peers between 1 and 1}}
      sched.wait flag 0 from [2]
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      // expected-error @below {{can only write to a shared buffer}}
      sched.send <block 0 of own> source(%x : !tokens) destination(%x : !tokens) to [1]
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!packed = !sched.buffer<tokens, [8, 16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%packed: !packed) {
    sched.variant serial up_to 8 {
      %all = sched.buffer shared : !tokens
      %part = sched.part %packed[0] : !packed -> !tokens
      // expected-error @below {{moves whole rows, so its source cannot be a part}}
      sched.send <block 0 of own> source(%part : !tokens) destination(%all : !tokens) to [1]
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!inbox = !sched.buffer<inbox, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      %inbox = sched.buffer shared : !inbox
      // expected-error @below {{must move the receiver's rows to an inbox, all rows to a wide inbox, and its own elsewhere}}
      sched.send <block 0 of own> source(%x : !tokens) destination(%inbox : !inbox) to [1]
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      %all = sched.buffer shared : !tokens
      // expected-error @below {{gathers in place, so its source must be its destination}}
      sched.collective <block 0 of own> source(%x : !tokens) destination(%all : !tokens)
    }
  }
}
