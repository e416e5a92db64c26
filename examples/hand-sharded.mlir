// All-gather + GEMM, then GEMM + reduce-scatter, with every layout and collective written by hand.
// The compiler checks the layouts against --tp, keeps them, and only schedules the graph.
//
//     tpo compile examples/hand-sharded.mlir --tp 4 --strategy chunked -o sharded.json
//     tpo-run sharded.json --lengths 348 --shards 0,48,300,0 --check

!shard = tensor<?x512xbf16, #tpo.split<0>>
!whole = tensor<?x512xbf16, #tpo.replicated>
!partial = tensor<?x512xbf16, #tpo.partial>
// Ranks take the 2048 inner features in units of 64.
!inner = tensor<?x2048xbf16, #tpo.split<1, unit = 64>>
!column_parallel = tensor<2048x512xbf16, #tpo.split<0, unit = 64>>
!row_parallel = tensor<512x2048xbf16, #tpo.split<1, unit = 64>>

func.func @main(%x: !shard) -> !shard {
  %w1 = tpo.parameter "fc1.weight" : !column_parallel
  %w2 = tpo.parameter "fc2.weight" : !row_parallel

  %gathered = tpo.all_gather %x : !shard -> !whole
  %inner = tpo.linear %gathered, %w1 : !whole, !column_parallel -> !inner
  %activated = tpo.activate gelu %inner : !inner
  %partial = tpo.linear %activated, %w2 : !inner, !row_parallel -> !partial
  %y = tpo.reduce_scatter %partial : !partial -> !shard
  return %y : !shard
}
