// A tile of a matrix in shared memory, and its copies from and to global memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/async_copy.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/arch/e4m3_to_fp16.hpp"
#include "gpu/arch/matrix_fragment.hpp"
#include "numerics/integers.hpp"

namespace quantkernels::gpu {

template <class T, int row_count, int column_count>
struct alignas(16) SharedTile {
  using Element = T;
  static constexpr int rows = row_count;
  static constexpr int columns = column_count;
  /// 16 bytes of padding put the same column of eight rows in different banks.
  static constexpr int pitch = columns + 16 / sizeof(T);

  T at[rows][pitch];
};

/// A matrix in global memory whose rows are contiguous. Past its edges, tiles read zeros and
/// write nothing.
template <class T>
struct GlobalMatrix {
  T* data;
  std::int64_t stride;
  int rows;
  int columns;
};

/// A block's copy of one tile, in two halves so that work between them hides its latency.
/// The tile must be out of use from `start` until the barrier that follows `finish`.
template <class Input, class Tile, int threads>
class TileCopy {
  using Element = Tile::Element;
  static constexpr bool widens = !std::is_same_v<Input, Element>;
  static constexpr bool is_async = has_async_copy && !widens;

  // A thread moves chunks that fill 16 bytes of the tile.
  static constexpr int chunk = 16 / sizeof(Element);
  using Chunk = Words<chunk * sizeof(Input) / 4>;
  static constexpr int row_chunks = Tile::columns / chunk;
  static constexpr int rows_per_step = threads / row_chunks;
  static constexpr int steps = Tile::rows / rows_per_step;
  static_assert(sizeof(Element) == 2 && threads % row_chunks == 0);
  static_assert(Tile::rows % rows_per_step == 0, "every thread must copy as many chunks");

 public:
  QK_DEVICE TileCopy(Tile& tile, const GlobalMatrix<const Input>& source)
      : tile_(tile),
        source_(source),
        in_chunks_(is_aligned(source.data, sizeof(Chunk)) && source.stride % chunk == 0 &&
                   source.columns % chunk == 0) {}

  QK_DEVICE void start(int first_row) {
    const int rows_left = source_.rows - first_row;
    const Input* corner = source_.data + first_row * source_.stride;
    if (!in_chunks_) {
      copy_elements(corner, rows_left);
      // Otherwise the last tile's chunks would seem to be needed, and keep their registers.
      QK_UNROLL for (Chunk& staged : staged_) staged = {};
      return;
    }

    const auto [row, column] = first_chunk();
    const int own_rows = column < source_.columns ? rows_left - row : 0;
    const Input* from = corner + row * source_.stride + column;
    QK_UNROLL for (int step = 0; step < steps; ++step) {
      const bool exists = step * rows_per_step < own_rows;
      if constexpr (is_async) {
        copy_16_bytes_async(&tile_.at[row + step * rows_per_step][column], from, exists);
      } else {
        staged_[step] = Chunk{};
        if (exists) staged_[step] = *reinterpret_cast<const Chunk*>(from);
      }
      from += rows_per_step * source_.stride;
    }
  }

  QK_DEVICE void finish() {
    if constexpr (is_async) {
      wait_for_async_copies();
    } else if (in_chunks_) {
      const auto [row, column] = first_chunk();
      QK_UNROLL for (int step = 0; step < steps; ++step) {
        *reinterpret_cast<Words<4>*>(&tile_.at[row + step * rows_per_step][column]) =
            as_elements(staged_[step]);
      }
    }
  }

 private:
  struct Position {
    int row;
    int column;
  };

  /// Where this thread begins, when the threads take `width` elements each in row-major order.
  QK_DEVICE static Position first_chunk(int width = chunk) {
    const int element = unhoisted_thread_index() * width;
    return {element / Tile::columns, element % Tile::columns};
  }

  /// Two inputs in the low bits of a word, as two elements.
  QK_DEVICE static std::uint32_t as_elements(std::uint32_t pair) {
    if constexpr (widens) {
      return e4m3_pair_to_fp16(static_cast<std::uint16_t>(pair));
    } else {
      return pair;
    }
  }

  QK_DEVICE static Words<4> as_elements(const Chunk& inputs) {
    if constexpr (widens) {
      return {{as_elements(inputs.at[0]), as_elements(inputs.at[0] >> 16U),
               as_elements(inputs.at[1]), as_elements(inputs.at[1] >> 16U)}};
    } else {
      return inputs;
    }
  }

  /// For rows that are not made of whole, aligned chunks.
  QK_DEVICE void copy_elements(const Input* corner, int rows_left) {
    constexpr int row_pairs = Tile::columns / 2;
    static_assert(threads % row_pairs == 0);
    auto [row, column] = first_chunk(2);
    const Input* from = corner + row * source_.stride + column;
#pragma unroll 8
    for (int step = 0; step < Tile::rows * row_pairs / threads; ++step) {
      const int columns = row < rows_left ? source_.columns : 0;
      const std::uint32_t low = column < columns ? from[0].bits : 0U;
      const std::uint32_t high = column + 1 < columns ? from[1].bits : 0U;
      *reinterpret_cast<std::uint32_t*>(&tile_.at[row][column]) =
          as_elements(low | high << (8 * sizeof(Input)));
      row += threads / row_pairs;
      from += threads / row_pairs * source_.stride;
    }
  }

  Tile& tile_;
  GlobalMatrix<const Input> source_;
  bool in_chunks_;
  Chunk staged_[steps]{};
};

/// A block rounds an fp32 tile into the top left corner of a matrix.
template <int threads, class Tile, class Out>
QK_DEVICE void store_tile(const Tile& tile, const GlobalMatrix<Out>& to) {
  constexpr int chunk = 16 / sizeof(Out);
  constexpr int row_chunks = Tile::columns / chunk;
  static_assert(threads % row_chunks == 0);
  const int column = thread_index() % row_chunks * chunk;
  const int rows = to.rows < Tile::rows ? to.rows : Tile::rows;
#pragma unroll 1
  for (int row = thread_index() / row_chunks; row < rows; row += threads / row_chunks) {
    const float* from = &tile.at[row][column];
    Out* out = to.data + row * to.stride + column;
    if (column + chunk <= to.columns && is_aligned(out, 16)) {
      Words<4> packed;
      QK_UNROLL for (int word = 0; word < 4; ++word) {
        packed.at[word] = pack<Out>(from + word * per_word<Out>);
      }
      *reinterpret_cast<Words<4>*>(out) = packed;
    } else {
#pragma unroll 1
      for (int i = 0; i < chunk && column + i < to.columns; ++i) out[i] = narrow<Out>(from[i]);
    }
  }
}

}  // namespace quantkernels::gpu
