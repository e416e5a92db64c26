// RUN: tpo-translate --export-plan %s | FileCheck %s

// CHECK: "version": 4
// CHECK-NEXT: "model": "gather"
// CHECK-NEXT: "cluster": "h200"
// CHECK-NEXT: "tp": 2
// CHECK-NEXT: "dtype": "f16"
// CHECK-NEXT: "max_tokens": 16
// CHECK-NEXT: "max_shard_rows": 12
// CHECK-NEXT: "scratch_bytes": 1024
// CHECK-NEXT: "shared_bytes": 512
// CHECK: {"name": "x", "role": "input", "space": "shard", "parts": [16]}
// CHECK: {"names": ["gate", "up"], "parts": [{"size": 16, "unit": 4}, {"size": 16, "unit": 4}], "columns": 16}

// Arguments are numbered before buffers, and only a token from another lane becomes an edge.
// CHECK: "steps": [
// CHECK-NEXT: {"op": "copy", "block": 0, "shard": 0, "input": 0, "output": 2}
// CHECK-NEXT: {"op": "signal", "flag": 0, "peers": [1], "lane": 1}
// CHECK-NEXT: {"op": "wait", "flag": 0, "peers": [1], "lane": 1}
// CHECK-NEXT: {"op": "send", "block": 0, "shard": 0, "source": 2, "destination": 2, "peers": [1], "lane": 1, "after": [0]}
// CHECK: {"op": "gemm", "block": 0, "shard": "all", "input": 2, "weight": 0, "output": 3}
// CHECK-NEXT: {"op": "map", "block": 0, "shard": "all", "x0": {{.*}}3{{.*}}0{{.*}}, "x1": {{.*}}3{{.*}}1{{.*}}, "y0": 1, "body": "y0 = x0 * x1"}
// CHECK: {"function": 0, "arguments": [0, 1], "weights": [0]}

// The reference passes through its collective.
// CHECK: "nodes": [
// CHECK-NEXT: {"kind": "input", "name": "x", "columns": 16}
// CHECK-NEXT: {"kind": "parameter", "name": "gate", "rows": 16, "columns": 16}
// CHECK-NEXT: {"kind": "parameter", "name": "up", "rows": 16, "columns": 16}
// CHECK-NEXT: {"kind": "linear", "operands": [0, 1], "columns": 16}
// CHECK-NEXT: {"kind": "linear", "operands": [0, 2], "columns": 16}
// CHECK-NEXT: {"kind": "activate", "operands": [3, 4], "columns": 16, "function": "gelu"}
// CHECK: "results": [5]

!own = tensor<?x16xf16, #tpo.split<0>>
!whole = tensor<?x16xf16, #tpo.replicated>
!x = tensor<?x16xf16>
!w = tensor<16x16xf16>

module @reference {
  func.func @main(%x: !own {tpo.name = "x"}) -> !x {
    %gate = tpo.parameter "gate" : !w
    %up = tpo.parameter "up" : !w
    %0 = tpo.all_gather %x : !own -> !whole
    %1 = tpo.linear %0, %gate : !whole, !w -> !x
    %2 = tpo.linear %0, %up : !whole, !w -> !x
    %3 = tpo.activate gelu %1, %2 : !x
    return %3 : !x
  }
}

!shard = !sched.buffer<shard, [16]>
!tokens = !sched.buffer<tokens, [16]>
!packed = !sched.buffer<tokens, [16 by 4, 16 by 4]>
!split = !sched.buffer<tokens, [16 by 4]>
!weight = !sched.weight<[16 by 4, 16 by 4] x 16>

sched.plan "gather" tp 2 dtype f16 max_tokens 16 max_shard_rows 12 cluster "h200"
    scratch_bytes 1024 shared_bytes 512 {
  sched.function @f inputs(%x: !shard) outputs(%y: !split) weights(%w: !weight) {
    sched.variant pipelined up_to 16 {
      %all = sched.buffer shared at 0 : !tokens
      %both = sched.buffer scratch at 512 : !packed
      %gate = sched.part %both[0] : !packed -> !split
      %up = sched.part %both[1] : !packed -> !split
      %copied = sched.launch copy <block 0 of own> input(%x : !shard) output(%all : !tokens)
      sched.signal flag 0 to [1] lane 1
      %ready = sched.wait flag 0 from [1] lane 1
      sched.send <block 0 of own> source(%all : !tokens) destination(%all : !tokens) to [1] lane 1
          after(%copied, %ready)
      sched.signal flag 1 to [1] lane 1
      sched.wait flag 1 from [1]
      sched.launch gemm <block 0 of all> input(%all : !tokens) weight(%w : !weight)
          output(%both : !packed)
      sched.launch map <block 0 of all> x0(%gate : !split) x1(%up : !split)
          y0(%y : !split) with {body = "y0 = x0 * x1"}
    }
  }
  %x = sched.tensor input "x" : !shard
  %y = sched.tensor output "y" : !split
  %w = sched.weight ["gate", "up"] : !weight
  sched.call @f(%x, %y, %w) : !shard, !split, !weight
}
