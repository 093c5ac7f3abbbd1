// A narrower b's scales and zero points, which each consumer thread reads for its own two rows.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "gpu/common/one_of.hpp"
#include "gpu/hopper/gemm/shared.hpp"
#include "gpu/hopper/gemm/widen_nibbles.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// It is predicated, since ptxas would wait for a load in a branch where the paths join.
template <int bytes>
QK_DEVICE void load_bits_if(bool condition, std::uint32_t& bits, const char* from) {
#define QK_LOAD_IF(type)                                                                          \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.L2::128B." type " %0, [%1]; }" \
               : "+r"(bits)                                                                       \
               : "l"(from), "r"(static_cast<unsigned>(condition)))
  if constexpr (bytes == 1) QK_LOAD_IF("u8");
  if constexpr (bytes == 2) QK_LOAD_IF("u16");
  if constexpr (bytes == 4) QK_LOAD_IF("u32");
#undef QK_LOAD_IF
}

/// A step is the `scale_k` of K that has one entry. The four lanes of a quad share their rows, so
/// they take a window of four steps, load and convert one step's entries each, and pass them round.
/// With steps of 128 a window lasts four k-blocks; with steps of 16 a k-block has two windows.
/// Loads run one `advance` ahead of their use. A step's two entries convert to so many `words`.
template <class Shape, int words, class... Types>
class QuadTable {
  static constexpr int block_k = Shape::tile.block_k();
  static constexpr int window_k = Shape::window_k;
  static constexpr int windows = ceil_div(block_k, window_k);

 public:
  /// What one `advance` covers.
  static constexpr int k_blocks = windows * window_k / block_k;

  /// Without a source, each entry has the bits `absent`.
  QK_DEVICE QuadTable(const WeightTable& source, std::uint32_t absent, const GemmProblem& problem,
                      const Work& work, int consumer)
      : source_(source) {
    const int first_k = work.first_k_block * block_k + quad_lane() * Shape::scale_k;
    k_left_ = source.data != nullptr ? problem.k - first_k : 0;
    QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
      const int row =
          min(work.first_column + consumer * strip_size + row_of_thread(i), problem.n - 1);
      next_[i] = static_cast<const char*>(source.data) +
                 source.index(work.group, row, first_k >> source.k_shift) * source.entry_bytes;
      QK_UNROLL for (auto& staged : staged_) staged[i] = source.data != nullptr ? 0 : absent;
    }
    load();
  }

  /// `convert` takes the values of the two rows' entries.
  template <class Convert>
  QK_DEVICE void advance(Convert convert) {
    OneOf<Types...>::with(source_.type, [&]<class T>(T) {
      QK_UNROLL for (int window = 0; window < windows; ++window) {
        current_[window] =
            convert(value_of<T>(staged_[window][0]), value_of<T>(staged_[window][1]));
      }
    });
    QK_UNROLL for (auto& next : next_) next += source_.advance_bytes;
    k_left_ -= windows * window_k;
    load();
  }

  /// At `k` within the k-block that is `steps` after the last `advance`.
  QK_DEVICE std::uint32_t at(int word, int steps, int k) const {
    return __shfl_sync(~0U, current_[k / window_k].at[word], steps + k / Shape::scale_k % 4, 4);
  }

 private:
  template <class T>
  QK_DEVICE static float value_of(std::uint32_t bits) {
    return widen(detail::bit_cast<std::array<T, 4 / sizeof(T)>>(bits)[0]);
  }

  /// Steps past K keep an earlier entry, and meet zeros in a.
  template <int bytes = 4>
  QK_DEVICE void load() {
    if constexpr (((sizeof(Types) == bytes) || ...)) {
      const bool is_that_size = ((sizeof(Types) == bytes) && ...) || source_.entry_bytes == bytes;
      QK_UNROLL for (int window = 0; window < windows; ++window) {
        QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
          load_bits_if<bytes>(is_that_size && window * window_k < k_left_, staged_[window][i],
                              next_[i] + window * source_.window_bytes);
        }
      }
    }
    if constexpr (bytes > 1) load<bytes / 2>();
  }

  const WeightTable& source_;
  int k_left_;
  const char* next_[thread_rows];
  std::uint32_t staged_[windows][thread_rows];
  Words<words> current_[windows]{};
};

