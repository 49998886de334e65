#include "ggml/cpu/tiling.h"

#include <algorithm>

#include "ggml/cpu/task.h"

namespace qwren::cpu {
namespace {

Range get_part_range(int index, int size, int total) { return {index * size, std::min((index + 1) * size, total)}; }

// The part size that splits `total` into the fewest equal parts of at most `max_size`. `total` may be 0.
int get_balanced_part_size(int total, int max_size) {
  return total == 0 ? 1 : ceil_div(total, ceil_div(total, max_size));
}

struct Tiler {
  int thread_count;

  template <class RowWise>
  Tiling operator()(const RowWise& op) const {
    return tile_by_rows(op.out.row_count, op.out.column_count);
  }

  // Tasks are large enough to amortise their scheduling, yet a draft's few rows are spread over the threads.
  Tiling tile_by_rows(int row_count, int column_count) const {
    const int rows_per_thread = std::clamp(ceil_div(row_count, thread_count), 1, 16);
    return {row_count, 1, std::max(rows_per_thread, 8192 / column_count), 1};
  }

  Tiling operator()(const ops::Copy& op) const { return tile_by_rows(op.rows.size(), op.columns.size()); }
  // In a decode step, a whole row would leave the other threads waiting.
  Tiling operator()(const ops::QuantizeRows& op) const {
    Tiling tiling = tile_by_rows(op.in.row_count, op.in.column_count);
    tiling.column_count = op.in.column_count;
    tiling.columns_per_task = op.in.row_count < thread_count ? 16 * block_size : op.in.column_count;
    return tiling;
  }
  Tiling operator()(const ops::StatisticsPooling& op) const { return {1, op.in.column_count, 1, 16}; }

  Tiling operator()(const ops::Linear& op) const {
    const int row_count = get_balanced_part_size(op.out.row_count, LinearScratch::max_row_count);
    return {op.out.row_count, op.out.column_count, row_count, strip_rows, sizeof(LinearScratch)};
  }

  Tiling operator()(const ops::StoreKeysValues& op) const {
    return {op.keys.row_count, op.cache.layout.head_count, kv_page_size,
            op.keys.row_count < thread_count ? 1 : op.cache.layout.head_count};
  }

  // Heads that share keys and values stay together, unless that would leave a thread idle.
  Tiling operator()(const ops::Attention& op) const {
    const int head_count = op.out.column_count / op.cache.layout.head_size;
    const int group_size = head_count / op.cache.layout.head_count;
    const int row_count = std::clamp(AttentionScratch::max_query_count / group_size, 1, kv_page_size);
    Tiling tiling{op.out.row_count, head_count, row_count, std::min(group_size, AttentionScratch::max_query_count),
                  sizeof(AttentionScratch)};
    while (tiling.columns_per_task > 1 && tiling.get_task_count() < thread_count)
      tiling.columns_per_task = ceil_div(tiling.columns_per_task, 2);
    return tiling;
  }

  Tiling operator()(const ops::Sample& op) const {
    return {op.out.row_count, 1, 1, 1, op.logits.column_count * sizeof(Candidate)};
  }
  Tiling operator()(const ops::TokenLogProbability& op) const { return {op.out.row_count, 1, 1, 1}; }
};

}  // namespace

Range Tiling::get_task_rows(int task) const {
  return get_part_range(task / get_column_task_count(), rows_per_task, row_count);
}
Range Tiling::get_task_columns(int task) const {
  return get_part_range(task % get_column_task_count(), columns_per_task, column_count);
}

Tiling compute_tiling(const Op& op, int thread_count) { return std::visit(Tiler{thread_count}, op); }

}  // namespace qwren::cpu
