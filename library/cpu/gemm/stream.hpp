// GEMM with so few rows that packing b would take longer than using it, so b is read in place.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/gemm/scales.hpp"
#include "cpu/gemm/schedule.hpp"
#include "cpu/matmul/arithmetic.hpp"
#include "formats/traits.hpp"
#include "problem/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

inline constexpr int most_streamed_rows = 8;
inline constexpr int stream_k = most_window_k;

/// As every GEMM with a narrower b does.
template <class Word, class Sum>
inline constexpr bool sums_in_fp32 = std::is_same_v<Word, float> && std::is_same_v<Sum, float>;

/// A tile's product over at most `stream_k` of K, and the sums that it is added to.
template <class Word, class Sum>
struct StreamedProduct {
  const GemmProblem& problem;
  const Tile& tile;
  int first_k;
  int depth;
  Rows<Word> a;  ///< Padded with zeros to whole reads.
  Rows<Sum> sums;
};

/// Reads four of b's rows at a time, with the lanes along K.
template <class Arithmetic, class B, class Sum, bool has_zero_points = false>
class Stream {
 public:
  using Word = typename Arithmetic::Word;
  using Product = StreamedProduct<Word, Sum>;

  static void multiply(const Product& product) {
    for (int column = 0; column < product.tile.columns; column += columns) {
      int row = 0;
      for (; row + strip_rows <= product.tile.rows; row += strip_rows) {
        multiply_strip<strip_rows>(product, row, column);
      }
      for (; row < product.tile.rows; ++row) multiply_strip<1>(product, row, column);
    }
  }

 private:
  static constexpr int columns = 4;
  static constexpr int strip_rows = vector_registers / 8;

  using Sources = std::array<const B*, columns>;
  using Blocks = std::array<std::array<B, gemm_scale_block>, columns>;
  template <class T, int rows>
  using Grid = std::array<std::array<VectorOf<T>, columns>, rows>;

  template <int rows>
  HWY_NOINLINE static void multiply_strip(const Product& product, int first_row, int first_column) {
    const GemmProblem& problem = product.problem;
    const Tile& tile = product.tile;
    const bool is_scaled = std::is_same_v<Sum, float> && scales_vary_along_k(problem.scale_mode);
    const int block_k = problem.scale_block_k();
    const int live_columns = std::min(columns, tile.columns - first_column);
    const std::int64_t bytes_to_next = columns * problem.b.row_stride * std::int64_t{sizeof(B)};

    Sources b{};
    std::array<BlockScales, columns> b_scales;
    std::array<BlockScales, rows> a_scales;
    std::array<BlockScales, columns> zero_points;
    std::array<BlockScales::Widened, 2 * columns + rows> widened;
    auto room = widened.begin();
    const auto blocks_of = [&](const MatrixScales& scales, int row) HWY_ATTR {
      return BlockScales(scales, {tile.group, row, 1, product.first_k, product.depth}, block_k,
                         *room++);
    };
    for (int column = 0; column < columns; ++column) {
      const int row = tile.first_column + first_column + std::min(column, live_columns - 1);
      b[column] = problem.b.at<const B>(tile.group, row, product.first_k);
      if (is_scaled) b_scales[column] = blocks_of(problem.b_scales, row);
      if constexpr (has_zero_points) zero_points[column] = blocks_of(problem.b_zero_points, row);
    }
    for (int row = 0; is_scaled && row < rows; ++row) {
      a_scales[row] = blocks_of(problem.a_scales, tile.first_row + first_row + row);
    }

    Grid<Sum, rows> totals = zeros<Sum, rows>();
    Blocks last_block;
    for (int block = 0; block * block_k < product.depth; ++block) {
      const int depth = std::min(block_k, product.depth - block * block_k);
      Sources sources{};
      std::array<float, columns> zeros_of_b{};
      QK_UNROLL for (int column = 0; column < columns; ++column) {
        sources[column] = b[column] + block * block_k;
        if constexpr (has_zero_points) zeros_of_b[column] = zero_points[column][block];
      }
      if (HWY_UNLIKELY(depth < block_k)) sources = padded(sources, depth, last_block);
      const Grid<Word, rows> grid =
          multiply_block<rows>(product.a.from(first_row, block * block_k / Arithmetic::per_word),
                               sources, zeros_of_b, depth, bytes_to_next);
      QK_UNROLL for (int row = 0; row < rows; ++row) {
        QK_UNROLL for (int column = 0; column < columns; ++column) {
          auto terms = convert_lanes<Sum>(grid[row][column]);
          if constexpr (std::is_same_v<Sum, float>) {
            if (is_scaled) {
              terms = hn::Mul(terms, floats(a_scales[row][block] * b_scales[column][block]));
            }
          }
          totals[row][column] = hn::Add(totals[row][column], terms);
        }
      }
    }

    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < live_columns; ++column) {
        const Sum total = hn::GetLane(hn::SumOfLanes(hn::ScalableTag<Sum>(), totals[row][column]));
        product.sums[first_row + row][first_column + column] +=
            total * static_cast<Sum>(pair_factor<B>);
      }
    }
  }

  HWY_NOINLINE static Sources padded(Sources sources, int depth, Blocks& copies) {
    for (int column = 0; column < columns; ++column) {
      copies[column] = {};
      std::copy_n(sources[column], depth, copies[column].begin());
      sources[column] = copies[column].data();
    }
    return sources;
  }

  template <class T, int rows>
  HWY_INLINE static Grid<T, rows> zeros() {
    Grid<T, rows> grid{};
    QK_UNROLL for (int row = 0; row < rows; ++row) {
      QK_UNROLL for (int column = 0; column < columns; ++column) grid[row][column] = broadcast(T{});
    }
    return grid;
  }

  template <int rows>
  HWY_INLINE static Grid<Word, rows> multiply_block(
      Rows<Word> a, const Sources& b,
      [[maybe_unused]] const std::array<float, columns>& zero_points, int depth,
      std::int64_t bytes_to_next) {
    constexpr int step = read_size<Arithmetic>;
    Grid<Word, rows> grid = zeros<Word, rows>();
#pragma GCC unroll 1
    for (std::int64_t done = 0; done < depth; done += step) {
      const Rows<Word> words{a.data + done / Arithmetic::per_word, a.stride};
      QK_UNROLL for (int column = 0; column < columns; ++column) {
        QK_UNROLL for (std::size_t byte = 0; byte < step * sizeof(B); byte += cache_line_bytes) {
          prefetch(b[column] + done, bytes_to_next + byte);
        }
        auto pair = Arithmetic::read(b[column] + done);
        QK_UNROLL for (int half = 0; half < 2; ++half) {
          if constexpr (has_zero_points) {
            pair[half] = hn::Sub(pair[half], floats(zero_points[column]));
          }
          QK_UNROLL for (int row = 0; row < rows; ++row) {
            const auto factors = load_vector(words[row] + half * lanes_of<Word>);
            grid[row][column] = add_products(factors, pair[half], grid[row][column]);
          }
        }
      }
    }
    return grid;
  }

  HWY_INLINE static VectorOf<Word> add_products(VectorOf<Word> a, VectorOf<Word> b,
                                                VectorOf<Word> sum) {
    if constexpr (Arithmetic::b_offset == 0) {
      return Arithmetic::multiply_add(a, b, sum);
    } else {
      // The excess depends on a alone, so it is computed once for the four columns.
      const Ints excess = Arithmetic::multiply_add(a, Arithmetic::offset_b(ints(0)), ints(0));
      return hn::Sub(Arithmetic::multiply_add(a, Arithmetic::offset_b(b), sum), excess);
    }
  }
};