template <class Shape>
class WeightScales {
  using Element = typename Shape::A;
  using Weight = typename Shape::B;
  static constexpr bool is_int4 = std::is_same_v<Weight, Int4>;

 public:
  QK_DEVICE WeightScales(const Parameters& parameters, const Work& work, int consumer)
      : scales_(parameters.weight_scales, detail::bit_cast<std::uint32_t>(1.0F), parameters.problem,
                work, consumer),
        zero_points_(parameters.weight_zero_points, 0, parameters.problem, work, consumer) {}

  /// Call it as each of the work's k-blocks begins.
  QK_DEVICE void begin(unsigned k_block) {
    steps_ = k_block % Scales::k_blocks;
    if (steps_ != 0) return;
    if constexpr (Shape::has_zero_points) zero_points_.advance(offsets_for);
    scales_.advance(multipliers_for);
  }

  /// For a k-block's sums in row i.
  QK_DEVICE float scale(int i) const { return __uint_as_float(scales_.at(i, steps_, 0)); }

  /// For folding, at a `k` within the k-block: the Elements nearest the two rows' scales, and what
  /// those leave out.
  QK_DEVICE std::uint32_t nearest(int k) const { return scales_.at(0, steps_, k); }
  QK_DEVICE std::uint32_t remainders(int k) const { return scales_.at(1, steps_, k); }

  /// What each row's widener takes for its zero point.
  QK_DEVICE Words<thread_rows> offsets(int k) const {
    if constexpr (!Shape::has_zero_points) {
      return {};
    } else if constexpr (is_int4) {
      const std::uint32_t both = zero_points_.at(0, steps_, k);
      return {{doubled_half(both, 0), doubled_half(both, 1)}};
    } else {
      return {{zero_points_.at(0, steps_, k), zero_points_.at(1, steps_, k)}};
    }
  }

 private:
  using Scales =
      std::conditional_t<!Shape::folds_scales, QuadTable<Shape, 2, float, Bf16, Fp16, E8M0, E4M3>,
                         std::conditional_t<is_int4, QuadTable<Shape, 2, Bf16, float, Fp16>,
                                            QuadTable<Shape, 2, E8M0, E4M3>>>;

  QK_DEVICE static Words<2> multipliers_for(float first, float second) {
    if constexpr (Shape::folds_scales) {
      const std::uint32_t nearest = pack<Element>(first, second);
      float rounded[2];
      unpack<Element>(nearest, rounded);
      return {{nearest, pack<Element>(first - rounded[0], second - rounded[1])}};
    } else {
      constexpr float unit = is_half<Element> ? 1 : 1 / ByteWidener<Element>::gain;
      return {{__float_as_uint(first * unit), __float_as_uint(second * unit)}};
    }
  }

  QK_DEVICE static Words<2> offsets_for(float first, float second) {
    if constexpr (is_int4) {
      using Widener = PairWidener<Int4, Element>;
      return {{pack<Element>(Widener::offset_for(first), Widener::offset_for(second))}};
    } else {
      using Widener = WeightWidener<Weight, Element>;
      return {{Widener::offset_for(first), Widener::offset_for(second)}};
    }
  }

  Scales scales_;
  QuadTable<Shape, 2, std::int8_t> zero_points_;
  int steps_ = 0;
};

/// For weights whose scales span K, and which have no zero points. The epilogue applies those.
struct NoWeightScales {
  QK_DEVICE NoWeightScales(const Parameters&, const Work&, int /*consumer*/) {}
  QK_DEVICE static void begin(unsigned /*k_block*/) {}
};

}  // namespace quantkernels::gpu::hopper::gemm
