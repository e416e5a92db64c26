// RUN: example-opt %s --tpo-pipeline="tp=3 max-tokens=96" -o %t.mlir
// RUN: FileCheck %s < %t.mlir

// The first block is gathered peer by peer, and the last is scattered so.
// CHECK: sched.variant edges up_to 96 blocks [1, 1]
// CHECK-DAG: sched.send <block 0 of own> {{.*}} to [1]
// CHECK-DAG: sched.send <block 0 of own> {{.*}} to [2]
// CHECK-DAG: sched.send <block 1 of own> {{.*}} to [1, 2]
// CHECK-DAG: sched.send <block 0 of receiver> {{.*}} to [1, 2]
// CHECK-DAG: sched.send <block 1 of receiver> {{.*}} to [1]
// CHECK-DAG: sched.send <block 1 of receiver> {{.*}} to [2]

// The stock runtime gives the unsharded graph's results, on uneven shards too.
// RUN: tpo-translate --export-plan %t.mlir -o %t.json
// RUN: tpo-run %t.json --device cpu --lengths 7,60 --shards 0,50,17 --check

// So it does in training, with the strategy asked for by name.
// RUN: example-opt %s --tpo-pipeline="tp=3 max-tokens=256 mode=train strategy=edges" \
// RUN:   | tpo-translate --export-plan -o %t.json
// RUN: grep -c '"strategy": "edges"' %t.json
// RUN: tpo-run %t.json --device cpu --lengths 7,230 --check

!hidden = tensor<?x32xf32>
!inner = tensor<?x48xf32>

func.func @main(%x: !hidden) -> !hidden
    attributes {tpo.schedules = [#tpo.schedule<edges, up_to = 96, blocks = [1, 1]>]} {
  %w1 = tpo.parameter "fc1" : tensor<48x32xf32>
  %w2 = tpo.parameter "fc2" : tensor<32x48xf32>
  %0 = tpo.linear %x, %w1 : !hidden, tensor<48x32xf32> -> !inner
  %1 = tpo.activate gelu %0 : !inner
  %2 = tpo.linear %1, %w2 : !inner, tensor<32x48xf32> -> !hidden
  return %2 : !hidden
}
