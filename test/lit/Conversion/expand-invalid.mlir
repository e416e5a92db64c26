// RUN: tpo-opt %s --tpo-expand-schedule --split-input-file --verify-diagnostics

// expected-error @below {{the module is not sharded; run --tpo-shard first}}
module {}

// -----

// expected-error @below {{the module lacks tpo.max_tokens or tpo.cluster; run --tpo-choose-schedule first}}
module attributes {tpo.tp = 2} {}

// -----

// expected-error @below {{the module has 0 public functions; keep one as its entry point}}
module attributes {tpo.tp = 2, tpo.max_tokens = 8, tpo.cluster = "h200"} {}

// -----

!x = tensor<?x8xf32, #tpo.split<0>>
module attributes {tpo.tp = 2, tpo.max_tokens = 8, tpo.cluster = "h200"} {
  func.func @main(%x: !x) -> !x {
    // expected-error @below {{'tpo.add' cannot stand in @main when it is scheduled; run --tpo-form-regions first}}
    %0 = tpo.add %x, %x : !x
    return %0 : !x
  }
}

// -----

!x = tensor<?x8xf32>
module attributes {tpo.tp = 2, tpo.max_tokens = 8, tpo.cluster = "h200"} {
  // expected-error @below {{@main passes 'tensor<?x8xf32>', but only sharded, fully summed tensors can cross a call; run --tpo-shard and --tpo-form-regions first}}
  func.func @main(%x: !x) -> !x {
    return %x : !x
  }
}

// -----

!x = tensor<?x8xf32, #tpo.split<0>>
module attributes {tpo.tp = 2, tpo.max_tokens = 8, tpo.cluster = "h200"} {
  func.func @main(%x: !x) -> !x {
    // expected-error @below {{each result must be a distinct value that the graph computes}}
    return %x : !x
  }
}

// -----

!x = tensor<?x8xf32, #tpo.split<0>>
module attributes {tpo.tp = 2, tpo.max_tokens = 8, tpo.cluster = "h200"} {
  // expected-error @below {{@short has no schedule for 8 tokens; run --tpo-choose-schedule first}}
  func.func private @short(%x: !x) -> !x
      attributes {tpo.region, tpo.schedules = [#tpo.schedule<serial, up_to = 4>]} {
    return %x : !x
  }
  func.func @main() {
    return
  }
}

// -----

!x = tensor<?x8xf32, #tpo.split<0>>
module attributes {tpo.tp = 2, tpo.max_tokens = 8, tpo.cluster = "h200"} {
  func.func private @foreign(%x: !x) -> !x
      attributes {tpo.region, tpo.schedules = [#tpo.schedule<serial, up_to = 8>]} {
    // expected-error @below {{cannot schedule 'builtin.unrealized_conversion_cast'; use only ops of the tpo dialect}}
    %0 = builtin.unrealized_conversion_cast %x : !x to !x
    return %0 : !x
  }
  func.func @main() {
    return
  }
}

// -----

module attributes {tpo.tp = 2, tpo.max_tokens = 8, tpo.cluster = "h200"} {
  // expected-error @below {{@main passes 'i32'; use only the types of the tpo dialect}}
  func.func @main(%count: i32) {
    return
  }
}

// -----

// expected-error @below {{the module has 2 backward entry points; keep one}}
module attributes {tpo.tp = 2, tpo.max_tokens = 8, tpo.cluster = "h200"} {
  func.func @main() {
    return
  }
  func.func @first() attributes {tpo.backward} {
    return
  }
  func.func @second() attributes {tpo.backward} {
    return
  }
}

// -----

!x = tensor<?x8xf32, #tpo.split<0>>
!w = tensor<8x8xf32, #tpo.replicated>
module attributes {tpo.tp = 2, tpo.max_tokens = 8, tpo.cluster = "h200"} {
  func.func private @twice(%x: !x, %a: !w, %b: !w) -> !x
      attributes {tpo.region, tpo.schedules = [#tpo.schedule<serial, up_to = 8>]} {
    %0 = tpo.linear %x, %a : !x, !w -> !x
    %1 = tpo.linear %x, %b : !x, !w -> !x
    %2 = tpo.add %0, %1 : !x
    %3 = tpo.linear %2, %a : !x, !w -> !x
    return %3 : !x
  }
  func.func @main(%x: !x) -> !x {
    // expected-error @below {{parameter "a" is trained, and used in two layouts or stacks; freeze it, or untie its uses}}
    %a = tpo.parameter "a" gradient = summed : !w
    %b = tpo.parameter "b" : !w
    %y = call @twice(%x, %a, %b) : (!x, !w, !w) -> !x
    return %y : !x
  }
}
