// RUN: tpo-opt %s --tpo-raise | FileCheck %s

!x = tensor<?x8xf32>

// CHECK-LABEL: @gated
// CHECK-NEXT: %[[A:.*]] = tpo.activate gelu %arg0, %arg1 :
// CHECK-NEXT: %[[B:.*]] = tpo.activate relu %arg1, %arg0 :
// CHECK-NEXT: return %[[A]], %[[B]]
func.func @gated(%x: !x, %u: !x) -> (!x, !x) {
  %gelu = tpo.activate gelu %x : !x
  %a = arith.mulf %gelu, %u : !x
  %relu = tpo.activate relu %u : !x
  %b = arith.mulf %x, %relu : !x
  return %a, %b : !x, !x
}

// CHECK-LABEL: @gated_already
// CHECK-NEXT: %[[GATED:.*]] = tpo.activate sigmoid %arg0, %arg1 :
// CHECK-NEXT: tpo.map (%{{.*}} = %[[GATED]], %{{.*}} = %arg0)
func.func @gated_already(%x: !x, %u: !x) -> !x {
  %gated = tpo.activate sigmoid %x, %u : !x
  %y = arith.mulf %gated, %x : !x
  return %y : !x
}

// CHECK-LABEL: @silu
// CHECK-NEXT: %[[Y:.*]] = tpo.activate silu %arg0, %arg1 :
// CHECK-NEXT: return %[[Y]]
func.func @silu(%x: !x, %u: !x) -> !x {
  %sigmoid = tpo.activate sigmoid %x : !x
  %both = arith.mulf %u, %x : !x
  %y = arith.mulf %sigmoid, %both : !x
  return %y : !x
}

// CHECK-LABEL: @sigmoid_of_another
// CHECK-NEXT: tpo.activate sigmoid %arg1, %arg0 :
func.func @sigmoid_of_another(%x: !x, %u: !x) -> !x {
  %sigmoid = tpo.activate sigmoid %u : !x
  %y = arith.mulf %x, %sigmoid : !x
  return %y : !x
}

// CHECK-LABEL: @new_gelu
// CHECK-NEXT: %[[Y:.*]] = tpo.activate gelu_tanh %arg0 :
// CHECK-NEXT: return %[[Y]]
func.func @new_gelu(%x: !x) -> !x {
  %half = tpo.splat 0.5 : !x
  %half_x = arith.mulf %half, %x : !x
  %three = tpo.splat 3.0 : !x
  %cube = math.powf %x, %three : !x
  %weight = tpo.splat 0.044715 : !x
  %bend = arith.mulf %weight, %cube : !x
  %sum = arith.addf %x, %bend : !x
  %slope = tpo.splat 0.7978845608028654 : !x
  %angle = arith.mulf %slope, %sum : !x
  %tanh = math.tanh %angle : !x
  %one = tpo.splat 1.0 : !x
  %gate = arith.addf %one, %tanh : !x
  %y = arith.mulf %half_x, %gate : !x
  return %y : !x
}

// CHECK-LABEL: @other_cubic
// CHECK-NEXT: tpo.map
// CHECK-NOT: tpo.activate
func.func @other_cubic(%x: !x) -> !x {
  %half = tpo.splat 0.5 : !x
  %half_x = arith.mulf %half, %x : !x
  %three = tpo.splat 3.0 : !x
  %cube = math.powf %x, %three : !x
  %weight = tpo.splat 0.0447 : !x
  %bend = arith.mulf %weight, %cube : !x
  %sum = arith.addf %x, %bend : !x
  %slope = tpo.splat 0.7978845608028654 : !x
  %angle = arith.mulf %slope, %sum : !x
  %tanh = math.tanh %angle : !x
  %one = tpo.splat 1.0 : !x
  %gate = arith.addf %one, %tanh : !x
  %y = arith.mulf %half_x, %gate : !x
  return %y : !x
}

