// An MLP whose schedule is set by hand instead of by the cost model: no overlap up to 256 tokens,
// and above that four row blocks, of which the first and last are short so that little
// communication is left exposed.
//
//     tpo compile examples/hand-scheduled.mlir --tp 4 --max-tokens 16384 -o scheduled.json
//     tpo-run scheduled.json --lengths 7,300,41 --check

!hidden = tensor<?x512xbf16>
!inner = tensor<?x2048xbf16>

func.func @main(%x: !hidden) -> !hidden attributes {tpo.schedules = [
    #tpo.schedule<serial, up_to = 256>,
    #tpo.schedule<pipelined, up_to = 16384, blocks = [1, 3, 3, 1], align = 16>]} {
  %w1 = tpo.parameter "fc1.weight" : tensor<2048x512xbf16>
  %w2 = tpo.parameter "fc2.weight" : tensor<512x2048xbf16>

  %inner = tpo.linear %x, %w1 : !hidden, tensor<2048x512xbf16> -> !inner
  %activated = tpo.activate gelu_tanh %inner : !inner
  %y = tpo.linear %activated, %w2 : !inner, tensor<512x2048xbf16> -> !hidden
  return %y : !hidden
}
