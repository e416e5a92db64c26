// A schedule that the user set is kept, and the counts above it are chosen.
// RUN: tpo-opt %s --tpo-choose-schedule=max-tokens=4096 %remarks 2>&1 | FileCheck %s

// A forced strategy replaces it.
// RUN: tpo-opt %s --tpo-choose-schedule="max-tokens=4096 strategy=serial" %remarks 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FORCED
// FORCED: remark: {{.*}}gather: serial from 1 to 4096 tokens: as asked
// FORCED: tpo.schedules = [#tpo.schedule<serial, up_to = 4096>]

// CHECK: remark: {{.*}}gather: pipelined in blocks of 2:5 from 1 to 100 tokens: set by hand; costs
// CHECK: remark: {{.*}}gather: {{.+}} from 101 to
// CHECK: tpo.schedules = [#tpo.schedule<pipelined, up_to = 100, blocks = [2, 5], align = 3>, #tpo.schedule<{{.+}}, up_to = 4096

!shard = tensor<?x64xf32, #tpo.split<0>>
!whole = tensor<?x64xf32, #tpo.replicated>

module attributes {tpo.tp = 2} {
  func.func private @gather(%x: !shard) -> !whole attributes {
      tpo.region,
      tpo.schedules = [#tpo.schedule<pipelined, up_to = 100, blocks = [2, 5], align = 3>]} {
    %0 = tpo.all_gather %x : !shard -> !whole
    return %0 : !whole
  }
  func.func @main(%x: !shard) -> !whole {
    %0 = call @gather(%x) : (!shard) -> !whole
    return %0 : !whole
  }
}
