// RUN: example-opt %s --split-input-file --verify-diagnostics

func.func @gate(%x: tensor<?x64xf32>, %in: tensor<96x32xf32>, %out: tensor<64x96xf32>) {
  // expected-error @+1 {{takes rows 64 wide; make gate and up 96x64}}
  %y = example.swiglu %x, %in, %in, %out : tensor<?x64xf32>, tensor<96x32xf32>, tensor<64x96xf32>
  return
}

// -----

func.func @down(%x: tensor<?x64xf32>, %in: tensor<96x64xf32>) {
  // expected-error @+1 {{goes from 96 columns back to 64; make down 64x96}}
  %y = example.swiglu %x, %in, %in, %in : tensor<?x64xf32>, tensor<96x64xf32>, tensor<96x64xf32>
  return
}
