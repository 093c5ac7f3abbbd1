// Scales that differ from key to key, on their way from the widener to the consumers.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/hopper/attention/softmax.hpp"
#include "gpu/hopper/wgmma/mma.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A tile's scales of K. Each lane of a consumer finds those of four of its columns together.
template <int keys>
struct alignas(16) KeyScales {
  QK_DEVICE void set(int key, float scale) {
    at[(key & ~14) | (key & 6) << 1 | (key & 8) >> 2] = scale;
  }

  QK_DEVICE void apply_if(bool are_fine, Accumulator<keys>& scores) const {
    if (!are_fine) return;
    constexpr int vectors = keys / 16;
    constexpr int together = std::min(vectors, 4);
    const std::uint32_t own = shared_address(at) + 16 * quad_lane();
    QK_UNROLL for (int first = 0; first < vectors; first += together) {
      float scales[4 * together];
      QK_UNROLL for (int i = 0; i < together; ++i) {
        float* to = &scales[4 * i];
        asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
                     : "r"(own + 64 * (first + i))
                     : "memory");
      }
      // Unless they are volatile and precede a branch, the assembler runs the loads one by one.
      if (!in_any_lane(are_fine)) return;
      QK_UNROLL for (int j = 0; j < 4 * together; ++j) {
        QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
          scores(row, 4 * first + j) *= scales[j];
        }
      }
    }
  }

  float at[keys];
};

}  // namespace quantkernels::gpu::hopper::attention
