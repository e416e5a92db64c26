func.func @main(%x: tensor<?x4096xbf16>) -> tensor<?x4096xbf16> {
  %up = tpo.parameter "up" : tensor<16384x4096xbf16>
  %down = tpo.parameter "down" : tensor<4096x16384xbf16>
  %0 = tpo.linear %x, %up : tensor<?x4096xbf16>, tensor<16384x4096xbf16> -> tensor<?x16384xbf16>
  %1 = tpo.activate gelu %0 : tensor<?x16384xbf16>
  %2 = tpo.linear %1, %down : tensor<?x16384xbf16>, tensor<4096x16384xbf16> -> tensor<?x4096xbf16>
  return %2 : tensor<?x4096xbf16>
}
