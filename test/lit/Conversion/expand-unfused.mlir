// Ops that fit no larger kernel, and values that are needed in several places, still give the
// unsharded model's results: with one block, cut by rank, and with several blocks.

// RUN: tpo-opt %s --tpo-pipeline="tp=3 max-tokens=200" | tpo-translate --export-plan -o %t.json
// RUN: tpo-run %t.json --lengths 2,5 --check
// RUN: tpo-run %t.json --lengths 31,20 --check
// RUN: tpo-run %t.json --lengths 70,1,80 --shards 60,0,91 --check
// RUN: tpo-opt %s --tpo-pipeline="tp=1 max-tokens=200" | tpo-translate --export-plan -o %t.json
// RUN: tpo-run %t.json --lengths 70,1,80 --check

!x = tensor<?x12xf32>
!wide = tensor<?x24xf32>
!whole = tensor<?x12xf32, #tpo.replicated>

func.func @main(%x: !x, %everywhere: !whole, %sequences: !tpo.sequences)
    -> (!x, !wide, !wide, !whole, !x) attributes {
    tpo.schedules = [#tpo.schedule<serial, up_to = 10>, #tpo.schedule<chunked, up_to = 60>,
                     #tpo.schedule<pipelined, up_to = 200, blocks = [1, 3, 2], align = 4>]} {
  %a = tpo.parameter "a" : tensor<24x12xf32>
  %b = tpo.parameter "b" : tensor<24x12xf32>
  %c = tpo.parameter "c" : tensor<12x24xf32>
  %d = tpo.parameter "d" : tensor<12x24xf32>
  %wideBias = tpo.parameter "wide_bias" : tensor<24xf32>
  %bias = tpo.parameter "bias" : tensor<12xf32>
  %head = tpo.parameter "head" : tensor<4xf32>

  // A result that is also gathered.
  %0 = tpo.add %x, %everywhere : !x, !whole -> !x
  // Only one of two linears on an input has a bias.
  %1 = tpo.linear %0, %a : !x, tensor<24x12xf32> -> !wide
  %2 = tpo.linear %0, %b : !x, tensor<24x12xf32> -> !wide
  %3 = tpo.bias %2, %wideBias : !wide, tensor<24xf32>
  // A result in token order that is read again, and a norm after its rotary.
  %4 = tpo.rotary %1, %sequences head_dim = 4 base = 100.0 : !wide
  %5 = tpo.rms_norm %4, %head epsilon = 1.0e-5 : !wide, tensor<4xf32>
  %6 = tpo.activate relu %3, %4 : !wide
  // Two sums that meet in one add, with the bias after it.
  %7 = tpo.linear %5, %c : !wide, tensor<12x24xf32> -> !x
  %8 = tpo.linear %6, %d : !wide, tensor<12x24xf32> -> !x
  %9 = tpo.add %7, %8 : !x
  %10 = tpo.bias %9, %bias : !x, tensor<12xf32>
  %11 = tpo.activate silu %10 : !x -> !whole
  %12 = tpo.rms_norm %10, %head epsilon = 1.0e-5 : !x, tensor<4xf32>
  return %0, %4, %6, %11, %12 : !x, !wide, !wide, !whole, !x
}
