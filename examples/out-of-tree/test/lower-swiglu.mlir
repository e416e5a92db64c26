// RUN: example-opt %s --example-lower-swiglu | FileCheck %s

// What it leaves can be sharded, differentiated and run.
// RUN: example-opt %s --example-lower-swiglu --tpo-pipeline="tp=2 max-tokens=64 mode=train" \
// RUN:   | tpo-translate --export-plan -o %t.json
// RUN: tpo-run %t.json --device cpu --lengths 7,30 --check

// CHECK: func.func @main(%[[X:.+]]: tensor
// CHECK: %[[W_GATE:.+]] = tpo.parameter "gate"
// CHECK: %[[W_UP:.+]] = tpo.parameter "up"
// CHECK: %[[W_DOWN:.+]] = tpo.parameter "down"
// CHECK-NEXT: %[[GATE:.+]] = tpo.linear %[[X]], %[[W_GATE]] {{.*}} -> tensor<?x96xf32>
// CHECK-NEXT: %[[UP:.+]] = tpo.linear %[[X]], %[[W_UP]]
// CHECK-NEXT: %[[GATED:.+]] = tpo.activate silu %[[GATE]], %[[UP]]
// CHECK-NEXT: %[[Y:.+]] = tpo.linear %[[GATED]], %[[W_DOWN]]
// CHECK-NEXT: return %[[Y]]
func.func @main(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %gate = tpo.parameter "gate" : tensor<96x64xf32>
  %up = tpo.parameter "up" : tensor<96x64xf32>
  %down = tpo.parameter "down" : tensor<64x96xf32>
  %y = example.swiglu %x, %gate, %up, %down : tensor<?x64xf32>, tensor<96x64xf32>, tensor<64x96xf32>
  return %y : tensor<?x64xf32>
}
