// MMA fragments: the part of a tile that a lane holds in registers.
#pragma once

#include <cstdint>
#include <type_traits>

#include "formats/traits.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline arch {

/// 16 bytes that move as one. clang would take a struct apart, and then split its loads.
#if defined(QK_HIP)
using WholeChunk = std::uint32_t __attribute__((ext_vector_type(4)));
QK_DEVICE std::uint32_t word_of(WholeChunk chunk, int index) { return chunk[index]; }
#else
using WholeChunk = Words<4>;
QK_DEVICE std::uint32_t word_of(const WholeChunk& chunk, int index) { return chunk.at[index]; }
#endif

/// An fp32 number that an instruction rounds to 10 bits of mantissa.
struct Tf32Word {
  std::uint32_t bits;
};

/// AMD calls these bf8, and the e4m3 formats fp8.
template <class T>
inline constexpr bool is_e5m2 = std::is_same_v<T, E5M2> || std::is_same_v<T, E5M2Fnuz>;

/// The accumulator's type for an element type.
template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, std::int8_t>, std::int32_t,
                                 std::conditional_t<std::is_same_v<T, double>, double, float>>;

/// An operand. Each row's elements are packed into words from the low bits up.
template <class T, class LaneLayout>
struct Fragment {
  using Element = T;
  using Layout = LaneLayout;
  static constexpr int row_words = Layout::columns * sizeof(T) / 4;

  std::uint32_t words[Layout::rows][row_words];
};

/// The operands of as many successive MMAs as fill whole 16-byte chunks in a lane. That permutes K,
/// but alike in A and B.
template <class Operand>
struct ChunkSlice {
  static constexpr int row_words = Operand::row_words;
  static constexpr int parts = row_words < 4 ? 4 / row_words : 1;
  static constexpr int row_chunks = parts * row_words / 4;

  QK_DEVICE Operand part(int index) const {
    Operand operand;
    QK_UNROLL for (int i = 0; i < Operand::Layout::rows; ++i) {
      QK_UNROLL for (int word = 0; word < row_words; ++word) {
        const int place = index * row_words + word;
        operand.words[i][word] = word_of(chunks[i][place / 4], place % 4);
      }
    }
    return operand;
  }

  WholeChunk chunks[Operand::Layout::rows][row_chunks];
};

template <class T, class LaneLayout>
struct Accumulator {
  using Layout = LaneLayout;

  T at[Layout::rows][Layout::columns];
};

/// The instructions ignore the low 13 bits, which alone would shrink every product.
template <class Layout>
QK_DEVICE Fragment<Tf32Word, Layout> round_to_tf32(Fragment<Tf32Word, Layout> operand) {
  QK_UNROLL for (auto& row : operand.words) {
    QK_UNROLL for (std::uint32_t& bits : row) {
      if (__builtin_fabsf(detail::bit_cast<float>(bits)) < __builtin_huge_valf()) bits += 0x1000U;
    }
  }
  return operand;
}

/// Fills fragments from shared memory by their layout alone, with ordinary loads.
struct PlainLoads {
  template <class Operand>
  QK_DEVICE static Operand load(const typename Operand::Element* corner, int pitch, int lane) {
    using Layout = Operand::Layout;
    constexpr int element_bytes = sizeof(typename Operand::Element);
    constexpr int load_words = Layout::adjacent * element_bytes / 4;
    Operand operand;
    QK_UNROLL for (int i = 0; i < Layout::rows; ++i) {
      QK_UNROLL for (int first = 0; first < Operand::row_words; first += load_words) {
        const int column = Layout::column(lane, first * 4 / element_bytes);
        const auto loaded = *reinterpret_cast<const Words<load_words>*>(
            &corner[Layout::row(lane, i) * pitch + column]);
        QK_UNROLL for (int word = 0; word < load_words; ++word) {
          operand.words[i][first + word] = loaded.at[word];
        }
      }
    }
    return operand;
  }

  template <class Operand>
  using Slice = ChunkSlice<Operand>;

  template <class Operand, class Place>
  QK_DEVICE static Slice<Operand> load_slice(int lane, Place place) {
    using Layout = Operand::Layout;
    Slice<Operand> slice;
    QK_UNROLL for (int i = 0; i < Layout::rows; ++i) {
      QK_UNROLL for (int j = 0; j < Slice<Operand>::row_chunks; ++j) {
        slice.chunks[i][j] = *place(Layout::row(lane, i),
                                    Layout::column(lane, j * Layout::adjacent) / Layout::adjacent);
      }
    }
    return slice;
  }

  template <class Operand>
  QK_DEVICE static Operand load_transposed(const typename Operand::Element* corner, int pitch,
                                           int lane) {
    using Layout = Operand::Layout;
    constexpr int per_word = 4 / sizeof(typename Operand::Element);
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

}  // namespace quantkernels::gpu::inline arch
