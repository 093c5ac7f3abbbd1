// gfx950's block-scaled MFMA, which applies an e8m0 scale to each 32 of K in each operand's rows.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/matrix_mfma.hpp"

namespace quantkernels::gpu::inline arch {

/// A lane's part of 16 rows by 128 of K, in E4M3 or E2M1. Its scale is that of one block of its
/// row, which in E4M3 is not the block that its own elements are in.
template <class T>
struct ScaledFragment {
  static_assert(std::is_same_v<T, E4M3> || std::is_same_v<T, E2M1>);
  static constexpr int format = std::is_same_v<T, E2M1> ? 4 : 0;
  /// Of 16 bytes. The four lanes of a row take them in turn.
  static constexpr int row_chunks = bits_of_type<T>;
  static constexpr int lane_chunks = row_chunks / 4;

  /// Takes `chunk_at(row, chunk)` and `scale_at(row, block)`.
  template <class ChunkAt, class ScaleAt>
  QK_DEVICE static ScaledFragment load(int lane, ChunkAt chunk_at, ScaleAt scale_at) {
    const int row = lane % 16;
    const int turn = lane / 16;
    ScaledFragment fragment{.scale = scale_at(row, turn)};
    QK_UNROLL for (int i = 0; i < lane_chunks; ++i) {
      fragment.chunks[i] = chunk_at(row, 4 * i + turn);
    }
    return fragment;
  }

  WholeChunk chunks[2]{};  ///< The instruction ignores the second in E2M1.
  int scale = 0;
};

template <class TA, class TB>
struct ScaledMfma {
  using Element = TA;
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = 128;
  static constexpr int scale_k = 32;
  static constexpr int wave_size = 64;
  static constexpr bool has_matrix_unit = true;
  using A = ScaledFragment<TA>;
  using B = ScaledFragment<TB>;
  using C = Mfma<E4M3, k>::C;

  /// c += a bᵀ. The operands are swapped, as in Mfma.
  QK_DEVICE static void mma(C& c, const A& a, const B& b) {
    using detail::bit_cast;
    using Codes = int __attribute__((ext_vector_type(8)));
    using Sums = float __attribute__((ext_vector_type(4)));
    constexpr int low_byte = 0;
    c = bit_cast<C>(__builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
        bit_cast<Codes>(b.chunks), bit_cast<Codes>(a.chunks), bit_cast<Sums>(c), B::format,
        A::format, low_byte, b.scale, low_byte, a.scale));
  }
};

}  // namespace quantkernels::gpu::inline arch
