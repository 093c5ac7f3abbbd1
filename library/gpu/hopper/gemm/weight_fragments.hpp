// Reads a k-block of a narrower b from shared memory, and widens it to wgmma's register operand.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/hopper/gemm/weight_scales.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// Of every 16 bytes of the widened row, a thread holds the word at its place in the quad. It has
/// two rows, eight apart, and they have the same swizzle.
template <class Shape>
class WeightFragments {
  using Element = typename Shape::A;
  using Weight = typename Shape::B;
  using BTile = typename Shape::BTile;
  static constexpr int block_k = Shape::tile.block_k();
  static constexpr int bits = bits_of_type<Weight>;
  static constexpr int chunk_k = Interleaved::chunk_codes;

 public:
  using Operand = RegisterOperand<Element, block_k>;

  QK_DEVICE WeightFragments(const Parameters& parameters, int consumer)
      : parameters_(parameters), own_offset_(pinned(first_offset(consumer * strip_size))) {}

  template <class Scales>
  QK_DEVICE Operand widen(const BTile& tile, const Scales& scales) const {
    const std::uint32_t first = shared_address(&tile) + own_offset_;
    Operand operand;
    if constexpr (bits == 8) {
      widen_bytes(operand, first, scales);
    } else if constexpr (is_half<Element>) {
      is_interleaved() ? widen_interleaved(operand, first, scales)
                       : widen_plain(operand, first, scales);
    } else {
      is_interleaved() ? widen_interleaved_to_bytes(operand, first)
                       : widen_plain_to_bytes(operand, first);
    }
    if constexpr (Shape::folds_scales) {
      const bool are_exact =
          !std::is_same_v<Weight, Int4> || parameters_.weight_scales.type == dtype_of<Element>;
      are_exact ? fold(operand, scales) : fold_in_two_parts(operand, scales);
    }
    return operand;
  }

 private:
  QK_DEVICE bool is_interleaved() const { return parameters_.problem.is_b_interleaved; }

  /// Where the thread's first load is.
  QK_DEVICE int first_offset(int first_row) const {
    const int row = first_row + row_of_thread(0);
    if (bits == 8) return BTile::swizzled_offset_of(row, 2 * quad_lane());
    if (!is_half<Element>) {
      return BTile::swizzled_offset_of(row,
                                       is_interleaved() ? quad_lane() % 2 * 8 : 2 * quad_lane());
    }
    if (!is_interleaved()) return BTile::swizzled_offset_of(row, 0);
    return BTile::swizzled_offset_of(row / 16 * 16 + lane_index() % 16, lane_index() / 16 * 16);
  }

  QK_DEVICE static std::uint32_t address_of(std::uint32_t first, int i, int k) {
    return BTile::further(first, k * bits / 8) + i * 8 * BTile::row_bytes;
  }

  QK_DEVICE static std::uint32_t& word_at(Operand& operand, int i, int k) {
    return operand.words[k / (4 * Operand::per_word) * thread_rows + i];
  }

