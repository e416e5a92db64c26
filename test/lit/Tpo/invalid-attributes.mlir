// RUN: tpo-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{cannot split dimension 2; use 0 or 1}}
func.func private @f(tensor<?x8xf32, #tpo.split<2>>)

// -----

// expected-error @+1 {{expected a positive unit, not 0}}
func.func private @f(tensor<?x8xf32, #tpo.split<1, unit = 0>>)

// -----

// expected-error @+1 {{a tensor of rank 1 has no dimension 1 to split}}
func.func private @f(tensor<8xf32, #tpo.split<1>>)

// -----

// expected-error @+1 {{tokens are split as each batch says; leave out the unit}}
func.func private @f(tensor<?x8xf32, #tpo.split<0, unit = 4>>)

// -----

// expected-error @+1 {{expected unit = 3 to divide the dimension's size, 8}}
func.func private @f(tensor<?x8xf32, #tpo.split<1, unit = 3>>)

// -----

// expected-error @+1 {{only an activation can be partial; use replicated or split}}
func.func private @f(tensor<8x8xf32, #tpo.partial>)

// -----

// expected-error @+1 {{expected tpo.name to be a non-empty string}}
func.func private @f(tensor<?x8xf32> {tpo.name = 1})

// -----

// expected-error @+1 {{unknown attribute tpo.nmae on an argument or result; use tpo.name, tpo.saved or tpo.block_order}}
func.func private @f() -> (tensor<?x8xf32> {tpo.nmae = "y"})

// -----

// expected-error @+1 {{'auto' cannot name a strategy; use up to 32 lower-case letters, digits and underscores, a letter first, and not 'auto'}}
func.func private @f() attributes {tpo.schedules = [#tpo.schedule<auto, up_to = 8>]}

// -----

// expected-error @+1 {{expected up_to from 1 to 16777216, not 0}}
func.func private @f() attributes {tpo.schedules = [#tpo.schedule<serial, up_to = 0>]}

// -----

// expected-error @+1 {{expected align from 1 to 16777216, not 0}}
func.func private @f() attributes {tpo.schedules = [#tpo.schedule<pipelined, up_to = 8, align = 0>]}

// -----

// expected-error @+1 {{expected a block count from 1 to 256, not 0}}
func.func private @f() attributes {tpo.schedules = [#tpo.schedule<pipelined, up_to = 8, blocks = []>]}

// -----

// expected-error @+1 {{expected a block's share from 1 to 16777216, not 0}}
func.func private @f() attributes {tpo.schedules = [#tpo.schedule<pipelined, up_to = 8, blocks = [1, 0]>]}

// -----

// expected-error @+1 {{a serial schedule has one block; leave out blocks, or use pipelined}}
func.func private @f() attributes {tpo.schedules = [#tpo.schedule<serial, up_to = 8, blocks = [1, 1]>]}

// -----

// expected-error @+1 {{expected tpo.schedules to be a non-empty array of #tpo.schedule}}
func.func private @f() attributes {tpo.schedules = []}

// -----

// expected-error @+1 {{expected tpo.schedules to be a non-empty array of #tpo.schedule}}
func.func private @f() attributes {tpo.schedules = ["serial"]}

// -----

// expected-error @+1 {{tpo.schedules has up_to = 8 after up_to = 8; list them rising}}
func.func private @f() attributes {tpo.schedules = [#tpo.schedule<serial, up_to = 8>, #tpo.schedule<chunked, up_to = 8>]}

// -----

// expected-error @+1 {{expected tpo.label to be a non-empty string}}
func.func private @f() attributes {tpo.label = ""}

// -----

// expected-error @+1 {{unknown attribute tpo.schedule on a function; use tpo.schedules, tpo.label, tpo.region, tpo.attention, tpo.whole_batch or tpo.backward}}
func.func private @f() attributes {tpo.schedule = []}

// -----

// expected-error @+1 {{expected tpo.tp to be an integer from 1 to 128}}
module attributes {tpo.tp = 129} {}

// -----

// expected-error @+1 {{expected tpo.max_tokens to be an integer from 1 to 16777216}}
module attributes {tpo.max_tokens = "many"} {}

// -----

// expected-error @+1 {{expected tpo.model to be a non-empty string}}
module attributes {tpo.model = 7} {}

// -----

// expected-error @+1 {{unknown attribute tpo.ranks on a module; use tpo.model, tpo.tp, tpo.cluster, tpo.max_tokens or tpo.interleaved_qkv}}
module attributes {tpo.ranks = 8} {}

// -----

// expected-error @+1 {{attribute tpo.name belongs on a module or a function}}
%0 = tpo.parameter "w" {tpo.name = "w"} : tensor<8xf32>
