// RUN: tpo-opt %s --tpo-shard=tp=2 --tpo-absorb-adapters -o %t.mlir
// RUN: FileCheck %s --input-file %t.mlir --implicit-check-not=tpo.add \
// RUN:   --implicit-check-not=tpo.scale --implicit-check-not=tpo.all_

// The result is a graph like any other, whose reference spells the sums out again.
// RUN: tpo compile %t.mlir --tp 2 --mode train --max-tokens 64 -o %t.json
// RUN: tpo-run %t.json --device cpu --lengths 7,30 --check

// The adapters of --lora-rank train with every schedule.
// DEFINE: %{options} =
// DEFINE: %{run} = tpo compile %S/../Inputs/model.json --lora-rank 4 --tp 2 --mode train \
// DEFINE:   --max-tokens 128 %{options} -o %t.json \
// DEFINE:   && tpo-run %t.json --device cpu --lengths 1 --lengths 7,80,41 --check
// RUN: %{run}
// REDEFINE: %{options} = --strategy pipelined --recompute full
// RUN: %{run}
// REDEFINE: %{options} = --strategy chunked --regather
// RUN: %{run}
// REDEFINE: %{options} = --strategy direct --dtype bf16
// RUN: %{run}
// RUN: FileCheck %s --input-file %t.json --check-prefix=PLAN
// PLAN: "adapted_gemm"{{.*}}"up2"{{.*}}"scale"
// PLAN: "adapted_gemm"{{.*}}"up2"{{.*}}"transposes_weight"{{.*}}"scale"

// CHECK: %[[X:.*]] = tpo.all_gather
// CHECK: %[[LOW:.*]] = tpo.linear %[[X]], %{{.*}} times 2.0{{.*}} -> tensor<?x4xf32, #tpo.replicated>
// CHECK: %[[UPDATE:.*]] = tpo.linear %[[LOW]], %{{[0-9a-z_A-Z.]*}} stack
// CHECK: tpo.linear %[[X]], %{{.*}} plus %[[UPDATE]]
// CHECK: %[[INNER:.*]] = tpo.activate
// CHECK: %[[LOW:.*]] = tpo.linear %[[INNER]], {{.*}} -> tensor<?x4xf32, #tpo.partial>
// CHECK: %[[UPDATE:.*]] = tpo.linear %[[LOW]], {{.*}} -> tensor<?x64xf32, #tpo.partial>
// CHECK: %[[SUM:.*]] = tpo.linear %[[INNER]], %{{.*}} plus %[[UPDATE]]
// CHECK: tpo.all_reduce %[[SUM]]
!h = tensor<?x64xf32>
!i = tensor<?x256xf32>
!r = tensor<?x4xf32>
func.func @main(%x: !h) -> !h {
  %w1 = tpo.parameter "up" frozen : tensor<256x64xf32, #tpo.split<0>>
  %a1 = tpo.parameter "up.A" : tensor<4x64xf32>
  %b1 = tpo.parameter "up.B" : tensor<256x4xf32>
  %w2 = tpo.parameter "down" frozen : tensor<64x256xf32, #tpo.split<1>>
  %a2 = tpo.parameter "down.A" : tensor<4x256xf32>
  %b2 = tpo.parameter "down.B" : tensor<64x4xf32>
  %0 = tpo.linear %x, %w1 : !h, tensor<256x64xf32, #tpo.split<0>> -> !i
  %1 = tpo.linear %x, %a1 : !h, tensor<4x64xf32> -> !r
  %2 = tpo.linear %1, %b1 : !r, tensor<256x4xf32> -> !i
  %3 = tpo.scale %2 by 2.0 : (!i) -> !i
  %4 = tpo.add %0, %3 : !i
  %5 = tpo.activate gelu %4 : !i
  %6 = tpo.linear %5, %w2 : !i, tensor<64x256xf32, #tpo.split<1>> -> !h
  %7 = tpo.linear %5, %a2 : !i, tensor<4x256xf32> -> !r
  %8 = tpo.linear %7, %b2 : !r, tensor<64x4xf32> -> !h
  %9 = tpo.add %6, %8 : !h
  return %9 : !h
}
