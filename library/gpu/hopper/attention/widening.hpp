// Turning a KV cache's codes into a tile of fp16, with their scales.
#pragma once

#include "gpu/arch/convert.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/arch/widen.hpp"
#include "gpu/hopper/async/barriers.hpp"
#include "gpu/hopper/wgmma/shared_tile.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Scales are applied in fp16, and so as multiples of a power of two: the unit. It follows the
/// tiles' largest scales, but only loosely, since each change rescales the output.
class ScaleUnit {
 public:
  /// The exponent bits of a scale, unless it is not finite.
  QK_DEVICE static std::uint32_t exponent_of(float scale) {
    constexpr std::uint32_t infinity = 0x7F800000;
    const std::uint32_t bits = __float_as_uint(scale) & infinity;
    return bits == infinity ? 0 : bits;
  }

  /// The whole warpgroup calls it, with `exponent_of` its scales in a tile. Successive calls must
  /// alternate between two `by_warp`.
  QK_DEVICE float update(std::uint32_t own, Words<4>& by_warp) {
    const std::uint32_t of_warp = __reduce_max_sync(~0U, own);
    if (lane_index() == 0) by_warp.at[thread_index() % warpgroup_size / warp_size] = of_warp;
    sync_warpgroup();
    const Words<4> all = by_warp;
    const auto exponent =
        static_cast<int>(larger(larger(all.at[0], all.at[1]), larger(all.at[2], all.at[3])) >> 23U);
    const bool fits = exponent - exponent_ == headroom || exponent - exponent_ == headroom - 1;
    if (!fits && exponent != 0) exponent_ = max(exponent - headroom, max(highest_ - most_fall, 1));
    highest_ = max(highest_, exponent_);
    return __int_as_float(exponent_ << 23);
  }

 private:
  /// A scale is below 2^7 units, and 448 times that still fits fp16.
  static constexpr int headroom = 6;
  /// Much further below an earlier unit, the output would overflow fp32.
  static constexpr int most_fall = 60;

  int exponent_ = 1;  ///< Biased, as in fp32
  int highest_ = 1;
};

/// Multiplies two fp16 numbers by a scale, in its unit.
class Fp16Scaler {
 public:
  QK_DEVICE Fp16Scaler(float scale, float unit) {
    // The unit is a power of two, and this its reciprocal.
    const float ratio = scale * __uint_as_float(0x7F000000U - __float_as_uint(unit));
    ratios_ = pack<Fp16>(ratio, ratio);
  }

  QK_DEVICE std::uint32_t operator()(std::uint32_t pair) const {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(ratios_));
    return pair;
  }

 private:
  std::uint32_t ratios_;
};

/// Writes 16 codes as fp16, `step` columns after `address`. `finish` may scale each pair.
template <class Code, class Tile, class Finish>
QK_DEVICE void store_widened(std::uint32_t address, int step, const Words<4>& codes,
                             Finish finish) {
  QK_UNROLL for (int half = 0; half < 2; ++half) {
    Words<4> pairs = widen_to_fp16<Code>(codes.at[2 * half], codes.at[2 * half + 1]);
    QK_UNROLL for (std::uint32_t& pair : pairs.at) pair = finish(pair);
    store_shared(Tile::further(address, step + 8 * half), pairs);
  }
}

}  // namespace quantkernels::gpu::hopper::attention