  /// Sets each pair to `widen(i, k, offset)`, where k is the first of its eight.
  template <class Scales, class Widen>
  QK_DEVICE static void fill_pairs(Operand& operand, const Scales& scales, Widen widen) {
    Words<thread_rows> offsets{};
    QK_UNROLL for (int k = 0; k < block_k; k += 8) {
      if constexpr (Shape::has_zero_points) {
        if (k % Shape::scale_k == 0) offsets = scales.offsets(k);
      } else if constexpr (std::is_same_v<Weight, std::int8_t>) {
        offsets.at[0] = offsets.at[1] = WeightWidener<Weight, Element>::offset_for(0);
      }
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
        word_at(operand, i, k) = widen(i, k, offsets.at[i]);
      }
    }
  }

  template <class Scales>
  QK_DEVICE static void widen_bytes(Operand& operand, std::uint32_t first, const Scales& scales) {
    QK_UNROLL for (int k = 0; k < block_k; k += 8) {
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
        word_at(operand, i, k) = load_two_bytes(address_of(first, i, k / 16 * 16) + k % 16);
      }
    }
    fill_pairs(operand, scales, [&](int i, int k, std::uint32_t offset) {
      return WeightWidener<Weight, Element>(offset).four(word_at(operand, i, k), 0).at[0];
    });
  }

  template <class Scales>
  QK_DEVICE static void widen_interleaved(Operand& operand, std::uint32_t first,
                                          const Scales& scales) {
    const Words<4> halves[]{load_matrices(first), load_matrices(address_of(first, 0, block_k / 2))};
    fill_pairs(operand, scales, [&](int i, int k, std::uint32_t offset) {
      const int chunk = k / chunk_k;
      const std::uint32_t word = halves[chunk / 2].at[chunk % 2 * thread_rows + i];
      return PairWidener<Weight, Element>::pair(word, k % chunk_k / 8, offset);
    });
  }

  /// Each lane of a quad reads all the words, and takes its own byte of each.
  template <class Scales>
  QK_DEVICE static void widen_plain(Operand& operand, std::uint32_t first, const Scales& scales) {
    QK_UNROLL for (int k = 0; k < block_k; k += chunk_k) {
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
        const Words<4> words = load_shared(address_of(first, i, k));
        QK_UNROLL for (int j = 0; j < 4; ++j) word_at(operand, i, k + 8 * j) = words.at[j];
      }
    }
    const std::uint32_t own_byte = 0x4440 + unhoisted_thread_index() % 4;
    fill_pairs(operand, scales, [&](int i, int k, std::uint32_t offset) {
      // Multiplying moves the upper nibble to the upper half, and spares the busier integer ALU.
      const std::uint32_t spread =
          pick_bytes(word_at(operand, i, k), 0, own_byte) * (0x1001U << Interleaved::first_bit);
      return PairWidener<Weight, Element>::pair(spread, 0, offset);
    });
  }

  QK_DEVICE static void widen_plain_to_bytes(Operand& operand, std::uint32_t first) {
    QK_UNROLL for (int k = 0; k < block_k; k += 16) {
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
        word_at(operand, i, k) = ByteWidener<Element>::four(
            load_two_bytes(address_of(first, i, k / chunk_k * chunk_k) + k % chunk_k / 2));
      }
    }
  }

  /// The thread's four codes are a pair from each of two words.
  QK_DEVICE static void widen_interleaved_to_bytes(Operand& operand, std::uint32_t first) {
    const int shift = Interleaved::first_bit + unhoisted_thread_index() % 4 / 2 * 4;
    const auto two_pairs = [&](std::uint32_t address) {
      const std::uint32_t word = load_word(address);
      const std::uint32_t codes = __funnelshift_r(word, word, shift) & 0x0F0F0F0FU;
      return codes | codes >> 12U;
    };
    QK_UNROLL for (int k = 0; k < block_k; k += chunk_k) {
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
        const std::uint32_t address = address_of(first, i, k);
        const std::uint32_t codes = pick_bytes(two_pairs(address), two_pairs(address + 4), 0x5140);
        word_at(operand, i, k) = ByteWidener<Element>::four(codes);
        word_at(operand, i, k + 16) = ByteWidener<Element>::four(codes >> 16U);
      }
    }
  }

  QK_DEVICE static void fold(Operand& operand, const WeightScales<Shape>& scales) {
    QK_UNROLL for (int step = 0; step < block_k; step += Shape::scale_k) {
      const std::uint32_t nearest = scales.nearest(step);
      for_each_pair(operand, step, [&](std::uint32_t& pair, int i) {
        pair = multiply_pairs<Element>(pair, doubled_half(nearest, i));
      });
    }
  }

  /// For scales that bf16 cannot hold. Each product is still rounded only once.
  QK_DEVICE static void fold_in_two_parts(Operand& operand, const WeightScales<Shape>& scales) {
    QK_UNROLL for (int step = 0; step < block_k; step += Shape::scale_k) {
      const std::uint32_t nearest = scales.nearest(step);
      const std::uint32_t remainders = scales.remainders(step);
      for_each_pair(operand, step, [&](std::uint32_t& pair, int i) {
        asm("fma.rn.bf16x2 %0, %0, %1, %2;"
            : "+r"(pair)
            : "r"(doubled_half(nearest, i)),
              "r"(multiply_pairs<Bf16>(pair, doubled_half(remainders, i))));
      });
    }
  }

  /// Of the step of scales that begins at `first_k`.
  template <class Visit>
  QK_DEVICE static void for_each_pair(Operand& operand, int first_k, Visit visit) {
    QK_UNROLL for (int k = first_k; k < first_k + Shape::scale_k; k += 8) {
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) visit(word_at(operand, i, k), i);
    }
  }

  QK_DEVICE static std::uint32_t load_two_bytes(std::uint32_t address) {
    std::uint32_t bytes = 0;
    asm volatile("ld.shared.u16 %0, [%1];" : "=r"(bytes) : "r"(address) : "memory");
    return bytes;
  }

  QK_DEVICE static std::uint32_t load_word(std::uint32_t address) {
    std::uint32_t word = 0;
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
    return word;
  }

  /// Each lane names 16 bytes, and gets one word from each eighth of those.
  QK_DEVICE static Words<4> load_matrices(std::uint32_t address) {
    Words<4> words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "r"(address)
                 : "memory");
    return words;
  }

  const Parameters& parameters_;
  std::uint32_t own_offset_;
};

}  // namespace quantkernels::gpu::hopper::gemm
