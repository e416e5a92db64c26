#!/bin/sh
# train.sh GRAPH PLAN OPTIONS: compiles GRAPH for 4 ranks, and holds its results and gradients to
# the reference's: serial, cut by rank, in blocks, and on shards that are empty or take two windows.
set -e
schedules='#tpo.schedule<serial, up_to = 8>, #tpo.schedule<chunked, up_to = 30>,'
schedules="$schedules #tpo.schedule<pipelined, up_to = 160, blocks = [1, 3, 2], align = 4>"
tpo-opt "$1" --tpo-inline-calls | sh "$(dirname "$0")/set-schedules.sh" "$schedules" |
  tpo-opt --tpo-pipeline="tp=4 max-tokens=160 mode=train $3" | tpo-translate --export-plan -o "$2"
tpo-run "$2" --check --lengths 2 --shards 1,0,1,0 --lengths 9,14 --shards 0,8,8,7 \
  --lengths 70,1,30 --shards 26,25,25,25 --lengths 70,1,30 --shards 0,100,0,1
