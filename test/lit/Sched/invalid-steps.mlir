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
      sched.launch copy <block 1 of all> input(%x : !tokens) output(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      // expected-error @below {{names peer 2, but tp is 2}}
      sched.launch copy <block 0 of peer 2> input(%x : !tokens) output(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      // expected-error @below {{has no receiver whose rows it could name}}
      sched.launch copy <block 0 of receiver> input(%x : !tokens) output(%x : !tokens)
    }
  }
}

// -----

!tokens = !sched.buffer<tokens, [8]>
!wide = !sched.buffer<tokens, [16]>
sched.plan "m" tp 2 dtype bf16 max_tokens 8 max_shard_rows 8 cluster "h200" {
  sched.function @f inputs(%x: !tokens) {
    sched.variant serial up_to 8 {
      %all = sched.buffer shared : !wide
      // expected-error @below {{needs the same columns in '!sched.buffer<tokens, [8]>' and '!sched.buffer<tokens, [16]>'}}
      sched.send <block 0 of own> source(%x : !tokens) destination(%all : !wide) to [1]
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
