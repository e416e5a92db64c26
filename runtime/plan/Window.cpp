#include "plan/Window.h"

namespace tpo::plan {

std::vector<int64_t> evenShards(int64_t tokens, int tp) {
  std::vector<int64_t> rows(tp);
  for (int rank = 0; rank < tp; ++rank)
    rows[rank] = evenShare(tokens, tp, rank).count;
  return rows;
}

bool WindowCursor::next(Window &window) {
  std::fill_n(window.shards.begin(), shardRows.size(), Range{});
  window.tokens = {token, 0};
  while (rank < shardRows.size()) {
    const int64_t rows = std::min(shardRows[rank] - rowInShard, maxShardRows);
    window.shards[rank] = {rowInShard, rows};
    window.tokens.count += rows;
    rowInShard += rows;
    if (rowInShard < shardRows[rank])
      break;
    ++rank;
    rowInShard = 0;
  }
  token = window.tokens.end();
  return window.tokens.count > 0;
}

} // namespace tpo::plan
