// An attention block over packed sequences: 8 query heads share 2 KV heads, each 32 wide, and a token
// sees the last 128. With --tp 4, two ranks hold a copy of each KV head.
//
//     tpo compile examples/attention.mlir --tp 4 -o attention.json
//     tpo-run attention.json --lengths 7,300,41 --check

!hidden = tensor<?x256xbf16>
!kv = tensor<?x64xbf16>

func.func @main(%x: !hidden, %sequences: !tpo.sequences) -> !hidden {
  %w_q = tpo.parameter "q_proj.weight" : tensor<256x256xbf16>
  %w_k = tpo.parameter "k_proj.weight" : tensor<64x256xbf16>
  %w_v = tpo.parameter "v_proj.weight" : tensor<64x256xbf16>
  %w_o = tpo.parameter "o_proj.weight" : tensor<256x256xbf16>
  %b_o = tpo.parameter "o_proj.bias" : tensor<256xbf16>

  %q = tpo.linear %x, %w_q : !hidden, tensor<256x256xbf16> -> !hidden
  %k = tpo.linear %x, %w_k : !hidden, tensor<64x256xbf16> -> !kv
  %v = tpo.linear %x, %w_v : !hidden, tensor<64x256xbf16> -> !kv
  %q_turned = tpo.rotary %q, %sequences head_dim = 32 base = 1.0e4 : !hidden
  %k_turned = tpo.rotary %k, %sequences head_dim = 32 base = 1.0e4 : !kv
  %heads = tpo.attention %q_turned, %k_turned, %v, %sequences head_dim = 32 window = 128
      : !hidden, !kv
  %projected = tpo.linear %heads, %w_o : !hidden, tensor<256x256xbf16> -> !hidden
  %biased = tpo.bias %projected, %b_o : !hidden, tensor<256xbf16>
  %y = tpo.add %x, %biased : !hidden
  return %y : !hidden
}
