// RUN: tpo-opt %s --tpo-expand-schedule | FileCheck %s
// RUN: tpo-opt %s --tpo-expand-schedule --mlir-print-debuginfo --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefix=LOCATIONS

// The steps are correct as they stand, before lanes make them overlap.
// RUN: tpo-opt %s --tpo-expand-schedule --sched-layout-workspace --sched-check

// CHECK: sched.plan "graph" tp 3 dtype f32 max_tokens 300 max_shard_rows 150 cluster "h200"

// CHECK: sched.function {{.*}} inputs(%[[IN:[^:]+]]: {{.*}} outputs(%[[OUT:[^:]+]]:
// CHECK-LABEL: sched.variant serial up_to 10 {
// CHECK: sched.launch copy <block 0 of own> input(%[[IN]] {{.*}}) output(%[[ALL:[^ ]+]]
// CHECK-NEXT: sched.collective <block 0 of own> source(%[[ALL]] {{.*}}) destination(%[[ALL]]
// CHECK-NEXT: sched.launch gemm <block 0 of all> input(%[[ALL]]
// CHECK-NEXT: sched.launch gemm <block 0 of all>
// CHECK-NEXT: sched.collective <block 0 of receiver>
// CHECK-NEXT: sched.launch reduce_add_norm <block 0 of own> {{.*}} inbox({{.*}}) sum(%[[OUT]] :
// CHECK-NEXT: }

// CHECK-LABEL: sched.variant chunked up_to 100 {
// CHECK: %[[COPIED:.+]] = sched.launch copy
// CHECK-NEXT: sched.signal flag 0 to [1, 2]
// CHECK-NEXT: %[[READY:.+]] = sched.wait flag 0 from [1, 2]
// CHECK-NEXT: sched.send <block 0 of own> {{.*}} to [1] after(%[[COPIED]], %[[READY]])
// CHECK-NEXT: sched.signal flag 1 to [1]
// CHECK-NEXT: sched.send <block 0 of own> {{.*}} to [2]
// CHECK-NEXT: sched.signal flag 1 to [2]
// CHECK-NEXT: %[[FIRST:.+]] = sched.wait flag 1 from [2]
// CHECK-NEXT: %[[SECOND:.+]] = sched.wait flag 1 from [1]
// CHECK-NEXT: sched.launch gemm <block 0 of own> {{.*}} after(%[[COPIED]])
// CHECK-NEXT: sched.launch gemm <block 0 of peer 2> {{.*}} after(%[[FIRST]])
// CHECK-NEXT: sched.launch gemm <block 0 of peer 1> {{.*}} after(%[[SECOND]])
// CHECK-NEXT: %[[ONE:.+]] = sched.launch gemm <block 0 of peer 1>
// CHECK-NEXT: %[[TWO:.+]] = sched.launch gemm <block 0 of peer 2>
// CHECK-NEXT: %[[OWN:.+]] = sched.launch gemm <block 0 of own>
// CHECK-NEXT: sched.send <block 0 of receiver> {{.*}} to [1] after(%[[ONE]], %[[READY]])
// CHECK-NEXT: sched.signal flag 2 to [1]
// CHECK-NEXT: sched.send <block 0 of receiver> {{.*}} to [2] after(%[[TWO]], %[[READY]])
// CHECK-NEXT: sched.signal flag 2 to [2]
// CHECK-NEXT: %[[ARRIVED:.+]] = sched.wait flag 2 from [1, 2]
// CHECK-NEXT: sched.launch reduce_add_norm {{.*}} after(%[[OWN]], %[[ARRIVED]])

// The last schedule is cut off at the capacity.
// CHECK-LABEL: sched.variant pipelined up_to 300 blocks [1, 3] align 4 {
// CHECK: sched.send <block 0 of own> {{.*}} to [1, 2]
// CHECK-NEXT: sched.signal flag 1 to [1, 2]
// CHECK-NEXT: %[[FIRST:.+]] = sched.wait flag 1 from [1, 2]
// CHECK-NEXT: sched.send <block 1 of own> {{.*}} to [1, 2]
// CHECK-NEXT: sched.signal flag 2 to [1, 2]
// CHECK-NEXT: %[[SECOND:.+]] = sched.wait flag 2 from [1, 2]
// CHECK-NEXT: sched.launch gemm <block 0 of all> {{.*}} after(%{{[0-9]+}}, %[[FIRST]])
// CHECK-NEXT: sched.launch gemm <block 1 of all> {{.*}} after(%{{[0-9]+}}, %[[SECOND]])
// CHECK: sched.launch reduce_add_norm <block 0 of own>
// CHECK-NEXT: sched.launch reduce_add_norm <block 1 of own>

// Both calls share one function and one copy of each weight.
// CHECK: %[[X:.+]] = sched.tensor input "x"
// CHECK-NEXT: %[[Y:.+]] = sched.tensor output "output0"
// CHECK-NEXT: %[[BETWEEN:.+]] = sched.tensor temporary
// CHECK-NEXT: %[[UP:.+]] = sched.weight ["up"]
// CHECK-NEXT: %[[DOWN:.+]] = sched.weight ["down"]
// CHECK-NEXT: sched.call @mlp(%[[X]], %[[BETWEEN]], %[[UP]], %[[DOWN]])
// CHECK-NEXT: sched.call @mlp(%[[BETWEEN]], %[[Y]], %[[UP]], %[[DOWN]])

!shard = tensor<?x8xf32, #tpo.split<0>>
!whole = tensor<?x8xf32, #tpo.replicated>
!wide = tensor<?x24xf32, #tpo.split<1>>
!partial = tensor<?x8xf32, #tpo.partial>
!up = tensor<24x8xf32, #tpo.split<0>>
!down = tensor<8x24xf32, #tpo.split<1>>

module attributes {tpo.tp = 3, tpo.max_tokens = 300, tpo.cluster = "h200"} {
  func.func private @mlp(%x: !shard, %up: !up, %down: !down) -> !shard attributes {
      tpo.region,
      tpo.schedules = [#tpo.schedule<serial, up_to = 10>, #tpo.schedule<chunked, up_to = 100>,
                       #tpo.schedule<pipelined, up_to = 1000, blocks = [1, 3], align = 4>]} {
    %0 = tpo.all_gather %x : !shard -> !whole
    // LOCATIONS: sched.launch gemm {{.*}} loc("{{.*}}":[[#@LINE+1]]:10)
    %1 = tpo.linear %0, %up : !whole, !up -> !wide
    %2 = tpo.linear %1, %down : !wide, !down -> !partial
    // LOCATIONS: sched.launch reduce_add_norm {{.*}} loc("{{.*}}":[[#@LINE+1]]:10)
    %3 = tpo.reduce_scatter %2 : !partial -> !shard
    return %3 : !shard
  }
  func.func @main(%x: !shard {tpo.name = "x"}) -> !shard {
    %up = tpo.parameter "up" : !up
    %down = tpo.parameter "down" : !down
    %0 = call @mlp(%x, %up, %down) : (!shard, !up, !down) -> !shard
    %1 = call @mlp(%0, %up, %down) : (!shard, !up, !down) -> !shard
    return %1 : !shard
  }
}
