// RUN: tpo-opt %s --split-input-file --tpo-keep-reference --verify-diagnostics

// expected-error @+1 {{the module has 0 public functions; give it exactly one, as the entry point}}
module {}

// -----

// expected-error @+1 {{the name @reference is reserved; choose another}}
func.func @reference(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %0 = tpo.activate relu %x : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{argument 1 has type 'tensor<8x8xf32>'; pass ?xW tensors of bf16, f16 or f32 or !tpo.ids, and take weights from tpo.parameter}}
func.func @main(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  %0 = tpo.activate relu %x : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{argument 1 is a partial sum; pass it replicated or split}}
func.func @main(%x: tensor<?x8xf32>, %p: tensor<?x8xf32, #tpo.partial>) -> tensor<?x8xf32> {
  %0 = tpo.activate relu %x : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{a batch has one set of sequences; keep one !tpo.sequences argument}}
func.func @main(%x: tensor<?x8xf32>, %s: !tpo.sequences, %t: !tpo.sequences) -> tensor<?x8xf32> {
  %0 = tpo.activate relu %x : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @main(%x: tensor<?x8xf32>, %y: tensor<?x8xf16>) -> (tensor<?x8xf32>, tensor<?x8xf16>) {
  %g = tpo.parameter "g" : tensor<8xf32>
  %w = tpo.parameter "w" : tensor<8x8xf16>
  // expected-error @+1 {{'tpo.rms_norm' is given 'f32', but takes only the plan's element type, 'f16'; convert its operands with tpo.map}}
  %0 = tpo.rms_norm %x, %g epsilon = 1.0e-6 : tensor<?x8xf32>, tensor<8xf32>
  // expected-note @+1 {{this op gives the plan its element type}}
  %1 = tpo.linear %y, %w : tensor<?x8xf16>, tensor<8x8xf16> -> tensor<?x8xf16>
  return %0, %1 : tensor<?x8xf32>, tensor<?x8xf16>
}

// -----

// expected-error @+1 {{a dimension of 99999999 is over the limit; use at most 16777216}}
func.func @main(%x: tensor<?x8xf32>, %y: tensor<?x99999999xf32>) -> tensor<?x8xf32> {
  %0 = tpo.activate relu %x : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{the graph has no result; return an activation}}
func.func @main() {
  return
}

// -----

// expected-error @+1 {{result 0 has type 'tensor<8xf32>'; return only activations}}
func.func @main() -> tensor<8xf32> {
  %w = tpo.parameter "w" : tensor<8xf32>
  return %w : tensor<8xf32>
}

// -----

// expected-error @+1 {{the graph has several blocks; write it as one}}
func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  return %x : tensor<?x8xf32>
^other:
  return %x : tensor<?x8xf32>
}

// -----

func.func private @layer(tensor<?x8xf32>) -> tensor<?x8xf32>
func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @+1 {{this call is not inlined; run --tpo-inline-calls first}}
  %0 = call @layer(%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %a = tpo.parameter "w" : tensor<8xf32>
  // expected-error @+1 {{parameter 'w' is both 'tensor<8xf32>' and 'tensor<4xf32>'; give the two different names}}
  %b = tpo.parameter "w" : tensor<4xf32>
  %0 = tpo.activate relu %x : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}
