// Each op of a body becomes the plan's function of that meaning, and has the reference's derivative.
// RUN: tpo-opt %s | tpo-opt --mlir-print-op-generic \
// RUN:   | tpo-opt --tpo-pipeline="tp=2 max-tokens=64 mode=train" | tpo-translate --export-plan -o %t.json
// RUN: tpo-run %t.json --device cpu --lengths 9,40 --check
// RUN: grep '"kind": "kernel"' %t.json | FileCheck %s

// CHECK:      t0 = abs(x0) + 1;
// CHECK-SAME: y0 = -x0 - x1 / t0;
// CHECK-SAME: y1 = min(x0, x1) * max(x0, v0) + minnum(x0, x1) * maxnum(x0, v0);
// CHECK-SAME: y2 = floor(x0) * x1 + roundeven(x0);
// CHECK-SAME: y3 = sqrt(t0) * rsqrt(pow(t0, x1)) + log(t0) * log1p(t0);
// CHECK-SAME: y4 = tanh(exp(x0)) * erf(expm1(x1)) + sin(x0) * cos(x1);
// CHECK-SAME: y5 = select(le(x1, x0), select(lt(x0, v0), x1, x0), select(eq(x0, x1), 1, v0))"

!x = tensor<?x16xf32>
func.func @main(%x: !x, %z: !x) -> (!x, !x, !x, !x, !x, !x) {
  %w = tpo.parameter "w" : tensor<16xf32>
  %y:6 = tpo.map (%a = %x, %v = %w, %b = %z) : (!x, tensor<16xf32>, !x) -> (!x, !x, !x, !x, !x, !x) {
    %one = arith.constant 1.0 : f32
    %abs = math.absf %a : f32
    %t = arith.addf %abs, %one : f32

    %neg = arith.negf %a : f32
    %div = arith.divf %b, %t : f32
    %y0 = arith.subf %neg, %div : f32

    %min = arith.minimumf %a, %b : f32
    %max = arith.maximumf %a, %v : f32
    %minnum = arith.minnumf %a, %b : f32
    %maxnum = arith.maxnumf %a, %v : f32
    %0 = arith.mulf %min, %max : f32
    %1 = arith.mulf %minnum, %maxnum : f32
    %y1 = arith.addf %0, %1 : f32

    %floor = math.floor %a : f32
    %round = math.roundeven %a : f32
    %2 = arith.mulf %floor, %b : f32
    %y2 = arith.addf %2, %round : f32

    %sqrt = math.sqrt %t : f32
    %pow = math.powf %t, %b : f32
    %rsqrt = math.rsqrt %pow : f32
    %log = math.log %t : f32
    %log1p = math.log1p %t : f32
    %3 = arith.mulf %sqrt, %rsqrt : f32
    %4 = arith.mulf %log, %log1p : f32
    %y3 = arith.addf %3, %4 : f32

    %exp = math.exp %a : f32
    %tanh = math.tanh %exp : f32
    %expm1 = math.expm1 %b : f32
    %erf = math.erf %expm1 : f32
    %sin = math.sin %a : f32
    %cos = math.cos %b : f32
    %5 = arith.mulf %tanh, %erf : f32
    %6 = arith.mulf %sin, %cos : f32
    %y4 = arith.addf %5, %6 : f32

    %oge = arith.cmpf oge, %a, %b : f32
    %uge = arith.cmpf uge, %a, %v : f32
    %une = arith.cmpf une, %a, %b : f32
    %7 = arith.select %uge, %a, %b : f32
    %8 = arith.select %une, %v, %one : f32
    %y5 = arith.select %oge, %7, %8 : f32
    tpo.yield %y0, %y1, %y2, %y3, %y4, %y5 : f32, f32, f32, f32, f32, f32
  }
  return %y#0, %y#1, %y#2, %y#3, %y#4, %y#5 : !x, !x, !x, !x, !x, !x
}
