// Layer norm and RMS norm on the CPU. A thread finishes each row while that is in its cache.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/norm/rows.hpp"
#include "cpu/quantize/rotate.hpp"
#include "cpu/quantize/rows.hpp"
#include "cpu/shares.hpp"
#include "formats/chosen_type.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::norm {
inline namespace HWY_NAMESPACE {

using RowEncoder = void (*)(const quantize::EncodeRow&, CastOptions);

/// Null unless the type has 8 bits.
inline RowEncoder encoder_for(DType type) {
  RowEncoder encoder = nullptr;
  with_built_type<E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, std::int8_t>(
      type, [&]<class Format>() HWY_ATTR { encoder = quantize::encode_row<Format>; });
  return encoder;
}

template <class Input>
class ForwardRows {
 public:
  using Real = NormReal<Input>;
  using Reals = Pack<Real>;

  ForwardRows(const NormProblem& problem, int workers)
      : problem_(problem),
        width_(problem.width),
        vectors_(4, width_),
        reals_(workers, width_),
        narrowed_(std::is_same_v<Real, double> ? workers : 0, width_),
        blocks_(workers, ceil_div(width_, NormProblem::scale_block)) {
    const Real* const smoothing = widen_vector<Input>(problem.smoothing, width_, vectors_[0]);
    weight_ = whole_weight<Input>(problem, smoothing, vectors_[1]);
    bias_ = widen_vector<Input>(problem.bias, width_, vectors_[2]);
    multiply_row(bias_, smoothing, width_);
    input_bias_ = widen_vector<Input>(problem.input_bias, width_, vectors_[3]);
  }

  /// Gives the rows' amax, if the problem has one.
  HWY_NOINLINE MagnitudeBits run(std::int64_t first, std::int64_t end, int worker) const {
    const bool z_is_input = input_bias_ == nullptr && !problem_.residual.is_present &&
                            !problem_.sum.is_present && !drops(DropoutPlace::before);
    const bool y_is_output =
        !problem_.is_quantized() && !problem_.has_amax && !drops(DropoutPlace::after);
    Real* const reals = reals_[worker];
    MagnitudeBits amax = 0;
    for (std::int64_t row = first; row < end; ++row) {
      const std::int64_t next = std::min(row + 1, end - 1);
      const Input* const input = row_of<const Input>(problem_.input, row);
      if (!z_is_input) add_up(input, row, reals);
      if (y_is_output) {
        Input* const output = row_of<Input>(problem_.output, row);
        z_is_input ? normalize(input, row, next, output) : normalize(reals, row, next, output);
      } else {
        z_is_input ? normalize(input, row, next, reals) : normalize(reals, row, next, reals);
        amax = std::max(amax, finish(reals, row, next, worker));
      }
    }
    return amax;
  }

 private:
  struct Statistics {
    Real mean;
    Real rstd;
  };

  bool drops(DropoutPlace place) const { return problem_.dropout.place == place; }

  void add_up(const Input* input, std::int64_t row, Real* z) const {
    const Input* const residual = row_of<const Input>(problem_.residual, row);
    Input* const sum = row_of<Input>(problem_.sum, row);
    if (!drops(DropoutPlace::before)) return add(input, input_bias_, residual, sum, z);
    add(input, input_bias_, nullptr, nullptr, z);
    drop_from_row(problem_, row, z);
    add(z, nullptr, residual, sum, z);
  }

  template <class From>
  HWY_NOINLINE void add(const From* from, const Real* bias, const Input* residual, Input* sum,
                        Real* z) const {
    for_each_pack<Real>(0, width_, [=](auto columns) QK_INLINE_LAMBDA {
      auto values = columns.of(from);
      if (bias != nullptr) values = values + columns.of_padded(bias);
      if (residual != nullptr) values = values + columns.of(residual);
      if (sum != nullptr) columns.put_out(values, sum);
      columns.put_padded(values, z);
    });
  }

  template <class From>
  HWY_NOINLINE Statistics statistics(const From* z, const Input* next_input) const {
    const auto rstd_of = [this](double variance) HWY_ATTR {
      return 1 / std::sqrt(static_cast<Real>(variance + problem_.eps));
    };
    if (problem_.is_rms) {
      const auto [squares] =
          row_sums<Real, 1>(width_, [=](auto columns, auto* sums) QK_INLINE_LAMBDA {
            const Reals values = columns.of(z);
            sums[0] = sums[0].plus_product(values, values);
          });
      return {0, rstd_of(squares * per_column_)};
    }
    // The first columns' mean is usually near enough to the row's to save a pass.
    const int sample = std::min(width_, int{Reals::size});
    double mean = sample > 0 ? total_of(z, sample) / sample : 0;
    for (bool is_last = false;; is_last = true) {
      const auto centre = static_cast<Real>(mean);
      const auto [rest, squares] =
          row_sums<Real, 2>(width_, [=](auto columns, auto* sums) QK_INLINE_LAMBDA {
            columns.prefetch(next_input);
            const Reals deviations = columns.only(columns.of(z) - Reals::splat(centre));
            sums[0] = sums[0] + deviations;
            sums[1] = sums[1].plus_product(deviations, deviations);
          });
      // The deviations' own mean is how far off the centre was.
      const double error = rest * per_column_;
      const double variance = std::abs(squares * per_column_ - error * error);
      mean = centre + error;
      if (is_last || error * error <= variance) return {static_cast<Real>(mean), rstd_of(variance)};
    }
  }

  template <class From>
  HWY_INLINE static double total_of(const From* z, int count) {
    return row_sums<Real, 1>(count, [=](auto columns, auto* sums)
                                        QK_INLINE_LAMBDA { sums[0] = sums[0] + columns.of(z); })[0];
  }

  template <class From, class To>
  HWY_NOINLINE void normalize(const From* z, std::int64_t row, std::int64_t next, To* y) const {
    const Statistics of = statistics(z, row_of<const Input>(problem_.input, next));
    if (problem_.mean.is_present) *row_of<Real>(problem_.mean, row) = of.mean;
    if (problem_.rstd.is_present) *row_of<Real>(problem_.rstd, row) = of.rstd;
    const Input* const next_input = row_of<const Input>(problem_.input, next);
    const Input* const next_residual = row_of<const Input>(problem_.residual, next);
    const Real* const weight = weight_;
    const Real* const bias = bias_;
    const bool is_quantized = problem_.is_quantized();
    const bool is_rms = problem_.is_rms;
    for_each_pack<Real>(0, width_, [=](auto columns) QK_INLINE_LAMBDA {
      if (next_residual != nullptr) columns.prefetch(next_residual);
      const Reals unit = (columns.of(z) - Reals::splat(of.mean)) * Reals::splat(of.rstd);
      const Reals factor = columns.of_padded(weight);
      const Reals values =
          bias != nullptr ? columns.of_padded(bias).plus_product(unit, factor) : unit * factor;
      // A quantised row stays in the cache, and asks for the next input while it is encoded. Layer
      // norm's statistics have asked for it already.
      if (!is_quantized) {
        if (is_rms) columns.prefetch(next_input);
        columns.prefetch_output(y);
      }
      columns.put(values, y);
    });
  }

  /// Everything between the norm and the output. Gives the row's amax, if anything needs it.
  MagnitudeBits finish(Real* y, std::int64_t row, std::int64_t next, int worker) const {
    if (drops(DropoutPlace::after)) drop_from_row(problem_, row, y);
    float* const values = as_fp32(y, worker);
    if (problem_.hadamard.rotates()) quantize::rotate_row(problem_.hadamard, values, width_);
    const int block = problem_.has_block_scales ? NormProblem::scale_block : QK_NORM_MAX_WIDTH;
    const int count = std::max(ceil_div(width_, block), 1);
    float* const blocks = blocks_[worker];  // Their maxima, and then their multipliers
    std::fill_n(blocks, count, 0.0F);
    if (problem_.has_amax || problem_.scale_source == NormScales::computed) {
      quantize::raise_maxima(values, width_, block, blocks);
    }
    float* const scales = row_of<float>(problem_.scales, row);
    MagnitudeBits amax = 0;
    for (int index = 0; index < count; ++index) {
      const MagnitudeBits largest = bits_of(blocks[index]);
      amax = std::max(amax, largest);
      const std::int64_t place = index * problem_.block_stride;
      if (problem_.scale_source == NormScales::computed) {
        scales[place] = problem_.rule.scale_for(largest);
      }
      blocks[index] = scales != nullptr ? 1.0F / scales[place] : 1.0F;
    }

    if (problem_.is_quantized()) {
      encoder_(
          {.values = values,
           .count = width_,
           .block = block,
           .multipliers = blocks,
           .codes = row_of<std::uint8_t>(problem_.output, row),
           .upcoming = reinterpret_cast<const char*>(row_of<const Input>(problem_.input, next)),
           .input_bytes = sizeof(Input)},
          {});
    } else {
      Input* const output = row_of<Input>(problem_.output, row);
      for_each_pack<Real>(0, width_, [=](auto columns) QK_INLINE_LAMBDA {
        columns.put_out(columns.of_padded(y), output);
      });
    }
    return amax;
  }

  float* as_fp32(Real* values, [[maybe_unused]] int worker) const {
    if constexpr (std::is_same_v<Real, float>) {
      return values;
    } else {
      std::copy_n(values, width_, narrowed_[worker]);
      return narrowed_[worker];
    }
  }

  const NormProblem& problem_;
  int width_;
  double per_column_ = 1.0 / std::max(width_, 1);
  RowEncoder encoder_ = encoder_for(problem_.output_type);
  PaddedRows<Real> vectors_;
  const Real* weight_;
  Real* bias_;
  const Real* input_bias_;
  // One of each for every worker:
  PaddedRows<Real> reals_;
  PaddedRows<float> narrowed_;
  PaddedRows<float> blocks_;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::norm
HWY_AFTER_NAMESPACE();

namespace quantkernels::cpu::norm {
inline namespace HWY_NAMESPACE {

template <class Config>
struct Norm {
  using Problem = NormProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& launch) {
    const int workers = norm_workers(problem, problem.rows, launch.threads);
    const ForwardRows<typename Config::Input> rows(problem, workers);
    std::vector<MagnitudeBits> maxima(workers + 1);
    for_each_share(problem.rows, workers, launch.threads,
                   [&](std::int64_t first, std::int64_t end, int worker) {
                     maxima[worker] = rows.run(first, end, worker);
                   });
    if (!problem.has_amax) return;
    const float before = problem.accumulates_amax ? *problem.amax : 0;
    *problem.amax = raised_amax(before, std::ranges::max(maxima));
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::norm
