// Scales that differ from key to key, on their way from the widener to the consumers.
#pragma once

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

  /// Half of a lane's.
  struct Half {
    float at[keys / 8];

    QK_DEVICE void apply(Accumulator<keys>& scores, int half) const {
      QK_UNROLL for (int j = 0; j < keys / 8; ++j) {
        QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
          scores(row, half * keys / 8 + j) *= at[j];
        }
      }
    }
  };

  /// Volatile, so that the assembler leaves the loads as early as they stand.
  QK_DEVICE Half load(int half) const {
    const std::uint32_t own = shared_address(at) + 16 * quad_lane();
    Half scales;
    QK_UNROLL for (int first = 0; first < keys / 8; first += 4) {
      float* to = &scales.at[first];
      asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
                   : "r"(own + 2 * half * keys + 16 * first)
                   : "memory");
    }
    return scales;
  }

  float at[keys];
};

}  // namespace quantkernels::gpu::hopper::attention
