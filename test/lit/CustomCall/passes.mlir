// RUN: tpo-opt %s --tpo-shard=tp=2 --tpo-decompose-all-reduce --tpo-differentiate --tpo-form-regions \
// RUN:   | tpo-opt | FileCheck %s

// A call that mixes tokens stands between two regions. One with no rule runs on the rank's own rows.
// CHECK: tpo.label = "before conv"
// CHECK: func.func private @custom_call0
// CHECK-NEXT: tpo.custom_call "conv"({{.*}}) {flops_per_row = 512 : i64, rule = #tpo.sharding_rule<(split<1>, split<0>) -> split<1>, unit = 8, mixes_tokens>}
// CHECK-SAME: -> tensor<?x64xbf16, #tpo.split<1, unit = 8>>
// CHECK: tpo.label = "after conv"
// CHECK: tpo.reduce_scatter
// CHECK-NEXT: tpo.custom_call "pair"
// CHECK-SAME: -> (tensor<?x32xbf16, #tpo.split<0>>, tensor<?x4xbf16, #tpo.split<0>>)

// CHECK: tpo.custom_call_grad "pair"({{.*}}) {opaque = "text", used = array<i1: true, false>}
// CHECK: func.func private @custom_call_grad0
// CHECK-NEXT: tpo.custom_call_grad "conv"({{.*}}) {flops_per_row = 1024 : i64, mixes_tokens, used = array<i1: true>}

// RUN: tpo-opt %s --tpo-pipeline="tp=2 max-tokens=4096 strategy=fused" %remarks 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FUSED
// FUSED: a custom call could deadlock with a kernel that spins on a flag

!h = tensor<?x32xbf16>
!i = tensor<?x64xbf16>

func.func @main(%x: !h) -> !h {
  %w_up = tpo.parameter "up" : tensor<64x32xbf16>
  %taps = tpo.parameter "taps" : tensor<64x4xbf16>
  %w_down = tpo.parameter "down" : tensor<32x64xbf16>
  %0 = tpo.linear %x, %w_up : !h, tensor<64x32xbf16> -> !i
  %1 = tpo.custom_call "conv"(%0, %taps) {
      rule = #tpo.sharding_rule<(split<1>, split<0>) -> split<1>, unit = 8, mixes_tokens>,
      flops_per_row = 512
  } : (!i, tensor<64x4xbf16>) -> !i
  %2 = tpo.linear %1, %w_down : !i, tensor<32x64xbf16> -> !h
  %3:2 = tpo.custom_call "pair"(%2) {opaque = "text"} : (!h) -> (!h, tensor<?x4xbf16>)
  return %3#0 : !h
}
