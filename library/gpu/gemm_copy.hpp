// A block's copies of a GEMM's operands and scales to shared memory, one step along K at a time.
// Each has two halves, so that work between them hides its latency. The destination must be out of
// use from `start` until a barrier that follows `finish` and the wait for its copy group.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/async_copy.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/gemm_formats.hpp"
#include "numerics/integers.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu {

/// Fills tiles whose rows run along K, whatever the operand's layout, with zeros past its edges.
template <class Input, class Tile, int threads>
class OperandCopy {
  static constexpr bool widens = sizeof(Input) < sizeof(typename Tile::Element);
  static constexpr bool is_async = has_async_copy && !widens;
  using Bits =
      std::conditional_t<sizeof(Input) <= 2,
                         std::conditional_t<sizeof(Input) == 1, std::uint8_t, std::uint16_t>,
                         std::conditional_t<sizeof(Input) == 4, std::uint32_t, std::uint64_t>>;

  // A thread moves chunks of 16 bytes of the operand.
  static constexpr int chunk = 16 / sizeof(Input);
  static constexpr int row_chunks = Tile::columns / chunk;
  static constexpr int rows_per_pass = threads / row_chunks;
  static constexpr int passes = ceil_div(Tile::rows, rows_per_pass);
  static_assert(Tile::columns % chunk == 0 && threads % (2 * row_chunks) == 0);
  static_assert(passes == 1 || Tile::rows % rows_per_pass == 0);

 public:
  /// For at most a tile's rows, from `first_row` on.
  QK_DEVICE OperandCopy(const Matrices& operand, DType type, int group, int first_row, int rows)
      : corner_(operand.at<const Bits>(group, first_row, 0)),
        row_stride_(operand.row_stride),
        depth_stride_(sizeof(Input) == 1 ? 1 : operand.column_stride),
        rows_(rows),
        type_(type),
        has_row_chunks_(is_aligned(corner_, 16) && depth_stride_ == 1 && row_stride_ % chunk == 0),
        has_column_chunks_(is_aligned(corner_, 16) && sizeof(Input) > 1 && row_stride_ == 1 &&
                           depth_stride_ % chunk == 0 && rows % chunk == 0) {}

  /// Takes a tile's depth from `first` on, or less if that reaches `end`.
  QK_DEVICE void start(Tile& tile, int first, int end) {
    const int depth = end - first;
    is_staged_ = has_row_chunks_ && (depth >= Tile::columns || depth % chunk == 0);
    if (is_staged_) return start_chunks(tile, corner_ + first, depth);

    if (has_column_chunks_) {
      copy_transposed(tile, corner_ + first * depth_stride_, depth);
    } else {
      copy_elements(tile, corner_ + first * depth_stride_, depth);
    }
    // Otherwise the last step's chunks would seem to be needed, and keep their registers.
    QK_UNROLL for (Words<4>& staged : staged_) staged = {};
  }

  QK_DEVICE void finish(Tile& tile) const {
    const Position first = first_chunk();
    if (is_async || !is_staged_ || !is_in_tile(first.row)) return;
    store(tile, first, staged_);
  }

 private:
  struct Position {
    int row;
    int column;
  };

  QK_DEVICE static Position first_chunk() {
    const int thread = thread_index();
    if constexpr (widens && row_chunks > 4) {
      // Eight lanes store at once, 32 bytes apart. In two rows they meet no bank twice.
      return {thread / (2 * row_chunks) * 2 + thread / 4 % 2,
              (thread / 8 * 4 + thread % 4) % row_chunks * chunk};
    } else {
      return {thread / row_chunks, thread % row_chunks * chunk};
    }
  }

  /// A small tile has fewer chunks than the block has threads.
  QK_DEVICE static bool is_in_tile(int row) {
    return rows_per_pass <= Tile::rows || row < Tile::rows;
  }

  /// Writes the chunks of successive passes.
  template <int count>
  QK_DEVICE void store(Tile& tile, Position first, const Words<4> (&chunks)[count]) const {
    const auto place = [&](int pass) {
      return &tile.at[first.row + pass * rows_per_pass][first.column];
    };
    if constexpr (widens) {
      with_format(Input{}, type_, [&]<class Format>(Format) {
        QK_UNROLL for (int i = 0; i < count; ++i) store_widened<Format>(place(i), chunks[i]);
      });
    } else {
      // Word by word: clang keeps in scratch memory what is only ever copied whole.
      QK_UNROLL for (int i = 0; i < count; ++i) {
        const auto& [x, y, z, w] = chunks[i].at;
        store_words(place(i), Words<4>{{x, y, z, w}});
      }
    }
  }

