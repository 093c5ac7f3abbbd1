// Reads scales and zero points of any type as fp32.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "base/integers.hpp"
#include "cpu/matmul/arithmetic.hpp"
#include "problem/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

/// The shortest block along K, which only a 4-bit b may have.
inline constexpr int least_block_k = 16;
/// No window is deeper.
inline constexpr int most_window_k = 4096;
/// The prefetch distance. A row's scales are too few to cover DRAM's latency.
inline constexpr int scale_rows_ahead = 32;

/// Some rows of one group's operand, for a stretch of K that begins on a block of scales.
struct Window {
  int group;
  int first_row;
  int rows;
  int first_k;
  int depth;

  /// At most `count` of them.
  Window rows_from(int row, int count) const {
    return {group, first_row + row, std::min(count, rows - row), first_k, depth};
  }
};

template <class T>
HWY_INLINE Floats load_scales(const T* from) {
  if constexpr (std::is_same_v<T, std::int8_t>) {
    return decode<T>(reinterpret_cast<const std::uint8_t*>(from));
  } else if constexpr (std::is_same_v<T, E8M0>) {
    const Ints codes = hn::PromoteTo(IntTag(), hn::LoadU(TagOf<std::uint8_t>(), &from->bits));
    // Code 0 is subnormal in fp32.
    const Ints bits = hn::Max(hn::ShiftLeft<23>(codes), as_ints(floats(0x1p-127F)));
    return as_floats(
        hn::IfThenElse(hn::Eq(codes, ints(E8M0::nan_code)), ints(detail::fp32_nan), bits));
  } else {
    return load(from);
  }
}

#if QK_HAS_VECTORS
// These skip the work that `load` does for a NaN's payload.
HWY_INLINE Floats load_scales(const E4M3* from) {
  return hn::Mul(widen_fp16(e4m3_as_fp16(TagOf<std::int16_t>(), from)),
                 floats(e4m3_as_fp16_divisor));
}
HWY_INLINE Floats load_scales(const Fp16* from) {
  return widen_fp16(hn::LoadU(TagOf<std::uint16_t>(), &from->bits));
}
#endif

template <class T>
HWY_NOINLINE void widen_scales_of(const MatrixScales& scales, const Window& window,
                                  Rows<float> to) {
  const int count = ((window.depth - 1) >> scales.k_shift) + 1;
  const std::int64_t k_stride = scales.k_stride;
  const std::int64_t bytes_ahead = scale_rows_ahead * scales.row_stride * std::int64_t{sizeof(T)};
  std::array<T, most_window_k / least_block_k> adjacent;
  for (int row = 0; row < window.rows; ++row) {
    const T* from =
        static_cast<const T*>(scales.data) +
        scales.index(window.group, window.first_row + row, window.first_k >> scales.k_shift);
    float* const wide = to[row];
    if (count < lanes) {
      prefetch(from, bytes_ahead);
      for (int block = 0; block < count; ++block) {
        wide[block] = static_cast<float>(from[block * k_stride]);
      }
      continue;
    }
    if (k_stride != 1) {
      for (int block = 0; block < count; ++block) adjacent[block] = from[block * k_stride];
      from = adjacent.data();
    }
    for (int done = 0; done < count; done += lanes) {
      const int first = std::min(done, count - lanes);
      prefetch(from + first, bytes_ahead);
      store(load_scales(from + first), wide + first);
    }
  }
}

/// Writes [row][block of K], and prefetches the same for later rows. Scales that are
/// absent are 1.
inline void widen_scales(const MatrixScales& scales, const Window& window, Rows<float> to) {
  if (scales.data == nullptr) {
    for (int row = 0; row < window.rows; ++row) {
      std::fill_n(to[row], ceil_div(window.depth, gemm_scale_block), 1.0F);
    }
    return;
  }
  switch (scales.type) {
    case DType::fp32: return widen_scales_of<float>(scales, window, to);
    case DType::fp16: return widen_scales_of<Fp16>(scales, window, to);
    case DType::bf16: return widen_scales_of<Bf16>(scales, window, to);
    case DType::e4m3: return widen_scales_of<E4M3>(scales, window, to);
    case DType::e8m0: return widen_scales_of<E8M0>(scales, window, to);
    default: return widen_scales_of<std::int8_t>(scales, window, to);
  }
}

/// Multiplies a's values by their scales. Its rows are padded to whole vectors.
inline void apply_scales(const MatrixScales& scales, const Window& window, Rows<float> values) {
  if (scales.data == nullptr) return;
  std::array<float, most_window_k / least_block_k> wide;
  for (int row = 0; row < window.rows; ++row) {
    widen_scales(scales, {window.group, window.first_row + row, 1, window.first_k, window.depth},
                 {wide.data(), 0});
    for (int k = 0; k < window.depth; k += lanes) {
      store(hn::Mul(load(values[row] + k), floats(wide[k >> scales.k_shift])), values[row] + k);
    }
  }
}

/// One row's scales for each k-block of a window. A k-block may be shorter than their own block.
class BlockScales {
 public:
  /// Room for those that cannot be read in place.
  using Widened = std::array<float, most_window_k / (2 * least_block_k)>;

  BlockScales() = default;
  HWY_INLINE BlockScales(const MatrixScales& scales, const Window& row, int block_k,
                         Widened& room) {
    if (scales.data == nullptr) return;
    if (HWY_LIKELY(scales.type == DType::fp32 && 1 << scales.k_shift == block_k)) {
      first_ = scales.address(row.group, row.first_row, row.first_k >> scales.k_shift);
      stride_ = scales.k_stride;
    } else {
      widen(scales, row, block_k, room);
      first_ = room.data();
      stride_ = 1;
    }
  }

  float operator[](int block) const { return first_[block * stride_]; }

 private:
  HWY_NOINLINE static void widen(const MatrixScales& scales, const Window& row, int block_k,
                                 Widened& to) {
    widen_scales(scales, row, {to.data(), 0});
    if (1 << scales.k_shift == block_k) return;
    for (int block = ceil_div(row.depth, block_k) - 1; block > 0; --block) {
      to[block] = to[block * block_k >> scales.k_shift];
    }
  }

  static constexpr float one = 1.0F;
  const float* first_ = &one;
  std::int64_t stride_ = 0;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
