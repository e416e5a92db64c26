// RUN: tpo-opt %s --split-input-file --verify-diagnostics | tpo-opt --split-input-file | FileCheck %s

// CHECK: tpo.rotary {{.*}} head_dim = 16 base = 1.000000e+04 rotary_dim = 6 interleaved :
// CHECK: tpo.attention {{.*}} window = 4 scale = 5.000000e-01 soft_cap = 3.000000e+01 {causal = false} :
// CHECK: tpo.attention {{.*}} head_dim = 16 :
!h = tensor<?x64xf32>
func.func @f(%x: !h, %s: !tpo.sequences) -> !h {
  %q = tpo.rotary %x, %s head_dim = 16 base = 1.0e4 rotary_dim = 6 interleaved : !h
  %y = tpo.attention %q, %x, %x, %s head_dim = 16 window = 4 scale = 0.5 soft_cap = 30.0
      {causal = false} : !h, !h
  %z = tpo.attention %y, %x, %x, %s head_dim = 16 {causal = true} : !h, !h
  return %z : !h
}

// -----

func.func @f(%x: tensor<?x64xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects rotary_dim to be even and at most head_dim = 16, not 5}}
  %y = tpo.rotary %x, %s head_dim = 16 base = 1.0e4 rotary_dim = 5 : tensor<?x64xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects rotary_dim to be even and at most head_dim = 16, not 18}}
  %y = tpo.rotary %x, %s head_dim = 16 base = 1.0e4 rotary_dim = 18 : tensor<?x64xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects scale to be a positive number that f32 can hold, not 0.0}}
  %y = tpo.attention %x, %x, %x, %s head_dim = 16 scale = 0.0 : tensor<?x64xf32>, tensor<?x64xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>, %s: !tpo.sequences) {
  // expected-error @+1 {{expects soft_cap to be a positive number that f32 can hold, not 1.000000e+60}}
  %y = tpo.attention %x, %x, %x, %s head_dim = 16 soft_cap = 1.0e60
      : tensor<?x64xf32>, tensor<?x64xf32>
  return
}
