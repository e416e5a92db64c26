// A strategy's name is open in the IR. Only the passes that make steps must know it.
// RUN: tpo-opt %s | FileCheck %s --check-prefix=KEPT
// RUN: not tpo-opt %s --tpo-pipeline="tp=2 max-tokens=8" 2>&1 | FileCheck %s

// KEPT: #tpo.schedule<ring, up_to = 8, blocks = [1, 2]>
// CHECK: error: unknown strategy 'ring'; use serial, chunked, pipelined, fused or direct
func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32>
    attributes {tpo.schedules = [#tpo.schedule<ring, up_to = 8, blocks = [1, 2]>]} {
  %y = tpo.activate relu %x : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
