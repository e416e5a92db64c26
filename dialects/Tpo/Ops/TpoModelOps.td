// Ops that the runtime cannot run yet. They carry what sharding and costs depend on; the rest of
// their arithmetic, such as a router's scoring function, comes with their kernels.
#ifndef TPO_MODEL_OPS_TD
#define TPO_MODEL_OPS_TD

include "Tpo/TpoBase.td"

def Tpo_AdviceOnly : NativeOpTrait<"AdviceOnly"> {
  let cppNamespace = "::tpo";
}

class Tpo_ModelOp<string mnemonic, list<string> overrides = []>
    : Tpo_Op<mnemonic,
             [Tpo_AdviceOnly, DeclareOpInterfaceMethods<Tpo_ShardingOpInterface, overrides>]> {
  let results = (outs Tpo_ActivationTensor:$result);
}

def Tpo_AdjustedAttentionOp : Tpo_ModelOp<"adjusted_attention", ["checkRankCount"]> {
  let summary = "Attention with ALiBi or sinks (advice only)";
  let description = [{
    As causal `tpo.attention`, with the same settings and layouts, and either of these:

    | | |
    |---|---|
    | `alibi` | Lowers the scores in proportion to the distance |
    | `sinks` | One more score for each head, with no value. The vector is replicated. |

    ```mlir
    %y = tpo.adjusted_attention %q, %k, %v sinks %s in %sequences head_dim = 64 window = 128
        : (tensor<?x4096xbf16>, tensor<?x512xbf16>, tensor<?x512xbf16>, tensor<64xbf16>,
           !tpo.sequences) -> tensor<?x4096xbf16>
    ```
  }];
  let arguments = (ins Tpo_ActivationTensor:$query, Tpo_ActivationTensor:$key,
                       Tpo_ActivationTensor:$value, Optional<Tpo_Vector>:$sinks,
                       Tpo_SequencesType:$sequences, Tpo_HeadDim:$head_dim, Tpo_CountOrZero:$window,
                       OptionalAttr<F64Attr>:$scale, OptionalAttr<F64Attr>:$soft_cap,
                       UnitAttr:$alibi);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`sinks` $sinks^)? `in` $sequences `head_dim` `=` $head_dim
    (`window` `=` $window^)? (`scale` `=` $scale^)? (`soft_cap` `=` $soft_cap^)? (`alibi` $alibi^)?
    attr-dict `:` functional-type(operands, results)
  }];
}

def Tpo_LatentAttentionOp : Tpo_ModelOp<"latent_attention", ["checkRankCount"]> {
  let summary = "The core of multi-head latent attention (advice only)";
  let description = [{
    Each head of `key_value` holds the start of a key, and a value. All heads share the end of the
    key, `rotary_key`. The op rotates that and the end of each query, and then attends causally.

    ```mlir
    %y = tpo.latent_attention %q, %kv, %r in %sequences heads = 128
        : (tensor<?x24576xbf16>, tensor<?x32768xbf16>, tensor<?x64xbf16>, !tpo.sequences)
        -> tensor<?x16384xbf16>
    ```

    `rotary_key` is replicated, and the others are split<1>. The rank count divides the heads, so an
    even split leaves them whole.
  }];
  let arguments = (ins Tpo_ActivationTensor:$query, Tpo_ActivationTensor:$key_value,
                       Tpo_ActivationTensor:$rotary_key, Tpo_SequencesType:$sequences,
                       ConfinedAttr<I64Attr, [IntPositive]>:$heads);
  let assemblyFormat = [{
    $query `,` $key_value `,` $rotary_key `in` $sequences `heads` `=` $heads attr-dict `:`
    functional-type(operands, results)
  }];
}

def Tpo_RouteOp : Tpo_ModelOp<"route"> {
  let summary = "Chooses each token's experts (advice only)";
  let description = [{
    Turns a score for each expert into a weight for each, of which `top_k` are not zero.

    ```mlir
    %routing = tpo.route %scores top_k = 2 : (tensor<?x8xbf16>) -> tensor<?x8xbf16>
    ```

    Both are split<0>: a rank routes its own tokens. A graph that runs has `tpo.top_k` and
    `tpo.routing_weights` instead.
  }];
  let arguments = (ins Tpo_ActivationTensor:$scores, ConfinedAttr<I64Attr, [IntPositive]>:$top_k);
  let assemblyFormat = [{
    $scores `top_k` `=` $top_k attr-dict `:` functional-type(operands, results)
  }];
}

def Tpo_ExpertsOp : Tpo_ModelOp<"experts"> {
  let summary = "A weighted sum of the MLPs that each token is routed to (advice only)";
  let description = [{
    Each weight holds the experts' matrices one above the other. If an expert's rows of `up` are
    twice its columns of `down`, the first half is a gate. There is a bias for both or for neither.

    ```mlir
    %y = tpo.experts silu %x, %routing, %up, %down top_k = 2
        : (tensor<?x4096xbf16>, tensor<?x8xbf16>, tensor<229376x4096xbf16>,
           tensor<32768x14336xbf16>) -> tensor<?x4096xbf16>
    ```

    Activations are split<0>. Weights count as replicated: experts are divided over groups of their
    own, and the transfers to and from those groups are part of the op's work. A graph that runs has
    `tpo.grouped_mlp` instead.
  }];
  let arguments = (ins Tpo_ActivationTensor:$input, Tpo_ActivationTensor:$routing, Tpo_Weight:$up,
                       Tpo_Weight:$down, Variadic<Tpo_Vector>:$biases, Tpo_Activation:$function,
                       ConfinedAttr<I64Attr, [IntPositive]>:$top_k);
  let assemblyFormat = [{
    custom<Activation>($function) $input `,` $routing `,` $up `,` $down (`biases` $biases^)?
    `top_k` `=` $top_k attr-dict `:` functional-type(operands, results)
  }];
}

#endif // TPO_MODEL_OPS_TD
