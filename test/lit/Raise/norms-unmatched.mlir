// Each case differs from a norm in one way, and must not become one.
// RUN: tpo-opt %s --tpo-raise --verify-diagnostics

!x = tensor<?x8xf32>
!one = tensor<?x1xf32>
!two = tensor<?x2xf32>
!w = tensor<8xf32>

func.func @other_square(%x: !x, %other: !x, %w: !w) -> !x {
  %square = arith.mulf %x, %other : !x
  // expected-error @+1 {{no kernel takes the mean of 8 columns}}
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  // expected-error @+1 {{no kernel repeats a column 8 times}}
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %x, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}

func.func @other_input(%x: !x, %other: !x, %w: !w) -> !x {
  %square = arith.mulf %x, %x : !x
  // expected-error @+1 {{no kernel takes the mean of 8 columns}}
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  // expected-error @+1 {{no kernel repeats a column 8 times}}
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %other, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}

func.func @root_for_its_inverse(%x: !x, %w: !w) -> !x {
  %square = arith.mulf %x, %x : !x
  // expected-error @+1 {{no kernel takes the mean of 8 columns}}
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.sqrt %sum : !one
  // expected-error @+1 {{no kernel repeats a column 8 times}}
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %x, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}

func.func @divided_by_weight(%x: !x, %w: !w) -> !x {
  %square = arith.mulf %x, %x : !x
  // expected-error @+1 {{no kernel takes the mean of 8 columns}}
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  // expected-error @+1 {{no kernel repeats a column 8 times}}
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %x, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.divf %normed, %weight : !x
  return %y : !x
}

func.func @negative_epsilon(%x: !x, %w: !w) -> !x {
  %square = arith.mulf %x, %x : !x
  // expected-error @+1 {{no kernel takes the mean of 8 columns}}
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat -0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  // expected-error @+1 {{no kernel repeats a column 8 times}}
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %x, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}

func.func @epsilon_outside_the_root(%x: !x, %w: !w) -> !x {
  %square = arith.mulf %x, %x : !x
  // expected-error @+1 {{no kernel takes the mean of 8 columns}}
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %root = math.rsqrt %mean : !one
  %inverse = arith.addf %root, %epsilon : !one
  // expected-error @+1 {{no kernel repeats a column 8 times}}
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %x, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}

func.func @weight_longer_than_a_run(%x: !x, %w: !w) -> !x {
  %square = arith.mulf %x, %x : !x
  // expected-error @+1 {{no kernel takes the mean of 4 columns}}
  %mean = tpo.mean %square : !x -> !two
  %epsilon = tpo.splat 0.25 : !two
  %sum = arith.addf %mean, %epsilon : !two
  %inverse = math.rsqrt %sum : !two
  // expected-error @+1 {{no kernel repeats a column 4 times}}
  %scale = tpo.repeat %inverse : !two -> !x
  %normed = arith.mulf %x, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}

// These end in an RMS norm, but are no LayerNorm.

func.func @other_mean(%x: !x, %other: !x, %w: !w) -> !x {
  // expected-error @+1 {{no kernel takes the mean of 8 columns}}
  %centre = tpo.mean %other : !x -> !one
  // expected-error @+1 {{no kernel repeats a column 8 times}}
  %wide = tpo.repeat %centre : !one -> !x
  %centred = arith.subf %x, %wide : !x
  %square = arith.mulf %centred, %centred : !x
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %centred, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}

func.func @centred_by_head(%x: !x, %w: !w) -> !x {
  // expected-error @+1 {{no kernel takes the mean of 4 columns}}
  %centre = tpo.mean %x : !x -> !two
  // expected-error @+1 {{no kernel repeats a column 4 times}}
  %wide = tpo.repeat %centre : !two -> !x
  %centred = arith.subf %x, %wide : !x
  %square = arith.mulf %centred, %centred : !x
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %centred, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}

func.func @subtracted_backwards(%x: !x, %w: !w) -> !x {
  // expected-error @+1 {{no kernel takes the mean of 8 columns}}
  %centre = tpo.mean %x : !x -> !one
  // expected-error @+1 {{no kernel repeats a column 8 times}}
  %wide = tpo.repeat %centre : !one -> !x
  %centred = arith.subf %wide, %x : !x
  %square = arith.mulf %centred, %centred : !x
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %centred, %scale : !x
  %weight = tpo.tile %w : !w -> !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}

func.func @centred_with_offset(%x: !x, %w: !w) -> !x {
  // expected-error @+1 {{no kernel takes the mean of 8 columns}}
  %centre = tpo.mean %x : !x -> !one
  // expected-error @+1 {{no kernel repeats a column 8 times}}
  %wide = tpo.repeat %centre : !one -> !x
  %centred = arith.subf %x, %wide : !x
  %square = arith.mulf %centred, %centred : !x
  %mean = tpo.mean %square : !x -> !one
  %epsilon = tpo.splat 0.25 : !one
  %sum = arith.addf %mean, %epsilon : !one
  %inverse = math.rsqrt %sum : !one
  %scale = tpo.repeat %inverse : !one -> !x
  %normed = arith.mulf %centred, %scale : !x
  %tiled = tpo.tile %w : !w -> !x
  %one = tpo.splat 1.0 : !x
  %weight = arith.addf %tiled, %one : !x
  %y = arith.mulf %normed, %weight : !x
  return %y : !x
}
