#ifndef EXAMPLE_OPS_TD
#define EXAMPLE_OPS_TD

include "Tpo/TpoBase.td"

def Example_Dialect : Dialect {
  let name = "example";
  let cppNamespace = "::example";
}

def Example_SwiGluOp : Op<Example_Dialect, "swiglu", [Pure, AllTypesMatch<["input", "result"]>,
                                                      AllTypesMatch<["gate", "up"]>]> {
  let summary = "A whole gated MLP";
  let description = [{
    Computes `down(silu(gate(input)) * up(input))`.

    ```mlir
    %y = example.swiglu %x, %gate, %up, %down
        : tensor<?x512xbf16>, tensor<1408x512xbf16>, tensor<512x1408xbf16>
    ```
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_Weight:$gate, Tpo_Weight:$up,
                       Tpo_Weight:$down);
  let results = (outs Tpo_ActivationTensor:$result);
  let assemblyFormat = [{
    $input `,` $gate `,` $up `,` $down attr-dict `:` type($input) `,` type($gate) `,` type($down)
  }];
  let hasVerifier = 1;
}

#endif // EXAMPLE_OPS_TD
