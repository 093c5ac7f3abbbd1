// A task's query rows: their softmax state, accumulators and results.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <numeric>

#include "cpu/attention/formats.hpp"
#include "cpu/attention/logits.hpp"
#include "cpu/attention/schedule.hpp"
#include "cpu/attention/softmax.hpp"
#include "cpu/scratch.hpp"
#include "formats/chosen_type.hpp"
#include "formats/traits.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

struct RowState {
  RowLogits logits;
  OnlineSoftmax softmax;
};

class BlockTotals {
 public:
  BlockTotals(const AttentionProblem& problem, std::int64_t rows, Arena& arena)
      : value_size_(problem.value_size),
        rows_{arena.take<double>(std::size_t(rows) * RowTotal::size(value_size_)),
              RowTotal::size(value_size_)} {}

  RowTotal operator[](std::int64_t row) const { return {rows_[row], value_size_}; }
  BlockTotals from(std::int64_t row) const {
    BlockTotals rest = *this;
    rest.rows_ = rows_.from(row);
    return rest;
  }

 private:
  int value_size_;
  Rows<double> rows_;
};

struct RowBlock {
  int rows = 0;
  RowState* states;
  Rows<float> queries;
  Rows<float> acc;  ///< PV, since `clear_accumulators`.

  /// A product may read a whole group's rows, though the block ends sooner.
  RowBlock(const AttentionProblem& problem, int max_rows, int group_rows, Arena& arena)
      : states(arena.take<RowState>(max_rows)),
        queries(take_rows(arena, max_rows + group_rows, round_up(problem.head_size, pair_width))),
        acc(take_rows(arena, max_rows, round_up(problem.value_size, panel_width))) {}

  void load(const AttentionProblem& problem, const StoredFormat& format, const Task& task) {
    const Sequence& sequence = task.sequence;
    const HeadTensor& q = problem.q;
    rows = task.rows();
    for (int row = 0; row < rows; ++row) {
      const auto [query, head] = task.place(row);
      const std::int64_t offset =
          format.bytes * (sequence.index * q.batch_stride +
                          (sequence.query_offset + query) * q.token_stride + head * q.head_stride);
      format.widen({static_cast<const char*>(q.data), &offset}, 1, problem.head_size,
                   queries.from(row));
      const double scale =
          double{problem.softmax_scale} * problem.q_scale(sequence, query, head) * format.factor;
      double mean = 0;
      if (problem.restores_mean()) {
        mean = std::inner_product(queries[row], queries[row] + problem.head_size,
                                  problem.k_mean.address(sequence.index, head / task.group), 0.0);
      }
      const RowLogits logits{query, head, problem.visible_keys(sequence, query),
                             static_cast<float>(scale), static_cast<float>(scale * mean)};
      std::construct_at(states + row, RowState{logits, {}});
    }
  }

  void clear_accumulators() const {
    std::fill(acc[0], acc[rows], 0.0F);
    for (int row = 0; row < rows; ++row) states[row].softmax = {};
  }

  void add_to(const BlockTotals& totals) const {
    for (int row = 0; row < rows; ++row) {
      const OnlineSoftmax& softmax = states[row].softmax;
      totals[row].add(softmax.max(), softmax.sum(), acc[row]);
    }
  }

 private:
  static Rows<float> take_rows(Arena& arena, std::size_t count, int size) {
    return {arena.take<float>(count * size), size};
  }
};

template <class T>
void write_row(const AttentionProblem& problem, const Sequence& sequence, QueryHead place,
               const float* values) {
  T* const row = AttentionProblem::query_row<T>(problem.out, sequence, place.query, place.head);
  if constexpr (is_quantized<T>) {
    const PerHead& scales = problem.out_scales;
    const float multiplier = scales.is_present ? 1 / scales.at(0, place.head) : 1;
    for (int at = 0; at < problem.value_size; ++at) row[at] = round_to<T>(values[at] * multiplier);
  } else {
    convert(values, row, problem.value_size);
  }
}

/// Writes the output and LSE of a task's rows, from totals over all their keys.
inline void write_results(const AttentionProblem& problem, const Task& task,
                          const BlockTotals& totals) {
  const Sequence& sequence = task.sequence;
  std::array<float, max_head_size> mean{};
  for (int row = 0; row < task.rows(); ++row) {
    const QueryHead place = task.place(row);
    if (problem.sinks.is_present) totals[row].add_sink(problem.sinks.at(0, place.head));
    totals[row].write_mean(mean.data());
    with_built_type<float, Fp16, Bf16, E4M3, E4M3Fnuz, std::int8_t>(
        problem.out_type,
        [&]<class T>() HWY_ATTR { write_row<T>(problem, sequence, place, mean.data()); });
    if (problem.lse.data != nullptr) {
      *AttentionProblem::query_row<float>(problem.lse, sequence, place.query, place.head) =
          totals[row].log_sum_exp();
    }
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();
