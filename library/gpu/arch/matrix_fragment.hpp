// A lane's share of a matrix tile, in registers.
#pragma once

#include <cstdint>

#include "gpu/arch/memory.hpp"
#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu {

/// An operand. Each row's elements are packed into words from the low bits up.
template <class T, class LaneLayout>
struct Fragment {
  using Element = T;
  using Layout = LaneLayout;
  static constexpr int per_word = 4 / sizeof(T);
  static constexpr int row_words = Layout::columns / per_word;

  std::uint32_t words[Layout::rows][row_words];
};

template <class T, class LaneLayout>
struct Accumulator {
  using Layout = LaneLayout;

  T at[Layout::rows][Layout::columns];
};

/// Fills fragments from shared memory by their layout alone, with ordinary loads.
struct PlainLoads {
  template <class Operand>
  QK_DEVICE static Operand load(const typename Operand::Element* corner, int pitch, int lane) {
    using Layout = Operand::Layout;
    constexpr int run_words = Layout::run / Operand::per_word;
    Operand operand;
    QK_UNROLL for (int i = 0; i < Layout::rows; ++i) {
      QK_UNROLL for (int first = 0; first < Operand::row_words; first += run_words) {
        const int column = Layout::column(lane, first * Operand::per_word);
        const auto run = *reinterpret_cast<const Words<run_words>*>(
            &corner[Layout::row(lane, i) * pitch + column]);
        QK_UNROLL for (int word = 0; word < run_words; ++word) {
          operand.words[i][first + word] = run.at[word];
        }
      }
    }
    return operand;
  }

  template <class Operand>
  QK_DEVICE static Operand load_transposed(const typename Operand::Element* corner, int pitch,
                                           int lane) {
    using Layout = Operand::Layout;
    constexpr int per_word = Operand::per_word;
    Operand operand{};
    QK_UNROLL for (int i = 0; i < Layout::rows; ++i) {
      QK_UNROLL for (int j = 0; j < Layout::columns; ++j) {
        const std::uint32_t bits =
            corner[Layout::column(lane, j) * pitch + Layout::row(lane, i)].bits;
        operand.words[i][j / per_word] |= bits << (j % per_word * (32 / per_word));
      }
    }
    return operand;
  }
};

}  // namespace quantkernels::gpu
