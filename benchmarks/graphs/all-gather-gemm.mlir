// All-gather + GEMM, in the shape that Flux publishes: GPT-3's first MLP layer.

!shard = tensor<?x12288xbf16, #tpo.split<0>>
!whole = tensor<?x12288xbf16, #tpo.replicated>
!inner = tensor<?x49152xbf16, #tpo.split<1, unit = 64>>
!weight = tensor<49152x12288xbf16, #tpo.split<0, unit = 64>>

func.func @main(%x: !shard) -> !inner {
  %weight = tpo.parameter "fc1.weight" : !weight
  %gathered = tpo.all_gather %x : !shard -> !whole
  %y = tpo.linear %gathered, %weight : !whole, !weight -> !inner
  return %y : !inner
}
