// Copies parts of the operands into words, laid out as the products read them. Zeros fill the
// edges out to whole vectors.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "base/integers.hpp"
#include "cpu/matmul/arithmetic.hpp"
#include "cpu/scratch.hpp"
#include "cpu/simd/transpose.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline matmul {
inline namespace HWY_NAMESPACE {

/// How much of K is packed at once.
template <class Word>
inline constexpr int chunk_words = 1024 / sizeof(Word);

/// The extra cache line keeps a packed a's rows from competing for the same cache sets.
template <class Word>
inline constexpr int packed_stride = chunk_words<Word> + cache_line_bytes / sizeof(Word);

/// Runs of adjacent elements: an operand's rows or, if it is transposed, its columns.
struct Runs {
  const std::byte* first;
  std::int64_t byte_stride;
  int count;
  int length;
};

/// The software prefetch distance, as runs are too short for the hardware's prefetcher.
inline constexpr int runs_at_once = 8;

template <class Word>
using ReadRuns = void (*)(Runs from, Rows<Word> to);

template <class Arithmetic, bool adds_offset, class T>
HWY_INLINE void read_step(const T* from, typename Arithmetic::Word* to) {
  const auto pair = Arithmetic::read(from);
  QK_UNROLL for (int half = 0; half < 2; ++half) {
    auto words = pair[half];
    if constexpr (Arithmetic::per_word == 1 && pair_factor<T> != 1) {
      words = hn::Mul(words, floats(pair_factor<T>));
    }
    if constexpr (adds_offset) words = Arithmetic::offset_b(words);
    store_vector(words, to + half * lanes_of<typename Arithmetic::Word>);
  }
}

template <class Arithmetic, class T, bool adds_offset = false>
void read_runs(Runs from, Rows<typename Arithmetic::Word> to) {
  constexpr int step = read_size<Arithmetic>;
  for (int run = 0; run < from.count; ++run) {
    const auto* elements = reinterpret_cast<const T*>(from.first + run * from.byte_stride);
    int done = 0;
    for (; done + step <= from.length; done += step) {
      QK_UNROLL for (std::size_t byte = 0; byte < step * sizeof(T); byte += cache_line_bytes) {
        prefetch(elements + done, runs_at_once * from.byte_stride + byte);
      }
      read_step<Arithmetic, adds_offset>(elements + done, to[run] + done / Arithmetic::per_word);
    }
    if (done < from.length) {
      std::array<T, step> rest{};
      std::copy(elements + done, elements + from.length, rest.begin());
      read_step<Arithmetic, adds_offset>(rest.data(), to[run] + done / Arithmetic::per_word);
    }
  }
}

/// For a transposed operand, whose neighbours along K lie in neighbouring runs.
template <class Arithmetic, class T>
void read_runs_in_pairs(Runs from, Rows<float> to) {
  alignas(cache_line_bytes) std::array<std::array<float, chunk_words<float>>, 2> wide;
  const int padded = round_up(from.length, read_size<RealArithmetic<float>>);
  for (int run = 0; run < from.count; run += 2) {
    const int count = std::min(2, from.count - run);
    read_runs<RealArithmetic<float>, T>(
        {from.first + run * from.byte_stride, from.byte_stride, count, from.length},
        {wide[0].data(), chunk_words<float>});
    for (int at = 0; at < padded; at += lanes) {
      const Floats odd = count == 2 ? load(&wide[1][at]) : floats(0);
      store(Arithmetic::pair(load(&wide[0][at]), odd), to[run / 2] + at);
    }
  }
}

/// Transposes as many rows as a vector has lanes. It may go on to a multiple of four columns.
template <class Word>
void transpose_words(Rows<Word> from, int columns, Rows<Word> to) {
  if constexpr (QK_HAS_VECTORS && sizeof(Word) == sizeof(float)) {
    for (int first = 0; first < columns; first += 4) {
      const FourVectors vectors =
          load_columns(reinterpret_cast<const float*>(from[0] + first), from.stride);
      QK_UNROLL for (int column = 0; column < 4; ++column) {
        store_vector(hn::BitCast(hn::ScalableTag<Word>(), vectors[column]), to[first + column]);
      }
    }
  } else {
    for (int column = 0; column < columns; ++column) {
      for (int row = 0; row < lanes_of<Word>; ++row) to[column][row] = from[row][column];
    }
  }
}

/// Some rows of an operand, for a stretch of K.
template <class Word>
struct OperandPart {
  ReadRuns<Word> read;
  const std::byte* first;
  std::int64_t row_bytes;
  std::int64_t column_bytes;
  bool is_transposed;
  int rows;
  int depth;

  /// Either stops at the part's edge.
  Runs row_runs(int row, int count) const {
    return {first + row * row_bytes, row_bytes, std::min(count, rows - row), depth};
  }
  Runs column_runs(int column, int count, int row, int length) const {
    return {first + column * column_bytes + row * row_bytes, column_bytes,
            std::min(count, depth - column), std::min(length, rows - row)};
  }
};

template <class Word, int per_word>
class Packer {
 public:
  explicit Packer(Arena& arena)
      : staging_{arena.take<Word>(width * packed_stride<Word>), packed_stride<Word>} {}

  /// As [row][word], with `padded_rows` rows. There are at most `chunk_words` of either.
  void pack_a(const OperandPart<Word>& a, int padded_rows, Word* packed) const {
    const Rows<Word> to{packed, packed_stride<Word>};
    if (a.is_transposed) {
      for (int column = 0; column < a.depth; column += width * per_word) {
        stage(a.read, a.column_runs(column, width * per_word, 0, a.rows), per_word);
        transpose_words(staging_, a.rows, to.from(0, column / per_word));
      }
    } else {
      a.read(a.row_runs(0, a.rows), to);
    }
    std::fill(to[a.rows], to[padded_rows], Word{});
  }

  /// As [panel][word][column], where a panel holds `panel_columns` of b's rows.
  void pack_b(const OperandPart<Word>& b, int words, int panel_columns, Word* packed) const {
    const auto panel_of = [&](int row) HWY_ATTR {
      return Rows<Word>{packed + row / panel_columns * panel_columns * words, panel_columns};
    };
    if (b.rows % panel_columns != 0) {
      std::fill_n(panel_of(b.rows).data, panel_columns * words, Word{});
    }
    if (b.is_transposed) {
      for (int column = 0; column < b.depth; column += runs_at_once) {
        for (int row = 0; row < b.rows; row += panel_columns) {
          b.read(b.column_runs(column, runs_at_once, row, panel_columns),
                 panel_of(row).from(column / per_word));
        }
      }
      for (int row = 0; row < b.rows; row += panel_columns) {
        std::fill(panel_of(row)[ceil_div(b.depth, per_word)], panel_of(row)[words], Word{});
      }
    } else {
      for (int row = 0; row < b.rows; row += width) {
        stage(b.read, b.row_runs(row, width));
        transpose_words(staging_, words, panel_of(row).from(0, row % panel_columns));
      }
    }
  }

 private:
  static constexpr int width = lanes_of<Word>;

  void stage(ReadRuns<Word> read, Runs runs, int runs_per_row = 1) const {
    read(runs, staging_);
    std::fill(staging_[ceil_div(runs.count, runs_per_row)], staging_[width], Word{});
  }

  Rows<Word> staging_;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline matmul
HWY_AFTER_NAMESPACE();
