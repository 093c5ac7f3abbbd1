// The Hadamard rotation of quantize and the norms, by a few lanes that hold 128 columns.
#pragma once

#include <cstdint>

#include "formats/scales.hpp"
#include "gpu/arch/thread.hpp"
#include "numerics/hadamard.hpp"

namespace quantkernels::gpu::inline common {

/// Each of `lanes` adjacent lanes holds `count` vectors of `size` columns, `step` columns apart.
/// Only the stages between `size` and `step` cross lanes: two of the seven, for 4 vectors of 8.
template <int size, int count>
class LaneRotation {
 public:
  static constexpr int columns = Hadamard::largest_cast_order;
  static constexpr int lanes = columns / (size * count);
  static constexpr int step = lanes * size;
  static_assert(count == 1 || count == 2 || count == 4);
  static_assert(size == 1 || size == 4 || size == 8);

  /// The whole wave calls it.
  QK_DEVICE static void apply(const Hadamard& hadamard, float* values) {
    const int column = thread_index() % lanes * size;
    first_stage(hadamard, column, values);
    stages<2, 32>(column, values);
    // Apart, so that no branch rejoins between two stages, where registers would be copied back.
    if (hadamard.order == 128) {
      stages<32, 128>(column, values);
    } else if (hadamard.order == 64) {
      stages<32, 64>(column, values);
    }
  }

 private:
  /// A bit for each of the first 32 columns, from the top.
  static constexpr std::uint32_t negated = [] {
    std::uint32_t bits = 0;
    for (unsigned column = 0; column < 32; ++column) {
      bits = bits << 1U | (Hadamard::negates(column) ? 1U : 0U);
    }
    return bits;
  }();

  /// For a column below `step`.
  QK_DEVICE static float factor_of(const Hadamard& hadamard, int column) {
    if constexpr (step > 32) {
      return hadamard.factor(column);
    } else {
      return float_of(bits_of(hadamard.gain) | (negated << column & detail::fp32_sign));
    }
  }

  QK_DEVICE static void first_stage(const Hadamard& hadamard, int column, float* values) {
    // A sign depends on adjacent bits of the column, so it splits into the lane's, the vector's and
    // a constant.
    const float odd = hadamard.order > step && (column & step / 2) != 0 ? -1.0F : 1.0F;
    const float signs[] = {1.0F, odd, 1.0F, hadamard.order == columns ? -odd : odd};
    const float of_lane[] = {factor_of(hadamard, size == 1 ? column & ~1 : column),
                             factor_of(hadamard, size == 1 ? column | 1 : column + size / 2)};
    QK_UNROLL
    for (int vector = 0; vector < count; ++vector) {
      float* const own = values + vector * size;
      const float factors[] = {of_lane[0] * signs[vector], of_lane[1] * signs[vector]};
      if constexpr (size == 1) {
        const float other = shuffle_xor(*own, 1);
        *own = column % 2 == 0 ? __builtin_fmaf(*own, factors[0], other * factors[1])
                               : __builtin_fmaf(other, factors[0], *own * -factors[1]);
      } else {
        const auto factor = [&](int index) {
          const float of_half = factors[index / (size / 2)];
          return Hadamard::negates(index) ? -of_half : of_half;
        };
        QK_UNROLL
        for (int low = 0; low < size; low += 2) {
          const float high = own[low + 1] * factor(low + 1);
          own[low + 1] = __builtin_fmaf(own[low], factor(low), -high);
          own[low] = __builtin_fmaf(own[low], factor(low), high);
        }
      }
    }
  }

  template <int distance, int end>
  QK_DEVICE static void stages(int column, float* values) {
    if constexpr (distance < size) {
      within_lane<distance>(values);
    } else if constexpr (distance >= step) {
      within_lane<distance / lanes>(values);
    } else {
      const float sign = (column & distance) != 0 ? -1.0F : 1.0F;
      QK_UNROLL
      for (int index = 0; index < size * count; ++index) {
        values[index] =
            __builtin_fmaf(values[index], sign, shuffle_xor(values[index], distance / size));
      }
    }
    if constexpr (2 * distance < end) stages<2 * distance, end>(column, values);
  }

  template <int apart>
  QK_DEVICE static void within_lane(float* values) {
    QK_UNROLL
    for (int pair = 0; pair < size * count / 2; ++pair) {
      const int low = pair / apart * 2 * apart + pair % apart;
      const float high = values[low + apart];
      values[low + apart] = values[low] - high;
      values[low] += high;
    }
  }
};

}  // namespace quantkernels::gpu::inline common
