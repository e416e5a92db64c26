// An MLP in bf16, on a residual stream in f32. `scaled` never passes through bf16.
!wide = tensor<?x64xf32>
!whole = tensor<?x64xf32, #tpo.replicated>
!narrow = tensor<?x64xbf16>
!inner = tensor<?x200xbf16>
!wide_inner = tensor<?x200xf32>

func.func @main(%x: !wide {tpo.name = "x"})
    -> (!wide {tpo.name = "y"}, !whole {tpo.name = "scaled"}) {
  %norm = tpo.parameter "norm" : tensor<64xbf16>
  %up = tpo.parameter "up" : tensor<200x64xbf16>
  %shift = tpo.parameter "shift" : tensor<200xf32>
  %down = tpo.parameter "down" : tensor<64x200xbf16>
  %gamma = tpo.parameter "gamma" : tensor<64xf32>

  // Two ops read it, so it is stored, and saved for the backward pass.
  %gate = tpo.activate sigmoid %x : !wide
  %0 = tpo.map (%a = %gate) : (!wide) -> !narrow {
    tpo.yield %a
  }
  %1 = tpo.rms_norm %0, %norm epsilon = 1.0e-6 : !narrow, tensor<64xbf16>
  %2 = tpo.linear %1, %up : !narrow, tensor<200x64xbf16> -> !inner
  %shifted = tpo.map (%a = %2, %b = %shift) : (!inner, tensor<200xf32>) -> !wide_inner {
    %sum = arith.addf %a, %b : f32
    tpo.yield %sum
  }
  %3 = tpo.activate silu %shifted : !wide_inner -> !inner
  %4 = tpo.linear %3, %down : !inner, tensor<64x200xbf16> -> !narrow
  %5 = tpo.mul %gate, %4 : !wide, !narrow
  %scaled = tpo.mul %x, %gamma : !wide, tensor<64xf32>
  %y = tpo.add %scaled, %5 : !wide
  %gathered = tpo.map (%a = %scaled) : (!wide) -> !whole {
    tpo.yield %a
  }
  return %y, %gathered : !wide, !whole
}
