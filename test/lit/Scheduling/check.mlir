// RUN: tpo-opt %s --sched-check

// RUN: grep -v 'sched.wait flag [1]' %s | not tpo-opt --sched-check 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NO-WAIT
// RUN: grep -v 'sched.wait flag [0]' %s | not tpo-opt --sched-check 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NOT-READY
// RUN: sed 's/ after(%%copied)//' %s | not tpo-opt --sched-check 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NO-TOKEN
// RUN: sed 's/shared at 0/shared at 256/' %s | not tpo-opt --sched-check 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OUTSIDE
// RUN: sed 's/signal flag [1]/signal flag 2/' %s | not tpo-opt --sched-check 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NO-SIGNAL
// RUN: sed 's/signal flag [1]/signal flag 0/' %s | not tpo-opt --sched-check 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TWICE

// NO-WAIT: error: {{.*}} (copy): race: rank 0 reads rows 8-15 of buffer 2 while step 3 (send) on rank 1 may still be writing them
// NO-WAIT-NEXT: sched.launch copy <block 0 of all>
// NOT-READY: error: {{.*}} (send): race
// NOT-READY-NEXT: sched.send

!shard = !sched.buffer<shard, [16]>
!tokens = !sched.buffer<tokens, [16]>

sched.plan "gather" tp 2 dtype f32 max_tokens 16 max_shard_rows 16 cluster "h100-sxm"
    scratch_bytes 0 shared_bytes 1024 {
  sched.function @gather inputs(%x: !shard) outputs(%y: !tokens) {
    sched.variant pipelined up_to 16 {
      // OUTSIDE: :[[@LINE+1]]:14: error: {{.*}} its range of 1024 bytes at offset 256 leaves the shared buffer of 1024 bytes
      %all = sched.buffer shared at 0 : !tokens
      sched.signal flag 0 to [1] lane 1
      %copied = sched.launch copy <block 0 of own> input(%x : !shard) output(%all : !tokens)
      sched.wait flag 0 from [1] lane 1
      // NO-TOKEN: :[[@LINE+2]]:7: error: {{.*}} (send): race
      // NO-TOKEN: :[[@LINE-3]]:17: note: step 1 is here
      sched.send <block 0 of own> source(%all : !tokens) destination(%all : !tokens) to [1] lane 1 after(%copied)
      // TWICE: :[[@LINE+1]]:7: error: {{.*}} (signal): flag 0 is already raised for peer 1
      sched.signal flag 1 to [1] lane 1
      // NO-SIGNAL: :[[@LINE+1]]:7: error: {{.*}} (wait): deadlock: it waits for flag 1 from peer 1, which no step signals
      sched.wait flag 1 from [1]
      sched.launch copy <block 0 of all> input(%all : !tokens) output(%y : !tokens)
    }
  }
  %x = sched.tensor input "x" : !shard
  %y = sched.tensor output "y" : !tokens
  sched.call @gather(%x, %y) : !shard, !tokens
}
