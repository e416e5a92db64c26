// RUN: tpo-opt %s --tpo-pipeline="tp=8 mode=train" -o %t %remarks 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not="internal error"
// RUN: tpo-opt %s --tpo-pipeline="tp=8 mode=train strategy=pipelined" -o %t %remarks 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not="internal error"

// LoRA on the queries of a Llama-3-70B attention block. The adapter's gradient reads one part of
// the rows of dQ, dK and dV while their other parts are still to be written.
// CHECK: remark: {{.*}}{{direct|pipelined}} in blocks
!h = tensor<?x8192xbf16>
!kv = tensor<?x1024xbf16>
!r = tensor<?x16xbf16>
func.func @main(%x: !h, %seq: !tpo.sequences) -> !h {
  %wq = tpo.parameter "q" frozen : tensor<8192x8192xbf16>
  %wk = tpo.parameter "k" frozen : tensor<1024x8192xbf16>
  %wv = tpo.parameter "v" frozen : tensor<1024x8192xbf16>
  %wo = tpo.parameter "o" frozen : tensor<8192x8192xbf16>
  %a = tpo.parameter "q.A" : tensor<16x8192xbf16>
  %b = tpo.parameter "q.B" : tensor<8192x16xbf16>
  %q0 = tpo.linear %x, %wq : !h, tensor<8192x8192xbf16> -> !h
  %qa = tpo.linear %x, %a : !h, tensor<16x8192xbf16> -> !r
  %qb = tpo.linear %qa, %b : !r, tensor<8192x16xbf16> -> !h
  %q = tpo.add %q0, %qb : !h
  %k = tpo.linear %x, %wk : !h, tensor<1024x8192xbf16> -> !kv
  %v = tpo.linear %x, %wv : !h, tensor<1024x8192xbf16> -> !kv
  %qr = tpo.rotary %q, %seq head_dim = 128 base = 5.0e5 : !h
  %kr = tpo.rotary %k, %seq head_dim = 128 base = 5.0e5 : !kv
  %y = tpo.attention %qr, %kr, %v, %seq head_dim = 128 : !h, !kv
  %o = tpo.linear %y, %wo : !h, tensor<8192x8192xbf16> -> !h
  return %o : !h
}
