// RUN: tpo-opt %s --sched-check | tpo-opt | FileCheck %s
// RUN: tpo-translate --export-plan %s | FileCheck %s --check-prefix=PLAN

// RUN: sed '/[/][/] second$/d' %s | not tpo-opt --sched-check 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNCOUNTED
// RUN: sed 's/row_count(%%n : !count)/row_count(%%counts : !counts)/' %s | not tpo-opt 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NOT-ONE
// RUN: sed 's/launch reduce_add_norm/launch copy/; s/ sum(/ output(/' %s | not tpo-opt 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NOT-TAKEN

// CHECK: %[[N:.+]] = sched.part %{{.+}}[1]
// CHECK-COUNT-2: sched.launch reduce_add_norm {{.*}} row_count(%[[N]] : {{.+}})

// PLAN-COUNT-2: {"op": "reduce_add_norm", {{.*}}, "row_count": {"buffer": 1, "part": 1}}

// UNCOUNTED: error: {{.*}} step 1 (reduce_add_norm): it reads rows of buffer 3 that step 0 (reduce_add_norm) writes only up to the row count in buffer 1; give the two steps the same rows and the same row count
// NOT-ONE: error: 'sched.launch' op reduce_add_norm: 'row_count' must be one i32 column of a single row
// NOT-TAKEN: error: 'sched.launch' op copy: this kernel takes no 'row_count'; leave it out

!rows = !sched.buffer<tokens, [8]>
!counts = !sched.buffer<single, [1, 1] x i32>
!count = !sched.buffer<single, [1] x i32>

sched.plan "counted" tp 2 dtype bf16 max_tokens 16 max_shard_rows 16 cluster "h200"
    scratch_bytes 256 shared_bytes 0 {
  sched.function @f inputs(%x: !rows, %counts: !counts) outputs(%y: !rows) {
    sched.variant serial up_to 16 {
      %between = sched.buffer scratch at 0 : !rows
      %n = sched.part %counts[1] : !counts -> !count
      sched.launch reduce_add_norm <block 0 of all> input(%x : !rows) sum(%between : !rows)
          row_count(%n : !count)
      sched.launch reduce_add_norm <block 0 of all> input(%between : !rows) sum(%y : !rows)
          row_count(%n : !count) // second
    }
  }
  %x = sched.tensor input "x" : !rows
  %counts = sched.tensor input "counts" : !counts
  %y = sched.tensor output "y" : !rows
  sched.call @f(%x, %counts, %y) : !rows, !counts, !rows
}
