// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=4 | FileCheck %s
// A graph that has all its layouts passes through.
// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=4 --tpo-shard=tp=4 | FileCheck %s
// RUN: tpo-opt %s --split-input-file --tpo-shard=tp=1 | FileCheck %s

// CHECK:       module attributes {tpo.tp = {{[14]}} : i64}
// CHECK-LABEL: @column_then_row(%arg0: tensor<?x8xf32, #tpo.split<0>>) -> tensor<?x8xf32, #tpo.split<0>>
// CHECK-NEXT:  %[[X:.*]] = tpo.all_gather %arg0
// CHECK-NEXT:  tpo.parameter "up" : tensor<16x8xf32, #tpo.split<0>>
// CHECK-NEXT:  tpo.parameter "up_bias" : tensor<16xf32, #tpo.split<0>>
// CHECK-NEXT:  tpo.parameter "down" : tensor<8x16xf32, #tpo.split<1>>
// CHECK-NEXT:  tpo.parameter "down_bias" : tensor<8xf32, #tpo.replicated>
// CHECK-NEXT:  tpo.linear %[[X]], {{.*}} -> tensor<?x16xf32, #tpo.split<1>>
// CHECK-NEXT:  tpo.bias
// CHECK-NEXT:  %[[P:.*]] = tpo.linear {{.*}} -> tensor<?x8xf32, #tpo.partial>
// CHECK-NEXT:  %[[SUM:.*]] = tpo.all_reduce %[[P]]
// CHECK-NEXT:  %[[BIASED:.*]] = tpo.bias %[[SUM]]
// CHECK-NEXT:  %[[MINE:.*]] = tpo.local_rows %[[BIASED]]
// CHECK-NEXT:  tpo.add %arg0, %[[MINE]] : tensor<?x8xf32, #tpo.split<0>>
func.func @column_then_row(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %up = tpo.parameter "up" : tensor<16x8xf32>
  %up_bias = tpo.parameter "up_bias" : tensor<16xf32>
  %down = tpo.parameter "down" : tensor<8x16xf32>
  %down_bias = tpo.parameter "down_bias" : tensor<8xf32>
  %0 = tpo.linear %x, %up : tensor<?x8xf32>, tensor<16x8xf32> -> tensor<?x16xf32>
  %1 = tpo.bias %0, %up_bias : tensor<?x16xf32>, tensor<16xf32>
  %2 = tpo.linear %1, %down : tensor<?x16xf32>, tensor<8x16xf32> -> tensor<?x8xf32>
  %3 = tpo.bias %2, %down_bias : tensor<?x8xf32>, tensor<8xf32>
  %4 = tpo.add %x, %3 : tensor<?x8xf32>
  return %4 : tensor<?x8xf32>
}

// -----

// CHECK-LABEL: @result_stays_split_by_features
// CHECK-SAME:  -> tensor<?x16xf32, #tpo.split<1>>
func.func @result_stays_split_by_features(%x: tensor<?x8xf32>) -> tensor<?x16xf32> {
  %w = tpo.parameter "w" : tensor<16x8xf32>
  %0 = tpo.linear %x, %w : tensor<?x8xf32>, tensor<16x8xf32> -> tensor<?x16xf32>
  return %0 : tensor<?x16xf32>
}

// -----

// CHECK-LABEL: @norm_needs_whole_rows
// CHECK-NEXT:  tpo.parameter "w" : tensor<16x8xf32, #tpo.replicated>
// CHECK-NEXT:  tpo.parameter
// CHECK-NEXT:  tpo.linear %arg0, {{.*}} -> tensor<?x16xf32, #tpo.split<0>>
// CHECK-NEXT:  tpo.rms_norm
// CHECK-NEXT:  return
func.func @norm_needs_whole_rows(%x: tensor<?x8xf32>) -> tensor<?x16xf32> {
  %w = tpo.parameter "w" : tensor<16x8xf32>
  %scale = tpo.parameter "scale" : tensor<16xf32>
  %0 = tpo.linear %x, %w : tensor<?x8xf32>, tensor<16x8xf32> -> tensor<?x16xf32>
  %1 = tpo.rms_norm %0, %scale epsilon = 1.0e-5 : tensor<?x16xf32>, tensor<16xf32>
  return %1 : tensor<?x16xf32>
}

// -----

// CHECK-LABEL: @shortcut_gives_way_to_a_pair
// CHECK-DAG:   tpo.parameter "shortcut" : tensor<8x8xf32, #tpo.replicated>
// CHECK-DAG:   tpo.parameter "up" : tensor<16x8xf32, #tpo.split<0>>
// CHECK-DAG:   tpo.parameter "down" : tensor<8x16xf32, #tpo.split<1>>
func.func @shortcut_gives_way_to_a_pair(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %shortcut = tpo.parameter "shortcut" : tensor<8x8xf32>
  %up = tpo.parameter "up" : tensor<16x8xf32>
  %down = tpo.parameter "down" : tensor<8x16xf32>
  %0 = tpo.linear %x, %shortcut : tensor<?x8xf32>, tensor<8x8xf32> -> tensor<?x8xf32>
  %1 = tpo.linear %x, %up : tensor<?x8xf32>, tensor<16x8xf32> -> tensor<?x16xf32>
  %2 = tpo.linear %1, %down : tensor<?x16xf32>, tensor<8x16xf32> -> tensor<?x8xf32>
  %3 = tpo.add %0, %2 : tensor<?x8xf32>
  return %3 : tensor<?x8xf32>
}

