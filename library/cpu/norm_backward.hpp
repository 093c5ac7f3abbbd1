// The gradients of layer norm and RMS norm on the CPU.
//
// Each band of rows has its own column sums, which are then added in order. The bands depend on the
// shape alone, so any number of threads gives the same bits.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/norm_rows.hpp"
#include "cpu/quantize.hpp"
#include "cpu/threads.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu {
inline namespace HWY_NAMESPACE {

template <class Input>
class BackwardRows {
 public:
  using Real = NormReal<Input>;
  static constexpr int columns_per_task = 1024;

  BackwardRows(const NormBackwardProblem& problem, std::int64_t bands, int workers)
      : problem_(problem),
        width_(problem.width),
        bands_(bands),
        vectors_(2, width_),
        smoothing_(widen_vector<Input>(problem.smoothing, width_, vectors_[0])),
        weight_(whole_weight<Input>(problem, smoothing_, vectors_[1])),
        reals_(problem.dropout.place != DropoutPlace::none ? workers : 0, width_),
        sums_(bands * problem.column_sums(), width_) {}

  HWY_NOINLINE void run_band(std::int64_t band, std::int64_t first, std::int64_t end,
                             int worker) const {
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
    const Input* const dy = problem_.grad_output.row<const Input>(row);
    const Targets targets{row_or_null<Input>(problem_.grad_residual, row),
                          row_or_null<Input>(problem_.grad_input, row)};
    if (problem_.dropout.place == DropoutPlace::none) {
      return differentiate(dy, row, next, sums, targets);
    }
    Real* const reals = reals_[worker];
    if (problem_.dropout.place == DropoutPlace::after) {
      for_each_vector<Real>(
          0, width_, [=](auto columns) HWY_ATTR { columns.put_padded(columns.of(dy), reals); });
      drop_from_row(problem_, row, reals);
      return differentiate(reals, row, next, sums, targets);
    }
    differentiate(dy, row, next, {sums.weight, sums.bias, nullptr},
                  {.residual = targets.residual, .undropped = reals});
    drop_from_row(problem_, row, reals);
    for_each_vector<Real>(0, width_, [=](auto columns) HWY_ATTR {
      const auto dx = columns.of_padded(reals);
      if (targets.input != nullptr) columns.put(dx, targets.input);
      if (sums.input_bias != nullptr) columns.add_to_padded(dx, sums.input_bias);
    });
  }

  template <class From>
  HWY_NOINLINE void differentiate(const From* dy, std::int64_t row, std::int64_t next,
                                  BandSums sums, Targets targets) const {
    const Input* const z = problem_.input.row<const Input>(row);
    const Real* const weight = weight_;
    const auto mean = splat(problem_.is_rms ? Real{0} : *problem_.mean.row<const Real>(row));
    const auto rstd = splat(*problem_.rstd.row<const Real>(row));
    const auto unit_at = [=](auto columns)
                             HWY_ATTR { return hn::Mul(hn::Sub(columns.of(z), mean), rstd); };

    const auto means = row_means<Real, 2>(width_, [=](auto columns, auto* row_sums) HWY_ATTR {
      const auto g = columns.only(hn::Mul(columns.of(dy), columns.of_padded(weight)));
      row_sums[0].add(g);
      row_sums[1].add_product(g, columns.only(unit_at(columns)));
    });
    const auto shift = splat(static_cast<Real>(problem_.is_rms ? 0 : means[0]));
    const auto slope = splat(static_cast<Real>(means[1]));

    const Input* const incoming = row_or_null<const Input>(problem_.grad_sum, row);
    const Input* const next_z = problem_.input.row<const Input>(next);
    const Input* const next_dy = problem_.grad_output.row<const Input>(next);
    for_each_vector<Real>(0, width_, [=](auto columns) HWY_ATTR {
      columns.prefetch(next_z);
      columns.prefetch(next_dy);
      const auto unit = unit_at(columns);
      const auto gradient = columns.of(dy);
      if (sums.weight != nullptr) columns.add_to_padded(hn::Mul(gradient, unit), sums.weight);
      if (sums.bias != nullptr) columns.add_to_padded(gradient, sums.bias);
      const auto centred = hn::Sub(hn::Mul(gradient, columns.of_padded(weight)), shift);
      auto dz = hn::Mul(hn::NegMulAdd(unit, slope, centred), rstd);
      if (incoming != nullptr) dz = hn::Add(dz, columns.of(incoming));
      if (targets.residual != nullptr) columns.put(dz, targets.residual);
      if (targets.input != nullptr) columns.put(dz, targets.input);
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
    for_each_vector<Real>(0, count, [&](auto columns) HWY_ATTR {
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
}  // namespace quantkernels::cpu
HWY_AFTER_NAMESPACE();

namespace quantkernels::cpu {
inline namespace HWY_NAMESPACE {

template <class Config>
struct NormBackward {
  using Problem = NormBackwardProblem;
  using Rows = BackwardRows<typename Config::Input>;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }
  static double cost(const Problem& problem, const DeviceProperties& device) {
    return row_work_cost(problem.rows * problem.width, device);
  }

  static void run(const Problem& problem, const Launch& launch) {
    // Enough bands for many threads, each long enough to repay its sums and short enough for fp32.
    const std::int64_t band_rows = std::clamp<std::int64_t>(
        std::max<std::int64_t>(problem.rows / 64, norm_elements_per_task / problem.width), 8, 256);
    const std::int64_t bands = ceil_div(problem.rows, band_rows);
    const std::int64_t elements = problem.rows * problem.width;
    const int threads = elements > norm_elements_per_task ? launch.threads : 1;
    const Rows rows(problem, bands, worker_count(bands, threads));
    parallel_for(bands, threads, [&](std::int64_t band, int worker) {
      const std::int64_t first = band * band_rows;
      rows.run_band(band, first, std::min(first + band_rows, problem.rows), worker);
    });
    if (problem.column_sums() == 0) return;
    parallel_for(ceil_div(problem.width, Rows::columns_per_task), threads,
                 [&](std::int64_t task, int /*worker*/) {
                   rows.add_bands(static_cast<int>(task) * Rows::columns_per_task);
                 });
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu
