// The dropout of a thread's fragment of a row.
#pragma once

#include <cstdint>

#include "gpu/portable/norm/fragment.hpp"

namespace quantkernels::gpu::portable::norm {

/// Made before the fragment's values are loaded, while there are registers for Philox's round keys.
template <class Tile>
class FragmentDropout {
 public:
  using Real = typename RowFragment<Tile>::Real;

  QK_DEVICE FragmentDropout(const NormRows& problem, const RowFragment<Tile>& fragment)
      : dropout_(problem.dropout) {
    if (dropout_.place == DropoutPlace::none) return;
    constexpr int size = Tile::vector_size;
    const auto* const mask = fragment.template row_of<const std::uint8_t>(dropout_.mask);
    const DropoutStream stream = dropout_.stream();
#pragma unroll 1
    for (int vector = 0; vector < Tile::vectors && fragment.has(vector); ++vector) {
      const int first = fragment.column(vector);
      std::uint32_t bits = 0;
      if (dropout_.mask.is_present) {
        unrolled<size>([&](int i) { bits |= (mask[first + i] != 0 ? 1U : 0U) << i; });
      } else {
        bits = stream.kept(DropoutStream::group_of(fragment.row, first, problem.width)) >>
               first % DropoutStream::group_size;
      }
      kept_ |= (bits & ((1U << size) - 1)) << vector * size;
    }
  }

  /// Does nothing unless the dropout belongs at `place`.
  QK_DEVICE void apply(DropoutPlace place, typename RowFragment<Tile>::Values& values) const {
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
