// RUN: tpo-opt %s --split-input-file --verify-diagnostics

!x = tensor<?x8xf32>
func.func @f(%x: !x) {
  %y = tpo.map (%a = %x) : (!x) -> !x {
    // expected-error @+1 {{a tpo.map cannot hold 'math.atan'; use arith.constant, arith.cmpf, arith.select, arith.negf, }}
    %0 = math.atan %a : f32
    tpo.yield %0
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x) {
  %y = tpo.map (%a = %x) : (!x) -> !x {
    // expected-error @+1 {{works on 'f64' in a tpo.map; use f32}}
    %0 = arith.constant 1.0 : f64
    tpo.yield %a
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x) {
  %y = tpo.map (%a = %x) : (!x) -> !x {
    // expected-error @+1 {{in a tpo.map cannot be 'uno'; use oeq, une, olt, ole, ogt, oge, ult, ule, ugt or uge}}
    %0 = arith.cmpf uno, %a, %a : f32
    tpo.yield %a
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x) {
  %y = tpo.map (%a = %x) : (!x) -> !x {
    // expected-error @+1 {{uses a value that is not defined earlier in the tpo.map}}
    %0 = math.exp %1 : f32
    %1 = math.exp %a : f32
    tpo.yield %a
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x) {
  %y = tpo.map (%a = %x) : (!x) -> !x {
    // expected-error @+1 {{has 2 values for 1 results; give one for each}}
    tpo.yield %a, %a
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x) {
  // expected-error @+1 {{expects its body to take an f32 for each operand, and to end in tpo.yield}}
  %y = tpo.map (%a = %x) : (!x) -> !x {
    %0 = math.exp %a : f32
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%v: tensor<8xf32>) {
  // expected-error @+1 {{takes its rows from its first operand; make that an activation}}
  %y = tpo.map (%a = %v) : (tensor<8xf32>) -> !x {
    tpo.yield %a
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x) {
  // expected-error @+1 {{expects one or more results, all of one type}}
  %y:2 = tpo.map (%a = %x) : (!x) -> (!x, tensor<?x4xf32>) {
    tpo.yield %a, %a
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x, %g: tensor<?x1xf32>) {
  // expected-error @+1 {{expects operand 1 to be 8 wide, as its result is, not 1; a map does not broadcast along a row, so widen it with a linear first}}
  %y = tpo.map (%a = %x, %b = %g) : (!x, tensor<?x1xf32>) -> !x {
    tpo.yield %a
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x, %v: tensor<8xf32>) {
  // expected-error @+1 {{has 5 vectors, over the limit of 4; split it into several maps}}
  %y = tpo.map (%a = %x, %b = %v, %c = %v, %d = %v, %e = %v, %f = %v)
      : (!x, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) -> !x {
    tpo.yield %a
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%p: tensor<?x8xf32, #tpo.partial>) {
  // expected-error @+1 {{uses a partial sum; reduce it first with tpo.all_reduce or tpo.reduce_scatter}}
  %y = tpo.map (%a = %p) : (tensor<?x8xf32, #tpo.partial>) -> tensor<?x8xf32, #tpo.partial> {
    %0 = arith.mulf %a, %a : f32
    tpo.yield %0
  }
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x) {
  // expected-error @+1 {{has no function 'swish'; use silu, gelu, gelu_tanh, relu, sigmoid, or write a tpo.map}}
  %y = tpo.activate swish %x : !x
  return
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x) {
  // expected-error @+1 {{expects its factor to be finite as an f32}}
  %y = tpo.scale %x by 1.0e39 : (!x) -> !x
  return
}