  QK_DEVICE void start_chunks(Tile& tile, const Bits* corner, int depth) {
    const auto [row, column] = first_chunk();
    const int own_rows = column < depth ? rows_ - row : 0;
    const Bits* from = corner + row * row_stride_ + column;
    QK_UNROLL for (int pass = 0; pass < passes; ++pass) {
      const bool exists = pass * rows_per_pass < own_rows;
      if constexpr (is_async) {
        if (is_in_tile(row)) {
          copy_16_bytes_async(&tile.at[row + pass * rows_per_pass][column], from, exists);
        }
      } else {
        staged_[pass] = {};
        if (exists) staged_[pass] = *reinterpret_cast<const Words<4>*>(from);
      }
      from += rows_per_pass * row_stride_;
    }
  }

  /// A thread reads a square of chunks that run down the rows, and turns it in registers.
  QK_DEVICE void copy_transposed(Tile& tile, const Bits* corner, int depth) const {
    if constexpr (sizeof(Input) > 1) {
#pragma unroll 1
      for (int square = thread_index(); square < Tile::rows / chunk * row_chunks;
           square += threads) {
        const int row = square / row_chunks * chunk;
        const int column = square % row_chunks * chunk;
        const Bits* from = corner + row + column * depth_stride_;
        Words<4> columns[chunk]{};
        QK_UNROLL for (int j = 0; j < chunk; ++j, from += depth_stride_) {
          if (row < rows_ && column + j < depth) {
            columns[j] = *reinterpret_cast<const Words<4>*>(from);
          }
        }
        QK_UNROLL for (int i = 0; i < chunk; ++i) {
          Words<4> elements{};
          QK_UNROLL for (int j = 0; j < chunk; ++j) insert(elements, j, extract(columns[j], i));
          store_words(&tile.at[row + i][column], elements);
        }
      }
    }
  }

  /// For what is not made of whole, aligned chunks.
  QK_DEVICE void copy_elements(Tile& tile, const Bits* corner, int depth) const {
#pragma unroll 1
    for (Position at = first_chunk(); at.row < Tile::rows; at.row += rows_per_pass) {
      const int count = at.row < rows_ ? depth - at.column : 0;
      const Bits* from = corner + at.row * row_stride_ + at.column * depth_stride_;
      Words<4> elements[1]{};
      QK_UNROLL for (int j = 0; j < chunk; ++j, from += depth_stride_) {
        insert(elements[0], j, j < count ? *from : Bits{});
      }
      store(tile, at, elements);
    }
  }

  QK_DEVICE static Bits extract(const Words<4>& words, int index) {
    if constexpr (sizeof(Bits) == 8) {
      return words.at[2 * index] | Bits{words.at[2 * index + 1]} << 32U;
    } else {
      return static_cast<Bits>(words.at[index * 4 / chunk] >> (index * 128 / chunk % 32));
    }
  }

  /// Into a place that holds zero.
  QK_DEVICE static void insert(Words<4>& words, int index, Bits bits) {
    words.at[index * 4 / chunk] |= static_cast<std::uint32_t>(bits) << (index * 128 / chunk % 32);
    if constexpr (sizeof(Bits) == 8) words.at[2 * index + 1] = bits >> 32U;
  }

  const Bits* corner_;
  std::int64_t row_stride_;
  std::int64_t depth_stride_;
  int rows_;
  DType type_;
  bool has_row_chunks_;
  bool has_column_chunks_;
  bool is_staged_ = false;
  Words<4> staged_[passes]{};
};

/// An operand's scales that change along K, one for each row of a tile. Any others count as 1.
template <int tile_rows>
class ScaleCopy {
 public:
  QK_DEVICE ScaleCopy(const MatrixScales& scales, GemmQuantScale mode, int group, int first_row,
                      int rows)
      : depth_stride_(scales.depth_stride) {
    if (scales_depth(mode) && scales.data != nullptr && thread_index() < rows) {
      first_ = scales.address(group, first_row + thread_index());
    }
  }

  QK_DEVICE void start(int depth) {
    if (first_ != nullptr) staged_ = first_[depth / gemm_scale_block * depth_stride_];
  }

  QK_DEVICE void finish(float (&scales)[tile_rows]) const {
    if (thread_index() < tile_rows) scales[thread_index()] = staged_;
  }

 private:
  const float* first_ = nullptr;
  std::int64_t depth_stride_;
  float staged_ = 1;
};

}  // namespace quantkernels::gpu
