// RUN: tpo-opt %s --tpo-pipeline="tp=3 max-tokens=96 mode=train" | tpo-translate --export-plan -o %t.json

// The results, and the gradients of the input and of every parameter, are the unsharded graph's.
// RUN: tpo-run %t.json --targets %targets --lengths 7,60 --shards 0,50,17 --lengths 90 --shards 30,30,30 \
// RUN:   --check --trace %t.trace

// Rank 0 ran the kernel on each block, after that block's rows were gathered and before they were
// scattered; and likewise its gradient.
// RUN: grep '"pid":0.*"block":0' %t.trace | FileCheck %s
// RUN: grep '"pid":0.*"block":1' %t.trace | FileCheck %s
// RUN: grep '"pid":0.*"block":2' %t.trace | FileCheck %s
// CHECK: "name":"send"
// CHECK: "name":"custom_call"
// CHECK: "name":"send"
// CHECK: "name":"custom_call_grad"
// CHECK: "name":"send"

// --check takes the backward function at its word, so this holds it to finite differences.
// RUN: swish-slopes

!hidden = tensor<?x32xf32>
!inner = tensor<?x48xf32>

func.func @main(%x: !hidden) -> !hidden
    attributes {tpo.schedules = [#tpo.schedule<pipelined, up_to = 96, blocks = [1, 1, 1]>]} {
  %w1 = tpo.parameter "fc1" : tensor<48x32xf32>
  %beta = tpo.parameter "beta" : tensor<48xf32>
  %w2 = tpo.parameter "fc2" : tensor<32x48xf32>
  %0 = tpo.linear %x, %w1 : !hidden, tensor<48x32xf32> -> !inner
  %1 = tpo.custom_call "example.swish"(%0, %beta) {
      rule = #tpo.sharding_rule<(split<1>, split<0>) -> split<1>>
  } : (!inner, tensor<48xf32>) -> !inner
  %2 = tpo.linear %1, %w2 : !inner, tensor<32x48xf32> -> !hidden
  return %2 : !hidden
}
