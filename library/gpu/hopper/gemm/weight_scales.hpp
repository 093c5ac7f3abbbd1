// A narrower b's scales and zero points, which each consumer thread reads for its own two rows.
#pragma once

#include <cstdint>

#include "gpu/arch/widen_weights.hpp"
#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/hopper/gemm/shared.hpp"

namespace quantkernels::gpu::hopper::gemm {

// Nothing here branches on a scale's type. A taken branch costs the main loop more than these few
// instructions, and where paths join ptxas moves the loaded registers, which waits for the loads.

/// Loads 1, 2 or 4 bytes. With 0 it leaves `bits` as they are.
QK_DEVICE void load_bytes(std::uint32_t& bits, const char* from, int bytes) {
  asm volatile(
      "{ .reg .pred one, two, four;"
      "setp.eq.s32 one, %2, 1; setp.eq.s32 two, %2, 2; setp.eq.s32 four, %2, 4;"
      "@one ld.global.u8 %0, [%1]; @two ld.global.u16 %0, [%1]; @four ld.global.u32 %0, [%1]; }"
      : "+r"(bits)
      : "l"(from), "r"(bytes));
}

QK_DEVICE float select(bool condition, float if_true, float if_false) {
  asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; selp.f32 %0, %0, %1, p; }"
      : "+f"(if_true)
      : "f"(if_false), "r"(static_cast<unsigned>(condition)));
  return if_true;
}

QK_DEVICE float value_of_scale(std::uint32_t bits, DType type) {
  const float upper = __uint_as_float(bits << (type == DType::bf16 ? 16 : 0));
  const auto byte = static_cast<std::uint8_t>(bits);
  const float of_byte = select(type == DType::e8m0, widen(E8M0{byte}), widen(E4M3{byte}));
  const float half = widen(Fp16{static_cast<std::uint16_t>(bits)});
  return select(has_byte_scales(type), of_byte, select(type == DType::fp16, half, upper));
}

/// A step is the `scale_k` of K that has one entry. The four lanes of a quad share their rows, so
/// they take a window of four steps, load and convert one entry each, and pass them round. With
/// steps of 128 a window lasts four k-blocks; with steps of 16 a k-block has two windows. Loads run
/// one `advance` ahead of their use.
template <class Shape>
class QuadTable {
  static constexpr int block_k = Shape::tile.block_k();
  static constexpr int window_k = 4 * Shape::scale_k;
  static constexpr int windows = ceil_div(block_k, window_k);

 public:
  /// What one `advance` covers.
  static constexpr int k_blocks = windows * window_k / block_k;

  /// Entries have so many `bytes`. Without a source, each has the bits `absent`.
  QK_DEVICE QuadTable(const MatrixScales& source, int bytes, std::uint32_t absent,
                      const GemmProblem& problem, const Work& work, int consumer)
      : source_(source), bytes_(bytes) {
    const int first_k = work.first_k_block * block_k + quad_lane() * Shape::scale_k;
    k_left_ = source.data != nullptr ? problem.k - first_k : 0;
    QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
      const int row =
          min(work.first_column + consumer * strip_size + row_of_thread(i), problem.n - 1);
      next_[i] = static_cast<const char*>(source.data) +
                 source.index(work.group, row, first_k >> source.k_shift) * bytes;
      QK_UNROLL for (auto& staged : staged_) staged[i] = source.data != nullptr ? 0 : absent;
    }
    load();
  }

  /// `convert` takes an entry's bits.
  template <class Convert>
  QK_DEVICE void advance(Convert convert) {
    QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
      QK_UNROLL for (int window = 0; window < windows; ++window) {
        current_[window][i] = convert(staged_[window][i]);
      }
      next_[i] += offset_of(windows);
    }
    k_left_ -= windows * window_k;
    load();
  }

  /// Of row i, at `k` within the k-block that is `steps` after the last `advance`.
  QK_DEVICE std::uint32_t at(int i, int steps, int k) const {
    return __shfl_sync(~0U, current_[k / window_k][i], steps + k / Shape::scale_k % 4, 4);
  }

 private:
  QK_DEVICE std::int64_t offset_of(int window) const {
    return (window * window_k >> source_.k_shift) * source_.k_stride * bytes_;
  }

  /// Steps past K keep an earlier entry, and meet zeros in a.
  QK_DEVICE void load() {
    QK_UNROLL for (int window = 0; window < windows; ++window) {
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
        load_bytes(staged_[window][i], next_[i] + offset_of(window),
                   window * window_k < k_left_ ? bytes_ : 0);
      }
    }
  }

  const MatrixScales& source_;
  int bytes_;
  int k_left_;
  const char* next_[thread_rows];
  std::uint32_t staged_[windows][thread_rows];
  std::uint32_t current_[windows][thread_rows]{};
};

template <class Shape>
class WeightScales {
  using Element = typename Shape::A;
  static constexpr bool has_zero_points = traits_of<typename Shape::B>.kind == FormatKind::integer;

 public:
  QK_DEVICE WeightScales(const Parameters& parameters, const Work& work, int consumer)
      : type_(parameters.weight_scales.type),
        scales_(parameters.weight_scales, bytes_of_scale(type_),
                detail::bit_cast<std::uint32_t>(1.0F), parameters.problem, work, consumer),
        zero_points_(parameters.problem.b_zero_points, has_zero_points ? 1 : 0, 0,
                     parameters.problem, work, consumer) {}

  /// Call it as each of the work's k-blocks begins.
  QK_DEVICE void begin(unsigned k_block) {
    steps_ = k_block % QuadTable<Shape>::k_blocks;
    if (steps_ != 0) return;
    if constexpr (has_zero_points) {
      zero_points_.advance([](std::uint32_t bits) {
        return WeightWidener<typename Shape::B, Element>::offset_for(
            static_cast<std::int8_t>(bits));
      });
    }
    scales_.advance([&](std::uint32_t bits) {
      const float scale = value_of_scale(bits, type_);
      return Shape::folds_scales ? split(scale) : __float_as_uint(scale);
    });
  }

  /// Of row i, at a `k` within the k-block: fp32's bits, or if the scales are folded a `split`.
  QK_DEVICE std::uint32_t scale(int i, int k) const { return scales_.at(i, steps_, k); }
  /// For a WeightWidener.
  QK_DEVICE std::uint32_t offset(int i, int k) const {
    return has_zero_points ? zero_points_.at(i, steps_, k) : 0;
  }

 private:
  /// A pair: the nearest Element, and what that leaves out.
  QK_DEVICE static std::uint32_t split(float scale) {
    float nearest[2];
    unpack<Element>(pack<Element>(scale, 0), nearest);
    return pack<Element>(scale, Shape::folds_any_scale ? scale - nearest[0] : 0);
  }

  DType type_;
  QuadTable<Shape> scales_;
  QuadTable<Shape> zero_points_;
  int steps_ = 0;
};

}  // namespace quantkernels::gpu::hopper::gemm
