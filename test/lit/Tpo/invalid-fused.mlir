// RUN: tpo-opt %s --split-input-file --verify-diagnostics

!whole = tensor<?x8xf32, #tpo.replicated>
!weight = tensor<8x8xf32, #tpo.replicated>
func.func @f(%x: !whole, %y: !whole, %w: !weight) {
  // expected-error @below {{takes 1 to 64 linears of one stack, with a bias for each or for none}}
  %0:2 = tpo.fused.gemm -> !whole, !whole {
    %1 = tpo.linear %x, %w : !whole, !weight -> !whole
    %2 = tpo.linear %y, %w : !whole, !weight -> !whole
    tpo.fused.yield %1, %2 : !whole, !whole
  }
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
!weight = tensor<8x8xf32, #tpo.replicated>
func.func @f(%x: !whole, %w: !weight) {
  // expected-error @below {{must yield the output of each linear, in their order}}
  %0:2 = tpo.fused.gemm -> !whole, !whole {
    %1 = tpo.linear %x, %w : !whole, !weight -> !whole
    %2 = tpo.linear %x, %w : !whole, !weight -> !whole
    tpo.fused.yield %2, %1 : !whole, !whole
  }
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!row = tensor<8xf32, #tpo.replicated>
func.func @f(%x: !shard, %b: !row) {
  // expected-error @below {{cannot compute this 'tpo.bias'; it takes a chain of any of a reduction, a bias, an add and a norm over whole rows}}
  %0 = tpo.fused.reduce_add_norm -> !shard {
    %1 = tpo.add %x, %x : !shard
    %2 = tpo.bias %1, %b : !shard, !row
    tpo.fused.yield %2 : !shard
  }
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!row = tensor<8xf32, #tpo.replicated>
func.func @f(%x: !shard, %w: !row) {
  // expected-error @below {{cannot compute this 'tpo.rms_norm'}}
  %0:2 = tpo.fused.reduce_add_norm -> !shard, !shard {
    %1 = tpo.add %x, %x : !shard
    %2 = tpo.rms_norm %x, %w epsilon = 1.0e-6 : !shard, !row
    tpo.fused.yield %1, %2 : !shard, !shard
  }
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!head = tensor<4xf32, #tpo.replicated>
func.func @f(%x: !shard, %w: !head) {
  // expected-error @below {{cannot compute this 'tpo.rms_norm'}}
  %0 = tpo.fused.reduce_add_norm -> !shard {
    %1 = tpo.rms_norm %x, %w epsilon = 1.0e-6 : !shard, !head
    tpo.fused.yield %1 : !shard
  }
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!row = tensor<8xf32, #tpo.replicated>
func.func @f(%x: !shard, %b: !row) {
  // expected-error @below {{computes its kernel's 'residual' itself; compute it before this op}}
  %0 = tpo.fused.reduce_add_norm -> !shard {
    %1 = tpo.bias %x, %b : !shard, !row
    %2 = tpo.add %1, %1 : !shard
    tpo.fused.yield %2 : !shard
  }
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!row = tensor<8xf32, #tpo.replicated>
func.func @f(%x: !shard, %b: !row) {
  // expected-error @below {{must yield each value that its kernel writes once, and no other}}
  %0:2 = tpo.fused.reduce_add_norm -> !shard, !shard {
    %1 = tpo.bias %x, %b : !shard, !row
    %2 = tpo.add %1, %x : !shard
    tpo.fused.yield %1, %2 : !shard, !shard
  }
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
!row = tensor<8xf32, #tpo.replicated>
func.func @f(%x: !shard, %w: !row) {
  // expected-error @below {{must yield each value that its kernel writes once, and no other}}
  %0 = tpo.fused.reduce_add_norm -> !shard {
    %1 = tpo.add %x, %x : !shard
    %2 = tpo.rms_norm %1, %w epsilon = 1.0e-6 : !shard, !row
    tpo.fused.yield %1 : !shard
  }
  return
}

// -----

!shard = tensor<?x8xf32, #tpo.split<0>>
func.func @f(%x: !shard) {
  // expected-error @below {{lacks its kernel's 'input'; it takes a norm_grad over whole rows, with any reduce_scatter before it and any add after it}}
  %0 = tpo.fused.norm_grad -> !shard {
    %1 = tpo.add %x, %x : !shard
    tpo.fused.yield %1 : !shard
  }
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
func.func @f(%x: !whole) {
  // expected-error @below {{must start with a rotation, or a norm over single heads}}
  %0 = tpo.fused.qk_norm_rope -> !whole {
    %1 = tpo.copy %x : !whole
    tpo.fused.yield %1 : !whole
  }
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
func.func @f(%x: !whole, %s: !tpo.sequences) {
  // expected-error @below {{takes heads of 4, which this 'tpo.rotary_grad' does not; move it out}}
  %0:2 = tpo.fused.qk_norm_rope_grad -> !whole, !whole {
    %1 = tpo.rotary_grad %x, %s head_dim = 4 base = 1.0e4 : !whole
    %2 = tpo.rotary_grad %x, %s head_dim = 2 base = 1.0e4 : !whole
    tpo.fused.yield %1, %2 : !whole, !whole
  }
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
!shard = tensor<?x8xf32, #tpo.split<0>>
!head = tensor<4xf32, #tpo.replicated>
func.func @f(%x: !whole, %y: !shard, %w: !head) {
  // expected-error @below {{takes a rank's own rows of all its tensors, or of none}}
  %0:2 = tpo.fused.qk_norm_rope -> !whole, !shard {
    %1 = tpo.rms_norm %x, %w epsilon = 1.0e-6 : !whole, !head
    %2 = tpo.copy %y : !shard
    tpo.fused.yield %1, %2 : !whole, !shard
  }
  return
}

// -----

!whole = tensor<?x8xf32, #tpo.replicated>
!shard = tensor<?x8xf32, #tpo.split<0>>
func.func @f(%x: !shard) {
  %0 = tpo.fused.reduce_add_norm -> !whole {
    %1 = tpo.add %x, %x : !shard
    // expected-error @below {{gives ('tensor<?x8xf32, #tpo.split<0>>'), but its op's results are ('tensor<?x8xf32, #tpo.replicated>')}}
    tpo.fused.yield %1 : !shard
  }
  return
}

// -----

func.func @f() {
  // expected-error @below {{can only end the body of a tpo.fused op}}
  tpo.fused.yield
}

// -----

!inner = tensor<?x8xf32, #tpo.split<1>>
!weight = tensor<8x8xf32, #tpo.split<1>>
!partial = tensor<?x8xf32, #tpo.partial>
func.func @f(%x: !inner, %w: !weight) -> !partial {
  %0 = tpo.fused.gemm -> !partial {
    %1 = tpo.linear %x, %w : !inner, !weight -> !partial
    tpo.fused.yield %1 : !partial
  }
  // expected-error @below {{uses a partial sum; reduce it first with tpo.all_reduce or tpo.reduce_scatter}}
  return %0 : !partial
}
