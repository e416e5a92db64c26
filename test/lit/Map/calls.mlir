// A body may call a function, and an activation that is written out still fits a GEMM's epilogue.
// RUN: tpo-opt %s --inline | FileCheck %s --check-prefix=INLINED --implicit-check-not=call
// RUN: tpo-opt %s --tpo-inline-calls | FileCheck %s --check-prefix=INLINED --implicit-check-not=call
// RUN: not tpo-opt %s --tpo-shard=tp=2 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: tpo-opt %s --tpo-pipeline="tp=2 max-tokens=64" | FileCheck %s

// INLINED:      tpo.map
// INLINED:        math.exp
// INLINED:        tpo.yield
// EARLY: this call is not inlined; run --tpo-inline-calls first
// CHECK: sched.launch map {{.*}} x0(%gate{{.*}} x1(%up{{.*}} {body = "y0 = x0 * sigmoid(x0) * x1"}

!x = tensor<?x16xf32>
!w = tensor<16x16xf32>

func.func private @silu(%x: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %0 = arith.negf %x : f32
  %1 = math.exp %0 : f32
  %2 = arith.addf %one, %1 : f32
  %3 = arith.divf %x, %2 : f32
  return %3 : f32
}

func.func private @swiglu(%up: !x, %gate: !x) -> !x {
  %y = tpo.map (%up = %up, %gate = %gate) : (!x, !x) -> !x {
    %0 = func.call @silu(%gate) : (f32) -> f32
    %1 = arith.mulf %up, %0 : f32
    tpo.yield %1
  }
  return %y : !x
}

func.func @main(%x: !x) -> !x {
  %w0 = tpo.parameter "gate" : !w
  %w1 = tpo.parameter "up" : !w
  %gate = tpo.linear %x, %w0 : !x, !w -> !x
  %up = tpo.linear %x, %w1 : !x, !w -> !x
  %y = call @swiglu(%up, %gate) : (!x, !x) -> !x
  return %y : !x
}
