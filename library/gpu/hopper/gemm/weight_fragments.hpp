// Reads a narrower b from shared memory, and widens it to wgmma's register operand.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/hopper/gemm/weight_scales.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// Multiplies a pair of weights by the sum of a pair, or by its first half alone. Either way each
/// product is rounded once.
template <class T, bool by_both>
QK_DEVICE std::uint32_t scale_pair(std::uint32_t weights, std::uint32_t scale) {
#define QK_WITH_HALVES(instructions)                                 \
  asm("{ .reg .b16 first, second; .reg .b32 firsts, rest;"           \
      "mov.b32 {first, second}, %1; mov.b32 firsts, {first, first};" \
      "mov.b32 rest, {second, second};" instructions "}"             \
      : "+r"(weights)                                                \
      : "r"(scale))
  if constexpr (by_both) {
    static_assert(std::is_same_v<T, Bf16>);
    QK_WITH_HALVES("mul.rn.bf16x2 rest, %0, rest; fma.rn.bf16x2 %0, %0, firsts, rest;");
  } else if constexpr (std::is_same_v<T, Bf16>) {
    QK_WITH_HALVES("mul.rn.bf16x2 %0, %0, firsts;");
  } else {
    QK_WITH_HALVES("mul.rn.f16x2 %0, %0, firsts;");
  }
#undef QK_WITH_HALVES
  return weights;
}

/// Of every eight weights along a row, a thread holds one pair: the one at its place in the quad.
template <class Shape>
class WeightFragments {
  using Element = typename Shape::A;
  using Weight = typename Shape::B;
  using BTile = typename Shape::BTile;
  using Widener = WeightWidener<Weight, Element>;
  static constexpr int bits = bits_of_type<Weight>;
  static constexpr int panel_k = Shape::ATile::columns;

 public:
  /// The weights that multiply one panel of a.
  using Operand = RegisterOperand<Element, panel_k>;

  QK_DEVICE explicit WeightFragments(int consumer)
      : own_offset_(pinned(BTile::swizzled_offset_of(consumer * strip_size + row_of_thread(0),
                                                     bits == 8 ? 2 * quad_lane() : 0))),
        own_byte_(pinned(quad_lane())) {}

  QK_DEVICE void widen(Operand& operand, const BTile& tile, int panel,
                       const WeightScales<Shape>& scales) const {
    const std::uint32_t first = shared_address(&tile) + own_offset_;
    QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
      std::uint32_t offset = 0;
      std::uint32_t scale = 0;
      QK_UNROLL for (int k = 0; k < panel_k; k += 32) {
        const int in_block = panel * panel_k + k;
        if (k % Shape::scale_k == 0) offset = scales.offset(i, in_block);
        const Words<4> pairs =
            read_32(first, i * 8 * BTile::row_bytes, in_block * bits / 8, Widener(offset));
        QK_UNROLL for (int j = 0; j < 4; ++j) {
          std::uint32_t pair = pairs.at[j];
          if constexpr (Shape::folds_scales) {
            if (8 * j % Shape::scale_k == 0) scale = scales.scale(i, in_block + 8 * j);
            pair = scale_pair<Element, Shape::folds_any_scale>(pair, scale);
          }
          operand.words[(k / 8 + j) * thread_rows + i] = pair;
        }
      }
    }
  }

 private:
  /// A thread's four pairs of 32 weights. Rows that are eight apart have the same swizzle.
  QK_DEVICE Words<4> read_32(std::uint32_t first, int row_offset, int byte,
                             const Widener& widener) const {
    Words<4> pairs;
    if constexpr (bits == 8) {
      QK_UNROLL for (int j = 0; j < 4; ++j) {
        const std::uint32_t chunk = BTile::further(first, byte + j / 2 * 16);
        pairs.at[j] = widener.four(load_two_bytes(chunk + row_offset + j % 2 * 8), 0).at[0];
      }
    } else {
      const Words<4> codes = load_shared(BTile::further(first, byte) + row_offset);
      QK_UNROLL for (int j = 0; j < 4; j += 2) {
        const Words<2> two = widen_own_bytes(codes.at[j], codes.at[j + 1], widener);
        pairs.at[j] = two.at[0];
        pairs.at[j + 1] = two.at[1];
      }
    }
    return pairs;
  }

  /// Widens byte `own_byte_` of each word.
  QK_DEVICE Words<2> widen_own_bytes(std::uint32_t low, std::uint32_t high,
                                     const Widener& widener) const {
    if constexpr (std::is_same_v<Weight, Int4>) {
      // Multiplying moves the upper nibble to the upper half, and spares the busier integer ALU.
      const auto spread = [&](std::uint32_t word) {
        return pick_bytes(word, 0, 0x4440 + own_byte_) * 0x1001U;
      };
      return {{widener.pair(spread(low)), widener.pair(spread(high))}};
    } else {
      return widener.four(pick_bytes(low, high, 0x40 + 0x11 * own_byte_), 0);
    }
  }

  QK_DEVICE static std::uint32_t load_two_bytes(std::uint32_t address) {
    std::uint32_t bytes = 0;
    asm volatile("ld.shared.u16 %0, [%1];" : "=r"(bytes) : "r"(address) : "memory");
    return bytes;
  }

  std::uint32_t own_offset_;
  std::uint32_t own_byte_;
};

}  // namespace quantkernels::gpu::hopper::gemm
