// HiFloat8's casts by look-up. Real data uses a few lines of a table, which stay in the first-level
// cache.
#pragma once

#include <cstdint>

#include "formats/hif8_table.hpp"
#include "formats/scales.hpp"
#include "gpu/arch/convert.hpp"

namespace quantkernels::gpu::portable::quantize {

/// Each takes four products, and gives their codes.
template <class Format>
class Hif8Casts {
 public:
  QK_DEVICE static std::uint32_t nearest(float a, float b, float c, float d) {
    const auto code = [](float value) -> std::uint32_t {
      return tables().nearest[bits_of(value) >> hif8::index_shift];
    };
    return gather_bytes<0>(code(a), code(b), code(c), code(d));
  }

  QK_DEVICE static std::uint32_t hybrid(float a, float b, float c, float d) {
    const auto code_in_byte_2 = [](float value) {
      const std::uint32_t entry = tables().whole.words[bits_of(value) >> hif8::index_shift];
      const std::uint32_t fraction = (bits_of(value) ^ hif8::hidden_bit) << (entry & 31U);
      return fraction >= bits_of(value) << hif8::threshold_shift ? entry : entry << 8U;
    };
    return gather_bytes<2>(code_in_byte_2(a), code_in_byte_2(b), code_in_byte_2(c),
                           code_in_byte_2(d));
  }

 private:
  struct alignas(128) Tables {
    hif8::Table<Format> whole;
    /// A look-up costs a cycle for each cache line that its wave touches, and bytes take fewer
    /// lines.
    std::uint8_t nearest[hif8::entries]{};

    static constexpr Tables build() {
      Tables both{.whole = hif8::Table<Format>::build()};
      for (int index = 0; index < hif8::entries; ++index) {
        both.nearest[index] = static_cast<std::uint8_t>(both.whole.words[index] >> 24U);
      }
      return both;
    }
  };

  QK_DEVICE static const Tables& tables() {
    static constexpr Tables built = Tables::build();
    return built;
  }
};

}  // namespace quantkernels::gpu::portable::quantize
