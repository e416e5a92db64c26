// RUN: tpo-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a routing cannot pick 9 of 8 experts; pick from 1 to all, of at most 16777216}}
func.func private @too_many(!tpo.routing<9 of 8>)

// -----

func.func @other_logits(%logits: tensor<?x6xf32>) {
  // expected-error @below {{expects its logits to be 8 wide, not 6}}
  %routing = tpo.top_k %logits : tensor<?x6xf32> -> !tpo.routing<2 of 8>
  return
}

// -----

func.func @ungated(%x: tensor<?x8xf32>, %w: tensor<?x1xf32>, %up: tensor<8x8xf32>,
                   %down: tensor<16x4xf32>, %routing: !tpo.routing<1 of 2>) {
  // expected-error @below {{expects its first weight to have 8 rows for each of 2 experts, not 8}}
  %y = tpo.grouped_mlp silu %x, %w, %up, %down by %routing
      : (tensor<?x8xf32>, tensor<?x1xf32>, tensor<8x8xf32>, tensor<16x4xf32>,
         !tpo.routing<1 of 2>) -> tensor<?x8xf32>
  return
}

// -----

!down = tensor<16x4xf32, #tpo.split<0, unit = 4>>
func.func @cut_expert(%x: tensor<?x8xf32>, %w: tensor<?x1xf32>, %up: tensor<16x8xf32>,
                      %down: !down, %routing: !tpo.routing<1 of 2>) {
  // expected-error @below {{splits its second weight by whole experts; use #tpo.split<0, unit = 8>}}
  %y = tpo.grouped_mlp silu %x, %w, %up, %down by %routing
      : (tensor<?x8xf32>, tensor<?x1xf32>, tensor<16x8xf32>, !down, !tpo.routing<1 of 2>)
      -> tensor<?x8xf32>
  return
}

// -----

func.func @one_bias(%x: tensor<?x8xf32>, %w: tensor<?x1xf32>, %up: tensor<16x8xf32>,
                    %down: tensor<16x4xf32>, %b: tensor<16xf32>, %routing: !tpo.routing<1 of 2>) {
  // expected-error @below {{expects a bias for both of its weights, or for neither}}
  %y = tpo.grouped_mlp silu %x, %w, %up, %down biases %b by %routing
      : (tensor<?x8xf32>, tensor<?x1xf32>, tensor<16x8xf32>, tensor<16x4xf32>, tensor<16xf32>,
         !tpo.routing<1 of 2>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rounded_load(%load: tensor<?x16xbf16>, %labels: !tpo.ids) {
  // expected-error @below {{expects the load to have two f32 columns for each expert}}
  %loss = tpo.balance_loss %load, %labels layers = 1 : tensor<?x16xbf16>
  return
}
