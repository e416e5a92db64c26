// A BERT layer, with attention in both directions, trains and matches its reference.
// RUN: tpo compile %s --tp 4 --mode train --max-tokens 512 -o %t.json
// RUN: tpo-run %t.json --device cpu --check --lengths 300,1,70 | FileCheck %s
// CHECK: Correct

!h = tensor<?x64xf32>
!wide = tensor<?x256xf32>
!square = tensor<64x64xf32>
!vector = tensor<64xf32>

func.func @main(%x: !h, %sequences: !tpo.sequences) -> !h {
  %wq = tpo.parameter "q.weight" : !square
  %bq = tpo.parameter "q.bias" : !vector
  %q0 = tpo.linear %x, %wq : !h, !square -> !h
  %q = tpo.bias %q0, %bq : !h, !vector
  %wk = tpo.parameter "k.weight" : !square
  %bk = tpo.parameter "k.bias" : !vector
  %k0 = tpo.linear %x, %wk : !h, !square -> !h
  %k = tpo.bias %k0, %bk : !h, !vector
  %wv = tpo.parameter "v.weight" : !square
  %bv = tpo.parameter "v.bias" : !vector
  %v0 = tpo.linear %x, %wv : !h, !square -> !h
  %v = tpo.bias %v0, %bv : !h, !vector
  %heads = tpo.attention %q, %k, %v, %sequences head_dim = 16 {causal = false} : !h, !h
  %wo = tpo.parameter "o.weight" : !square
  %bo = tpo.parameter "o.bias" : !vector
  %o0 = tpo.linear %heads, %wo : !h, !square -> !h
  %o = tpo.bias %o0, %bo : !h, !vector
  %sum1 = tpo.add %x, %o : !h
  %w1 = tpo.parameter "norm1.weight" : !vector
  %b1 = tpo.parameter "norm1.bias" : !vector
  %middle = tpo.layer_norm %sum1, %w1, %b1 epsilon = 1.0e-5 : !h, !vector

  %wup = tpo.parameter "up.weight" : tensor<256x64xf32>
  %bup = tpo.parameter "up.bias" : tensor<256xf32>
  %up0 = tpo.linear %middle, %wup : !h, tensor<256x64xf32> -> !wide
  %up = tpo.bias %up0, %bup : !wide, tensor<256xf32>
  %active = tpo.activate gelu %up : !wide
  %wdown = tpo.parameter "down.weight" : tensor<64x256xf32>
  %bdown = tpo.parameter "down.bias" : !vector
  %down0 = tpo.linear %active, %wdown : !wide, tensor<64x256xf32> -> !h
  %down = tpo.bias %down0, %bdown : !h, !vector
  %sum2 = tpo.add %middle, %down : !h
  %w2 = tpo.parameter "norm2.weight" : !vector
  %b2 = tpo.parameter "norm2.bias" : !vector
  %y = tpo.layer_norm %sum2, %w2, %b2 epsilon = 1.0e-5 : !h, !vector
  return %y : !h
}
