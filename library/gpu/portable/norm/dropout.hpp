// The dropout of a thread's share of a row.
#pragma once

#include <cstdint>

#include "gpu/portable/norm/share.hpp"

namespace quantkernels::gpu::portable::norm {

/// Made before the share's values are loaded, while there are registers for Philox's round keys.
template <class Tile>
class ShareDropout {
 public:
  using Real = typename Share<Tile>::Real;

  QK_DEVICE ShareDropout(const NormRows& problem, const Share<Tile>& share)
      : dropout_(problem.dropout) {
    if (dropout_.place == DropoutPlace::none) return;
    constexpr int size = Tile::vector_size;
    const auto* const mask = share.template row_of<const std::uint8_t>(dropout_.mask);
    const DropoutStream stream = dropout_.stream();
#pragma unroll 1
    for (int vector = 0; vector < Tile::vectors && share.has(vector); ++vector) {
      const int first = share.column(vector);
      std::uint32_t bits = 0;
      if (dropout_.mask.is_present) {
        unrolled<size>([&](int i) { bits |= (mask[first + i] != 0 ? 1U : 0U) << i; });
      } else {
        bits = stream.kept(DropoutStream::group_of(share.row, first, problem.width)) >>
               first % DropoutStream::group_size;
      }
      kept_ |= (bits & ((1U << size) - 1)) << vector * size;
    }
  }

  /// Does nothing unless the dropout belongs at `place`.
  QK_DEVICE void apply(DropoutPlace place, typename Share<Tile>::Values& values) const {
    if (dropout_.place != place) return;
    const auto scale = static_cast<Real>(dropout_.keep_scale);
    unrolled<Tile::values>(
        [&](int i) { values.at[i] = (kept_ & 1U << i) != 0 ? values.at[i] * scale : 0; });
  }

 private:
  const NormDropout& dropout_;
  std::uint32_t kept_ = 0;  ///< A bit for each value
};

}  // namespace quantkernels::gpu::portable::norm
