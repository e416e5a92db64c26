// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=2 --tpo-form-regions | FileCheck %s
// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=2 --tpo-form-regions \
// RUN:   | tpo-opt --split-input-file --tpo-shard=tp=2 --tpo-form-regions | FileCheck %s

// CHECK-LABEL: @no_attention
// CHECK-NOT:   tpo.schedules
// CHECK-NEXT:    %[[B:.*]] = tpo.parameter "b"
// CHECK-NEXT:    %[[Y:.*]] = call @region0(%arg0, %[[B]])
// CHECK-NEXT:    return %[[Y]]
// CHECK:       func.func private @region0
// CHECK-SAME:  tpo.label = "the whole graph", tpo.region
// CHECK-SAME:  tpo.schedules = [#tpo.schedule<serial, up_to = 64>]
// CHECK-NEXT:    tpo.bias %arg0, %arg1
// CHECK-NEXT:    tpo.bias %0, %arg1
// CHECK-NEXT:    return %1
func.func @no_attention(%x: tensor<?x8xf32>) -> tensor<?x8xf32>
    attributes {tpo.schedules = [#tpo.schedule<serial, up_to = 64>]} {
  %b = tpo.parameter "b" : tensor<8xf32>
  %dead = tpo.activate relu %x : tensor<?x8xf32>
  %0 = tpo.bias %x, %b : tensor<?x8xf32>, tensor<8xf32>
  %1 = tpo.bias %0, %b : tensor<?x8xf32>, tensor<8xf32>
  return %1 : tensor<?x8xf32>
}

// -----

// CHECK-LABEL: @parallel_attentions
// CHECK-NEXT:    %[[A:.*]] = call @attention0(%arg0, %arg2)
// CHECK-NEXT:    %[[B:.*]] = call @attention0(%arg1, %arg2)
// CHECK-NEXT:    %[[C:.*]] = call @attention1(%arg1, %arg2)
// CHECK-NEXT:    %[[SUM:.*]] = call @region0(%[[A]], %[[B]])
// CHECK-NEXT:    return %[[SUM]], %[[C]]
// CHECK:       private @attention0{{.*}} {tpo.attention, tpo.label = "attention (2 calls)"}
// CHECK:       private @attention1{{.*}} {tpo.attention, tpo.label = "attention"}
// CHECK:       private @region0{{.*}} {tpo.label = "after the last attention", tpo.region}
func.func @parallel_attentions(%x: tensor<?x8xf32>, %y: tensor<?x8xf32>, %s: !tpo.sequences)
    -> (tensor<?x8xf32>, tensor<?x8xf32>) {
  %0 = tpo.attention %x, %x, %x, %s head_dim = 4 : tensor<?x8xf32>, tensor<?x8xf32>
  %1 = tpo.attention %y, %y, %y, %s head_dim = 4 : tensor<?x8xf32>, tensor<?x8xf32>
  %2 = tpo.add %0, %1 : tensor<?x8xf32>
  %3 = tpo.attention %y, %y, %y, %s head_dim = 4 window = 2 : tensor<?x8xf32>, tensor<?x8xf32>
  return %2, %3 : tensor<?x8xf32>, tensor<?x8xf32>
}

// -----

// The MLP's partial sum could be ready before attention, but is added to one that is not.
// CHECK-LABEL: @partial_sums_stay_inside_a_region
// CHECK:       private @region0
// CHECK-NOT:   #tpo.partial
// CHECK:       private @region1
// CHECK-COUNT-2: tpo.linear {{.*}} -> tensor<?x8xf32, #tpo.partial>
// CHECK-NEXT:  tpo.add
// CHECK-NEXT:  tpo.all_reduce
func.func @partial_sums_stay_inside_a_region(%x: tensor<?x8xf32>, %s: !tpo.sequences)
    -> tensor<?x8xf32> {
  %in = tpo.parameter "in" : tensor<16x8xf32>
  %out = tpo.parameter "out" : tensor<8x16xf32>
  %0 = tpo.linear %x, %in : tensor<?x8xf32>, tensor<16x8xf32> -> tensor<?x16xf32>
  %1 = tpo.linear %0, %out : tensor<?x16xf32>, tensor<8x16xf32> -> tensor<?x8xf32>
  %2 = tpo.attention %0, %0, %0, %s head_dim = 4 : tensor<?x16xf32>, tensor<?x16xf32>
  %3 = tpo.linear %2, %out : tensor<?x16xf32>, tensor<8x16xf32> -> tensor<?x8xf32>
  %4 = tpo.add %1, %3 : tensor<?x8xf32>
  return %4 : tensor<?x8xf32>
}
