// The backward norm's sums down the columns, in a fixed order: each thread sums its own rows, each
// block writes its threads' total to the workspace, and a second kernel sums the blocks.
#pragma once

#include <cstdint>

#include "gpu/common/pdl.hpp"
#include "gpu/portable/norm/fragment.hpp"

namespace quantkernels::gpu::portable::norm {

enum ColumnSum { weight_sum, bias_sum, input_bias_sum, column_sum_kinds };

/// A line holds the wanted sums one after another. A block has one for each of its rows' slots.
struct SumLines {
  void* workspace;
  std::int64_t block_stride;  ///< In the workspace, whose first line for a block is its total
  int size;
  int starts[column_sum_kinds];  ///< Within a line; negative for a sum that is not wanted
  bool are_shared;               ///< The slots' lines fit in shared memory.
};

template <class Tile>
class ColumnSums {
 public:
  using Real = typename RowFragment<Tile>::Real;
  using Values = typename RowFragment<Tile>::Values;

  QK_DEVICE ColumnSums(const SumLines& lines, const RowLayout& layout,
                       const ThreadCoord<Tile>& coord)
      : lines_(lines), layout_(layout), coord_(coord) {
    for (int chunk = 0; chunk < layout.chunks; ++chunk) {
      for_each_kind([&]<ColumnSum kind>() {
        if (is_held(kind) && Tile::holds_rows) return;
        update<kind, false>(places(chunk), [](int) { return Real{0}; });
      });
    }
  }

  /// `term(index)` gives each value's.
  template <ColumnSum kind, class Term>
  QK_DEVICE void add(const RowFragment<Tile>& fragment, const Term& term) {
    if (lines_.starts[kind] < 0) return;
    if constexpr (is_held(kind)) {
      unrolled<Tile::values>([&](int i) { held_[kind].at[i] += term(i); });
    } else {
      update<kind, true>(fragment, term);
    }
  }

  /// Moves the sums in registers to the line: once, or for chunks, before turning to another one.
  QK_DEVICE void release(int chunk) {
    for_each_kind([&]<ColumnSum kind>() {
      if constexpr (is_held(kind)) {
        update<kind, !Tile::holds_rows>(places(chunk), [&](int i) { return held_[kind].at[i]; });
        held_[kind] = {};
      }
    });
  }

  /// The whole block calls it.
  QK_DEVICE void write_total() const {
    if (!lines_.are_shared && layout_.rows == 1) return;
    block_barrier();
    const auto* const first = reinterpret_cast<const Piece*>(line(0));
    const int pieces = lines_.size / piece_size;
    for (int at = thread_index(); at < pieces; at += layout_.threads) {
      Piece sums = first[at];
#pragma unroll 4
      for (int slot = 1; slot < layout_.rows; ++slot) {
        const Piece more = first[slot * pieces + at];
        unrolled<piece_size>([&](int i) { sums.at[i] += more.at[i]; });
      }
      reinterpret_cast<Piece*>(total())[at] = sums;
    }
  }

  static constexpr bool is_held(ColumnSum kind) {
    return Tile::has_spare_registers && kind != input_bias_sum;
  }

 private:
  static constexpr int piece_size = std::min(Tile::vector_size, 4);

  struct alignas(piece_size * sizeof(Real)) Piece {
    Real at[piece_size];
  };

  template <class Step>
  QK_DEVICE void for_each_kind(const Step& step) const {
    if (lines_.starts[weight_sum] >= 0) step.template operator()<weight_sum>();
    if (lines_.starts[bias_sum] >= 0) step.template operator()<bias_sum>();
    if (lines_.starts[input_bias_sum] >= 0) step.template operator()<input_bias_sum>();
  }

  /// The thread's columns. Every slot has a row among the tensor's first ones.
  QK_DEVICE RowFragment<Tile> places(int chunk) const { return {layout_, coord_, 0, chunk}; }

  QK_DEVICE Real* total() const {
    return static_cast<Real*>(lines_.workspace) + block_index() * lines_.block_stride;
  }

  QK_DEVICE Real* line(int slot) const {
    return (lines_.are_shared ? &shared_memory<Real>() : total()) + slot * lines_.size;
  }

  /// No other thread touches these places before `write_total`.
  template <ColumnSum kind, bool adds, class Term>
  QK_DEVICE void update(const RowFragment<Tile>& fragment, const Term& term) const {
    Real* const first = line(coord_.slot) + lines_.starts[kind];
    constexpr int pieces = Tile::vector_size / piece_size;
    unrolled<Tile::vectors>([&](int vector) {
      if (!fragment.has(vector)) return;
      auto* const place = reinterpret_cast<Piece*>(first + fragment.column(vector));
      unrolled<pieces>([&](int piece) {
        Piece sums = adds ? place[piece] : Piece{};
        unrolled<piece_size>(
            [&](int i) { sums.at[i] += term((vector * pieces + piece) * piece_size + i); });
        place[piece] = sums;
      });
    });
  }

  const SumLines& lines_;
  const RowLayout& layout_;
  const ThreadCoord<Tile>& coord_;
  Values held_[2]{};
};

struct BlockSumParameters {
  static constexpr int columns = 32;
  static constexpr int parts = 16;
  static constexpr int threads = columns * parts;

  SumLines lines;
  int blocks;
  int width;
  ColumnVector gradients[column_sum_kinds];  ///< The wanted ones, in order
};

/// Each of a column's `parts` threads sums some of the blocks' totals, and the first sums theirs.
template <class Tile>
__global__ void __launch_bounds__(BlockSumParameters::threads)
    sum_blocks(const BlockSumParameters parameters) {
  using Input = typename Tile::Input;
  using Real = NormReal<Input>;
  constexpr int columns = BlockSumParameters::columns;
  constexpr int parts = BlockSumParameters::parts;
  __shared__ Real partials[parts][columns];
  const int part = thread_index() / columns;
  const int lane = thread_index() % columns;
  const int at = block_index() * columns + lane;
  const SumLines& lines = parameters.lines;
  pdl_wait_and_release();

  Real sum = 0;
  if (at < lines.size) {
    const Real* total = static_cast<const Real*>(lines.workspace) + part * lines.block_stride + at;
#pragma unroll 4
    for (int block = part; block < parameters.blocks; block += parts) {
      sum += *total;
      total += parts * lines.block_stride;
    }
  }
  partials[part][lane] = sum;
  block_barrier();
  if (part != 0 || at >= lines.size) return;

  unrolled<parts - 1>([&](int other) { sum += partials[other + 1][lane]; });
  // Indexing the parameters with a variable would copy them to each thread's stack.
  ColumnVector gradient;
  unrolled<column_sum_kinds>([&](int which) {
    if (at >= which * parameters.width) gradient = parameters.gradients[which];
  });
  const int column = at % parameters.width;
  if (gradient.is_fp32) {
    Adjacent<float, 1>::store(static_cast<float*>(gradient.data) + column, &sum);
  } else {
    Adjacent<Input, 1>::store(static_cast<Input*>(gradient.data) + column, &sum);
  }
}

}  // namespace quantkernels::gpu::portable::norm
