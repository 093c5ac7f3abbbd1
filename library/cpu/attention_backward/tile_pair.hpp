// One block of queries against one tile of keys: their loads, logits and products.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/attention/logits.hpp"
#include "cpu/attention/panels.hpp"
#include "cpu/attention/schedule.hpp"
#include "cpu/attention_backward/schedule.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention_backward {
inline namespace HWY_NAMESPACE {

using attention::max_tile_keys;
using attention::panel_width;

/// Whole panels, and a little more so that a column does not keep to a few cache sets.
inline Rows<float> take_rows(Arena& arena, std::size_t count, int size) {
  const int stride = round_up(size, panel_width) + lanes;
  return {arena.take<float>(count * stride), stride};
}

/// Reads rows as if they were columns.
struct Transposed {
  struct Column {
    HWY_INLINE float operator[](std::int64_t row) const { return first[row * stride]; }
    const float* first;
    std::int64_t stride;
  };

  HWY_INLINE Column operator[](std::int64_t column) const {
    return {rows.data + column, rows.stride};
  }
  HWY_INLINE Transposed from(int column) const { return {rows.from(0, column)}; }

  Rows<float> rows;
};

struct ProductSize {
  int rows;
  int columns;
  int depth;
};

/// `out = left × right`, or `+=`. `panel_at(column)` gives a panel of the right operand.
template <bool adds, class Left, class PanelAt>
HWY_NOINLINE void multiply_tiles(Left left, const PanelAt& panel_at, ProductSize size,
                                 Rows<float> out) {
  constexpr int step = attention::rows_per_group;
  for (int column = 0; column < size.columns; column += panel_width) {
    for (int row = 0; row < size.rows; row += step) {
      with_constant<step>(std::min(step, size.rows - row), [&](auto rows) HWY_ATTR {
        const auto sums =
            multiply<rows, attention::panel_vectors>(left.from(row), panel_at(column), size.depth);
        if constexpr (adds) {
          constexpr std::array<float, step> undiminished{1, 1, 1, 1, 1, 1};
          attention::PvAccumulator{out.from(row), undiminished.data()}.add(sums, column);
        } else {
          store_grid(sums, out.from(row, column));
        }
      });
    }
  }
}

class TilePair {
 public:
  TilePair(const AttentionBackwardProblem& problem, const attention::StoredFormat& format,
           const Sequence& sequence, Arena& arena)
      : q(take_rows(arena, block_queries, problem.forward.head_size)),
        grad_out(take_rows(arena, block_queries, problem.forward.value_size)),
        scores(take_rows(arena, block_queries, max_tile_keys)),
        grads(take_rows(arena, block_queries, max_tile_keys)),
        problem_(problem),
        format_(format),
        sequence_(sequence),
        k_transposed_(problem.forward.head_size, arena),
        v_transposed_(problem.forward.value_size, arena),
        k_(problem.forward.head_size, arena),
        logits_(problem.forward, sequence) {
    ones_.fill(1);
  }

  void load_queries(QueryRange range, int own_head) {
    queries = range;
    head = own_head;
    const int first = sequence_.query_offset + range.begin;
    format_.widen(rows_of(problem_.forward.q, first, head), rows(), problem_.forward.head_size, q);
    format_.widen(rows_of(problem_.grad_out, first, head), rows(), problem_.forward.value_size,
                  grad_out);
  }

  /// They must be live.
  void load_keys(KeyRange range, int kv_head) {
    keys = range;
    const int first = sequence_.key_offset + range.begin;
    k_transposed_.pack(format_, rows_of(problem_.forward.k, first, kv_head), columns());
    k_.pack(format_, rows_of(problem_.forward.k, first, kv_head), columns());
    v_transposed_.pack(format_, rows_of(problem_.forward.v, first, kv_head), columns());
  }

  int columns() const { return keys.end - keys.begin; }
  int rows() const { return queries.end - queries.begin; }

  void find_scores() {
    multiply_tiles<false>(
        q, [&](int key) HWY_ATTR { return k_transposed_.from(key); },
        {rows(), columns(), problem_.forward.head_size}, scores);
  }

  /// The gradient of P, into `grads`.
  void find_grad_probs() {
    multiply_tiles<false>(
        grad_out, [&](int key) HWY_ATTR { return v_transposed_.from(key); },
        {rows(), columns(), problem_.forward.value_size}, grads);
  }

  attention::RowLogits row_logits(int row) const {
    const int query = queries.begin + row;
    return {query, head, problem_.forward.visible_keys(sequence_, query),
            problem_.forward.softmax_scale, 0};
  }

  /// Turns a row's scores into logits, and returns the largest.
  float make_logits(int row) {
    return logits_.make(row_logits(row), keys, ones_.data(), scores[row]);
  }

  // These take P from `scores`, and the scores' gradient from `grads`.
  void add_to_grad_q(Rows<float> sums) const {
    multiply_tiles<true>(
        grads, [&](int column) HWY_ATTR { return k_.from(column); },
        {rows(), problem_.forward.head_size, columns()}, sums);
  }
  void add_to_grad_k(Rows<float> sums) const {
    add_transposed(grads, q, problem_.forward.head_size, sums);
  }
  void add_to_grad_v(Rows<float> sums) const {
    add_transposed(scores, grad_out, problem_.forward.value_size, sums);
  }

  QueryRange queries{};
  KeyRange keys{};
  int head = 0;
  Rows<float> q, grad_out, scores, grads;

 private:
  /// Good until the next call.
  attention::ScatteredRows rows_of(const HeadTensor& tensor, int first_token, int own_head) {
    for (int row = 0; row < max_tile_keys; ++row) {
      offsets_[row] = (first_token + row) * tensor.token_stride * format_.bytes;
    }
    const std::int64_t start =
        sequence_.index * tensor.batch_stride + own_head * tensor.head_stride;
    return {static_cast<const char*>(tensor.data) + start * format_.bytes, offsets_.data()};
  }

  void add_transposed(Rows<float> left, Rows<float> right, int size, Rows<float> sums) const {
    multiply_tiles<true>(
        Transposed{left}, [&](int column) HWY_ATTR { return right.from(0, column); },
        {columns(), size, rows()}, sums);
  }

  const AttentionBackwardProblem& problem_;
  const attention::StoredFormat& format_;
  const Sequence& sequence_;
  attention::TransposedPanels<> k_transposed_, v_transposed_;
  attention::RowPanels<> k_;
  attention::LogitMaker logits_;
  attention::PerKey<float> ones_{};
  attention::PerKey<std::int64_t> offsets_{};
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention_backward
HWY_AFTER_NAMESPACE();
