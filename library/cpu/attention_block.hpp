// The rows of one piece of attention, and what is kept about them while the keys go by.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "cpu/attention_schedule.hpp"
#include "cpu/attention_softmax.hpp"
#include "cpu/attention_tiles.hpp"
#include "cpu/scratch.hpp"
#include "problem/built_types.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu {
inline namespace HWY_NAMESPACE {

struct RowState {
  int key_end;
  double scale;  ///< The softmax's and the query's.
  RunningSoftmax softmax;
};

/// The totals of a block's rows.
class BlockTotals {
 public:
  BlockTotals(const AttentionProblem& problem, int rows, Arena& arena)
      : value_size_(problem.value_size),
        rows_{arena.take<double>(std::size_t(rows) * RowTotal::size(value_size_)),
              RowTotal::size(value_size_)} {}

  RowTotal operator[](int row) const { return {rows_[row], value_size_}; }

 private:
  int value_size_;
  Rows<double> rows_;
};

struct RowBlock {
  int rows = 0;
  RowState* states;
  Rows<float> queries;
  Rows<float> sums;  ///< Of weighted values, since `clear_sums`.

  RowBlock(const AttentionProblem& problem, int max_rows, Arena& arena)
      : states(arena.take<RowState>(max_rows)),
        queries(take_rows(arena, max_rows, round_up(problem.head_size, lanes))),
        sums(take_rows(arena, max_rows, round_up(problem.value_size, panel_width))) {}

  template <class T>
  void load(const AttentionProblem& problem, const AttentionSchedule& schedule,
            const AttentionPiece& piece) {
    rows = piece.rows();
    for (int row = 0; row < rows; ++row) {
      const auto [query, head] = schedule.place(piece, row);
      convert(problem.q.row<const T>(piece.batch, query, head), queries[row], problem.head_size);
      const double query_scale = problem.q_scales.at(piece.batch, query, head);
      std::construct_at(states + row,
                        RowState{problem.key_end(query), problem.softmax_scale * query_scale, {}});
    }
  }

  void clear_sums() const {
    std::fill(sums[0], sums[rows], 0.0F);
    for (int row = 0; row < rows; ++row) states[row].softmax = {};
  }

  void add_sums_to(const BlockTotals& totals) const {
    for (int row = 0; row < rows; ++row) {
      const RunningSoftmax& softmax = states[row].softmax;
      totals[row].add(softmax.largest(), softmax.sum(), sums[row]);
    }
  }

 private:
  static Rows<float> take_rows(Arena& arena, std::size_t count, int size) {
    return {arena.take<float>(count * size), size};
  }
};

template <class T>
void write_row(const AttentionProblem& problem, int batch, RowPlace place, const float* values) {
  if constexpr (is_built<dtype_of<T>>) {
    if (problem.out_type != dtype_of<T>) return;
    convert(values, problem.out.row<T>(batch, place.query, place.head), problem.value_size);
  }
}

/// Writes the output and LSE of a piece's rows, from totals over all their keys.
inline void write_results(const AttentionProblem& problem, const AttentionSchedule& schedule,
                          const AttentionPiece& piece, const BlockTotals& totals) {
  std::array<float, max_head_size> mean{};
  for (int row = 0; row < piece.rows(); ++row) {
    const RowPlace place = schedule.place(piece, row);
    totals[row].write_mean(mean.data());
    write_row<float>(problem, piece.batch, place, mean.data());
    write_row<Fp16>(problem, piece.batch, place, mean.data());
    write_row<Bf16>(problem, piece.batch, place, mean.data());
    if (problem.lse.data != nullptr) {
      *problem.lse.row<float>(piece.batch, place.query, place.head) = totals[row].log_sum_exp();
    }
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu
HWY_AFTER_NAMESPACE();