// CHECK-LABEL: @not_halved
// CHECK-NEXT: tpo.map
// CHECK-NOT: tpo.activate
func.func @not_halved(%x: !x) -> !x {
  %half = tpo.splat 0.25 : !x
  %half_x = arith.mulf %half, %x : !x
  %three = tpo.splat 3.0 : !x
  %cube = math.powf %x, %three : !x
  %weight = tpo.splat 0.044715 : !x
  %bend = arith.mulf %weight, %cube : !x
  %sum = arith.addf %x, %bend : !x
  %slope = tpo.splat 0.7978845608028654 : !x
  %angle = arith.mulf %slope, %sum : !x
  %tanh = math.tanh %angle : !x
  %one = tpo.splat 1.0 : !x
  %gate = arith.addf %one, %tanh : !x
  %y = arith.mulf %half_x, %gate : !x
  return %y : !x
}

// CHECK-LABEL: @gate_of_another
// CHECK-NEXT: tpo.map
// CHECK-NOT: tpo.activate
func.func @gate_of_another(%x: !x, %u: !x) -> !x {
  %half = tpo.splat 0.5 : !x
  %half_x = arith.mulf %half, %u : !x
  %three = tpo.splat 3.0 : !x
  %cube = math.powf %x, %three : !x
  %weight = tpo.splat 0.044715 : !x
  %bend = arith.mulf %weight, %cube : !x
  %sum = arith.addf %x, %bend : !x
  %slope = tpo.splat 0.7978845608028654 : !x
  %angle = arith.mulf %slope, %sum : !x
  %tanh = math.tanh %angle : !x
  %one = tpo.splat 1.0 : !x
  %gate = arith.addf %one, %tanh : !x
  %y = arith.mulf %half_x, %gate : !x
  return %y : !x
}

// CHECK-LABEL: @fast_gelu
// CHECK-NEXT: %[[Y:.*]] = tpo.activate gelu_tanh %arg0 :
// CHECK-NEXT: return %[[Y]]
func.func @fast_gelu(%x: !x) -> !x {
  %half = tpo.splat 0.5 : !x
  %one = tpo.splat 1.0 : !x
  %slope = tpo.splat 0.7978845608 : !x
  %weight = tpo.splat 0.044715 : !x
  %half_x = arith.mulf %half, %x : !x
  %line = arith.mulf %x, %slope : !x
  %weighted = arith.mulf %weight, %x : !x
  %square = arith.mulf %weighted, %x : !x
  %bend = arith.addf %one, %square : !x
  %angle = arith.mulf %line, %bend : !x
  %tanh = math.tanh %angle : !x
  %gate = arith.addf %tanh, %one : !x
  %y = arith.mulf %half_x, %gate : !x
  return %y : !x
}

// CHECK-LABEL: @exact_gelu
// CHECK-NEXT: tpo.activate gelu %arg0 :
func.func @exact_gelu(%x: !x) -> !x {
  %root = tpo.splat 1.41421 : !x
  %scaled = arith.divf %x, %root : !x
  %erf = math.erf %scaled : !x
  %one = tpo.splat 1.0 : !x
  %gate = arith.addf %erf, %one : !x
  %twice = arith.mulf %x, %gate : !x
  %two = tpo.splat 2.0 : !x
  %y = arith.divf %twice, %two : !x
  return %y : !x
}

// CHECK-LABEL: @soft_cap
// CHECK-NEXT: %[[Y:.*]] = tpo.soft_cap %arg0 at 3.000000e+01
// CHECK-NEXT: return %[[Y]]
func.func @soft_cap(%x: !x) -> !x {
  %cap = tpo.splat 30.0 : !x
  %scaled = arith.divf %x, %cap : !x
  %tanh = math.tanh %scaled : !x
  %y = arith.mulf %tanh, %cap : !x
  return %y : !x
}

// CHECK-LABEL: @two_caps
// CHECK-NOT: tpo.soft_cap
func.func @two_caps(%x: !x) -> !x {
  %inner = tpo.splat 30.0 : !x
  %scaled = arith.divf %x, %inner : !x
  %tanh = math.tanh %scaled : !x
  %outer = tpo.splat 50.0 : !x
  %y = arith.mulf %tanh, %outer : !x
  return %y : !x
}
