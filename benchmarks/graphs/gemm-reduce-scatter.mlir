// GEMM + reduce-scatter, in the shape that Flux publishes: GPT-3's second MLP layer.

!inner = tensor<?x49152xbf16, #tpo.split<1, unit = 64>>
!partial = tensor<?x12288xbf16, #tpo.partial>
!shard = tensor<?x12288xbf16, #tpo.split<0>>
!weight = tensor<12288x49152xbf16, #tpo.split<1, unit = 64>>

func.func @main(%x: !inner) -> !shard {
  %weight = tpo.parameter "fc2.weight" : !weight
  %partial = tpo.linear %x, %weight : !inner, !weight -> !partial
  %y = tpo.reduce_scatter %partial : !partial -> !shard
  return %y : !shard
}