/// Reads eight of a transposed b's columns at a time, with the lanes along N.
template <class B, class Real>
class TransposedStream {
 public:
  using Product = StreamedProduct<Real, Real>;

  static void multiply(const Product& product) {
    int done = 0;
    for (; done + most_steps <= product.depth; done += most_steps) {
      add_steps<most_steps>(product, done);
    }
    for (; done < product.depth; ++done) add_steps<1>(product, done);
  }

 private:
  static constexpr int most_steps = 8;
  static constexpr int width = 2 * lanes_of<Real>;

  template <int steps>
  static void add_steps(const Product& product, int first_step) {
    const Tile& tile = product.tile;
    const Matrices& matrices = product.problem.b;
    const Rows<const B> b{
        matrices.at<const B>(tile.group, tile.first_column, product.first_k + first_step),
        matrices.column_stride};
    const int whole = tile.columns / width * width;
    std::array<B, steps * width> rest{};
    for (int step = 0; whole < tile.columns && step < steps; ++step) {
      std::copy(b[step] + whole, b[step] + tile.columns, &rest[step * width]);
    }
    for (int row = 0; row < tile.rows; ++row) {
      const Real* const a = product.a[row] + first_step;
      Real* const sums = product.sums[row];
      for (int column = 0; column < whole; column += width) {
        add_pair<steps>(a, b.from(0, column), sums + column);
      }
      if (whole < tile.columns) add_pair<steps>(a, {rest.data(), width}, sums + whole);
    }
  }

  template <int steps>
  HWY_INLINE static void add_pair(const Real* a, Rows<const B> b, Real* sums) {
    std::array<VectorOf<Real>, 2> terms{broadcast(Real{}), broadcast(Real{})};
    QK_UNROLL for (int step = 0; step < steps; ++step) {
      QK_UNROLL for (std::size_t byte = 0; byte < width * sizeof(B); byte += cache_line_bytes) {
        prefetch(b[step], steps * b.stride * sizeof(B) + byte);
      }
      const auto pair = load_pair(b[step]);
      QK_UNROLL for (int half = 0; half < 2; ++half) {
        terms[half] = hn::MulAdd(broadcast(a[step]), pair[half], terms[half]);
      }
    }
    QK_UNROLL for (int half = 0; half < 2; ++half) {
      Real* const sum = sums + half * lanes_of<Real>;
      store_vector(hn::Add(load_vector(sum), terms[half]), sum);
    }
  }
};

template <class Arithmetic, class B, class Sum>
void stream_product(const StreamedProduct<typename Arithmetic::Word, Sum>& product) {
  if constexpr (!is_quantized<B>) {
    if (product.problem.b.is_transposed()) return TransposedStream<B, Sum>::multiply(product);
  }
  if constexpr (std::is_same_v<B, std::int8_t> && sums_in_fp32<typename Arithmetic::Word, Sum>) {
    if (product.problem.has_zero_points())
      return Stream<Arithmetic, B, Sum, true>::multiply(product);
  }
  Stream<Arithmetic, B, Sum>::multiply(product);
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
