// The gradients of layer norm and RMS norm on the CPU.
//
// Each band of rows has its own column sums, which are then added in order. The bands depend on the
// shape alone, so any number of threads gives the same bits.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "cpu/norm/rows.hpp"
#include "cpu/shares.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::norm {
inline namespace HWY_NAMESPACE {

template <class Input>
class BackwardRows {
 public:
  using Real = NormReal<Input>;
  using Reals = Pack<Real>;
  static constexpr int columns_per_task = 256;

  BackwardRows(const NormBackwardProblem& problem, std::int64_t bands, int workers)
      : problem_(problem),
        width_(problem.width),
        bands_(bands),
        vectors_(2, width_),
        smoothing_(widen_vector<Input>(problem.smoothing, width_, vectors_[0])),
        weight_(whole_weight<Input>(problem, smoothing_, vectors_[1])),
        reals_(problem.dropout.place != DropoutPlace::none ? workers : 0, width_),
        sums_(bands * problem.column_sums(), width_) {}

  HWY_NOINLINE void run_band(std::int64_t band, int worker) const {
    const std::int64_t first = share_start(problem_.rows, bands_, band);
    const std::int64_t end = share_start(problem_.rows, bands_, band + 1);
    std::int64_t slot = band * problem_.column_sums();
    const auto take = [&](const ColumnVector& gradient) HWY_ATTR {
      return gradient.is_present ? sums_.cleared(slot++) : nullptr;
    };
    const BandSums sums{take(problem_.grad_weight), take(problem_.grad_bias),
                        take(problem_.grad_input_bias)};
    for (std::int64_t row = first; row < end; ++row) {
      run_row(row, std::min(row + 1, end - 1), sums, worker);
    }
  }

  /// Finishes `columns_per_task` columns of every vector's gradient.
  HWY_NOINLINE void add_bands(int first) const {
    int slot = 0;
    // Smoothing scales a whole column of dy, so it is applied once, here.
    if (problem_.grad_weight.is_present) add_bands(first, slot++, smoothing_, problem_.grad_weight);
    if (problem_.grad_bias.is_present) add_bands(first, slot++, smoothing_, problem_.grad_bias);
    if (problem_.grad_input_bias.is_present) {
      add_bands(first, slot, nullptr, problem_.grad_input_bias);
    }
  }

 private:
  /// Null where that gradient is not asked for, as in `Targets`.
  struct BandSums {
    Real* weight;
    Real* bias;
    Real* input_bias;
  };

  /// Where one row's dz goes.
  struct Targets {
    Input* residual = nullptr;
    Input* input = nullptr;
    Real* undropped = nullptr;
  };

  void run_row(std::int64_t row, std::int64_t next, const BandSums& sums, int worker) const {
    const Input* const dy = row_of<const Input>(problem_.grad_output, row);
    const Targets targets{row_of<Input>(problem_.grad_residual, row),
                          row_of<Input>(problem_.grad_input, row)};
    if (problem_.dropout.place == DropoutPlace::none) {
      return differentiate(dy, row, next, sums, targets);
    }
    Real* const reals = reals_[worker];
    if (problem_.dropout.place == DropoutPlace::after) {
      for_each_pack<Real>(0, width_, [=](auto columns) QK_INLINE_LAMBDA {
        columns.put_padded(columns.of(dy), reals);
      });
      drop_from_row(problem_, row, reals);
      return differentiate(reals, row, next, sums, targets);
    }
    differentiate(dy, row, next, {sums.weight, sums.bias, nullptr},
                  {.residual = targets.residual, .undropped = reals});
    drop_from_row(problem_, row, reals);
    for_each_pack<Real>(0, width_, [=](auto columns) QK_INLINE_LAMBDA {
      const auto dx = columns.of_padded(reals);
      if (targets.input != nullptr) columns.put_out(dx, targets.input);
      if (sums.input_bias != nullptr) columns.add_to_padded(dx, sums.input_bias);
    });
  }

  template <class From>
  HWY_NOINLINE void differentiate(const From* dy, std::int64_t row, std::int64_t next,
                                  BandSums sums, Targets targets) const {
    const Input* const z = row_of<const Input>(problem_.input, row);
    const Real* const weight = weight_;
    const Real mean = problem_.is_rms ? 0 : *row_of<const Real>(problem_.mean, row);
    const Real rstd = *row_of<const Real>(problem_.rstd, row);

    const auto totals = row_sums<Real, 2>(width_, [=](auto columns, auto* parts) QK_INLINE_LAMBDA {
      const Reals g = columns.only(columns.of(dy) * columns.of_padded(weight));
      parts[0] = parts[0] + g;
      parts[1] = parts[1].plus_product(g, columns.of(z) - Reals::splat(mean));
    });
    const auto shift = static_cast<Real>(problem_.is_rms ? 0 : totals[0] / width_);
    const auto slope = static_cast<Real>(totals[1] * rstd / width_);

    const Input* const incoming = row_of<const Input>(problem_.grad_sum, row);
    const Input* const next_z = row_of<const Input>(problem_.input, next);
    const Input* const next_dy = row_of<const Input>(problem_.grad_output, next);
    for_each_pack<Real>(0, width_, [=](auto columns) QK_INLINE_LAMBDA {
      columns.prefetch(next_z);
      columns.prefetch(next_dy);
      const Reals unit = (columns.of(z) - Reals::splat(mean)) * Reals::splat(rstd);
      const Reals gradient = columns.of(dy);
      if (sums.weight != nullptr) {
        columns.put_padded(columns.of_padded(sums.weight).plus_product(gradient, unit),
                           sums.weight);
      }
      if (sums.bias != nullptr) columns.add_to_padded(gradient, sums.bias);
      const Reals centred = gradient * columns.of_padded(weight) - Reals::splat(shift);
      Reals dz = centred.plus_product(unit, Reals::splat(-slope)) * Reals::splat(rstd);
      if (incoming != nullptr) dz = dz + columns.of(incoming);
      if (targets.residual != nullptr) columns.put_out(dz, targets.residual);
      if (targets.input != nullptr) columns.put_out(dz, targets.input);
      if (targets.undropped != nullptr) columns.put_padded(dz, targets.undropped);
      if (sums.input_bias != nullptr) columns.add_to_padded(dz, sums.input_bias);
    });
  }

  HWY_NOINLINE void add_bands(int first, int slot, const Real* factors,
                              const ColumnVector& gradient) const {
    const int count = std::min(columns_per_task, width_ - first);
    std::array<double, columns_per_task> totals{};
    for (std::int64_t band = 0; band < bands_; ++band) {
      const Real* const sums = sums_[band * problem_.column_sums() + slot] + first;
      for (int column = 0; column < count; ++column) totals[column] += sums[column];
    }
    std::array<Real, columns_per_task> rounded{};
    std::ranges::copy(totals, rounded.begin());
    if (factors != nullptr) multiply_row(rounded.data(), factors + first, count);
    if (gradient.is_fp32) {
      std::copy_n(rounded.data(), count, static_cast<float*>(gradient.data) + first);
      return;
    }
    for_each_pack<Real>(0, count, [&](auto columns) QK_INLINE_LAMBDA {
      columns.put(columns.of_padded(rounded.data()), static_cast<Input*>(gradient.data) + first);
    });
  }

  const NormBackwardProblem& problem_;
  int width_;
  std::int64_t bands_;
  PaddedRows<Real> vectors_;
  const Real* smoothing_;
  const Real* weight_;
  PaddedRows<Real> reals_;  // One for every worker
  PaddedRows<Real> sums_;   // Each band's, in the order of BandSums
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::norm
HWY_AFTER_NAMESPACE();

namespace quantkernels::cpu::norm {
inline namespace HWY_NAMESPACE {

template <class Config>
struct NormBackward {
  using Problem = NormBackwardProblem;
  using Rows = BackwardRows<typename Config::Input>;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  /// A power of two suits most numbers of threads. Each band is long enough to repay its sums, and
  /// short enough for fp32.
  static std::int64_t bands_of(const Problem& problem) {
    const int fewest_rows = std::max(norm_elements_per_worker / problem.width, 8);
    const auto worthwhile = std::clamp<std::uint64_t>(problem.rows / fewest_rows, 1, 64);
    return std::max<std::int64_t>(std::bit_floor(worthwhile), ceil_div(problem.rows, 256));
  }

  static void run(const Problem& problem, const Launch& launch) {
    const std::int64_t bands = bands_of(problem);
    const int workers = norm_workers(problem, bands, launch.threads);
    const Rows rows(problem, bands, workers);
    for_each_share(bands, workers, launch.threads,
                   [&](std::int64_t band, std::int64_t end, int worker) {
                     for (; band < end; ++band) rows.run_band(band, worker);
                   });
    if (problem.column_sums() == 0) return;
    const int tasks = ceil_div(problem.width, Rows::columns_per_task);
    for_each_share(tasks, std::min(workers, tasks), launch.threads,
                   [&](std::int64_t task, std::int64_t end, int /*worker*/) {
                     for (; task < end; ++task) rows.add_bands(task * Rows::columns_per_task);
                   });
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::norm
