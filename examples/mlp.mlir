// A gated MLP with its norm and residual, written as if for one GPU. The compiler shards it.
//
//     tpo compile examples/mlp.mlir --tp 4 -o mlp.json
//     tpo-run mlp.json --lengths 7,300,41 --check

!hidden = tensor<?x512xbf16>
!inner = tensor<?x1408xbf16>

func.func @main(%x: !hidden {tpo.name = "x"}) -> (!hidden {tpo.name = "y"}) {
  %scale = tpo.parameter "norm.weight" : tensor<512xbf16>
  %w_gate = tpo.parameter "gate_proj.weight" : tensor<1408x512xbf16>
  %w_up = tpo.parameter "up_proj.weight" : tensor<1408x512xbf16>
  %w_down = tpo.parameter "down_proj.weight" : tensor<512x1408xbf16>

  %normed = tpo.rms_norm %x, %scale epsilon = 1.0e-5 : !hidden, tensor<512xbf16>
  %gate = tpo.linear %normed, %w_gate : !hidden, tensor<1408x512xbf16> -> !inner
  %up = tpo.linear %normed, %w_up : !hidden, tensor<1408x512xbf16> -> !inner
  %gated = tpo.activate silu %gate, %up : !inner
  %down = tpo.linear %gated, %w_down : !inner, tensor<512x1408xbf16> -> !hidden
  %y = tpo.add %x, %down : !hidden
  return %y : !hidden
}