// -----

// CHECK-LABEL: @one_parameter_in_two_layouts
// CHECK-DAG:   %[[COLUMN:.*]] = tpo.parameter "w" : tensor<8x8xf32, #tpo.split<0>>
// CHECK-DAG:   %[[ROW:.*]] = tpo.parameter "w" : tensor<8x8xf32, #tpo.split<1>>
// CHECK:       tpo.linear %{{.*}}, %[[COLUMN]]
// CHECK:       tpo.linear %{{.*}}, %[[ROW]]
func.func @one_parameter_in_two_layouts(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %w = tpo.parameter "w" : tensor<8x8xf32>
  %0 = tpo.linear %x, %w : tensor<?x8xf32>, tensor<8x8xf32> -> tensor<?x8xf32>
  %1 = tpo.linear %0, %w : tensor<?x8xf32>, tensor<8x8xf32> -> tensor<?x8xf32>
  return %1 : tensor<?x8xf32>
}

// -----

// CHECK-LABEL: @partial_sums_share_a_reduction
// CHECK-NOT:   tpo.all_reduce
// CHECK:       %[[SUM:.*]] = tpo.add {{.*}} : tensor<?x8xf32, #tpo.partial>
// CHECK-NEXT:  tpo.all_reduce %[[SUM]]
func.func @partial_sums_share_a_reduction(%x: tensor<?x16xf32, #tpo.split<1>>, %y: tensor<?x16xf32, #tpo.split<1>>) -> tensor<?x8xf32> {
  %w = tpo.parameter "w" : tensor<8x16xf32>
  %0 = tpo.linear %x, %w : tensor<?x16xf32, #tpo.split<1>>, tensor<8x16xf32> -> tensor<?x8xf32>
  %1 = tpo.linear %y, %w : tensor<?x16xf32, #tpo.split<1>>, tensor<8x16xf32> -> tensor<?x8xf32>
  %2 = tpo.add %0, %1 : tensor<?x8xf32>
  return %2 : tensor<?x8xf32>
}

// -----

// CHECK-LABEL: @written_layouts_are_kept
// CHECK-SAME:  (%arg0: tensor<?x8xf32, #tpo.replicated>) -> tensor<?x8xf32, #tpo.replicated>
// CHECK-NOT:   tpo.all_gather
// CHECK:       tpo.parameter "up" : tensor<16x8xf32, #tpo.split<0, unit = 4>>
// CHECK:       %[[SUM:.*]] = tpo.all_reduce
// CHECK-NEXT:  return %[[SUM]]
func.func @written_layouts_are_kept(%x: tensor<?x8xf32, #tpo.replicated>) -> tensor<?x8xf32, #tpo.replicated> {
  %up = tpo.parameter "up" : tensor<16x8xf32>
  %down = tpo.parameter "down" : tensor<8x16xf32, #tpo.split<1, unit = 4>>
  %0 = tpo.linear %x, %up : tensor<?x8xf32, #tpo.replicated>, tensor<16x8xf32> -> tensor<?x16xf32>
  %1 = tpo.linear %0, %down : tensor<?x16xf32>, tensor<8x16xf32, #tpo.split<1, unit = 4>> -> tensor<?x8xf32, #tpo.replicated>
  return %1 : tensor<?x8xf32, #tpo.replicated>
}

// -----

// The one KV head is as wide as its norm, and every rank holds a copy of it.
// CHECK-LABEL: @heads_set_the_unit
// CHECK-SAME:  %arg1: tensor<?x16xf32, #tpo.split<1, unit = 4>>
// CHECK:       tpo.parameter "k" : tensor<4x8xf32, #tpo.split<0, unit = 4>>
// CHECK-NEXT:  tpo.parameter "k_norm" : tensor<4xf32, #tpo.replicated>
// CHECK:       tpo.attention {{.*}} : tensor<?x16xf32, #tpo.split<1, unit = 4>>, tensor<?x4xf32, #tpo.split<1, unit = 4>>
func.func @heads_set_the_unit(%x: tensor<?x8xf32>, %q: tensor<?x16xf32>, %s: !tpo.sequences) -> tensor<?x16xf32> {
  %w = tpo.parameter "k" : tensor<4x8xf32>
  %scale = tpo.parameter "k_norm" : tensor<4xf32>
  %0 = tpo.linear %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  %k = tpo.rms_norm %0, %scale epsilon = 1.0e-5 : tensor<?x4xf32>, tensor<4xf32>
  %1 = tpo.attention %q, %k, %0, %s head_dim = 4 : tensor<?x16xf32>, tensor<?x4xf32>
  return %1 : tensor<?x16xf32>
}
