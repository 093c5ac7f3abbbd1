// The cost model: how a GEMM tile pairs its blocks and splits K, and how long that takes.
#pragma once

#include <algorithm>
#include <cmath>

#include "hopper/gemm_shape.hpp"

namespace quantkernels::hopper {

inline constexpr int max_splits = 16;

template <class Shape>
class GemmPlan {
 public:
  GemmPlan(const GemmProblem& problem, const DeviceProperties& device)
      : problem_(problem),
        multiprocessors_(device.compute_units),
        groups_(problem.batch_invariant ? 1 : problem.groups),
        typical_rows_(std::max(problem.typical_rows(), 1)),
        height_(ceil_div(typical_rows_, Shape::rows)),
        width_(ceil_div(problem.n, Shape::columns)),
        schedule_{.row_blocks = 1,
                  .column_blocks = 1,
                  .clusters = 0,
                  .splits = 1,
                  .steps = ceil_div(problem.k, Shape::step_depth)} {
    const GemmSchedule plain = schedule_;
    microseconds_ = microseconds_of(plain);
    consider_splits(plain);
    if (!groups_differ()) consider(paired(plain, 2, 1));
    consider(paired(plain, 1, 2));
  }

  int splits() const { return schedule_.splits; }

  /// Enough blocks for the real rows, whatever the groups hold.
  GemmSchedule schedule() const {
    GemmSchedule schedule = schedule_;
    const double units = 1.0 * problem_.groups * schedule.splits *
                         ceil_div(problem_.m, Shape::rows * schedule.row_blocks) *
                         ceil_div(width_, schedule.column_blocks);
    schedule.clusters = static_cast<int>(
        std::min<double>(units, std::max(multiprocessors_ / schedule.cluster_blocks(), 1)));
    return schedule;
  }

  double microseconds() const { return microseconds_; }

 private:
  // Measured on an H100. Times are in microseconds, and rates are per microsecond.
  static constexpr double launch_time = 2.5;
  static constexpr double pairing_time = 0.8;
  static constexpr double load_penalty = 0.04;  ///< Loads cost power even when they are hidden.
  static constexpr double reduction_time = 4;
  static constexpr double memory_rate = 3.0e6;
  static constexpr double l2_rate = 9.3e6;
  static constexpr double partial_sums_rate = 0.4e6;
  static constexpr double epilogue_time = Shape::rows * Shape::columns / 2e4;
  /// A step's products, and the part of its time that does not shrink with the tile.
  static constexpr double step_time =
      Shape::rows * Shape::columns * (Shape::summing == Summing::fully_scaled ? 27e-6 : 17e-6) +
      (Shape::summing == Summing::in_place ? 0.07 : 0.13);

  bool groups_differ() const { return problem_.has_group_offsets || problem_.has_row_counts; }

  static GemmSchedule paired(GemmSchedule schedule, int row_blocks, int column_blocks) {
    schedule.row_blocks = row_blocks;
    schedule.column_blocks = column_blocks;
    return schedule;
  }

  void consider(const GemmSchedule& schedule) {
    const double time = microseconds_of(schedule);
    if (time >= microseconds_) return;
    microseconds_ = time;
    schedule_ = schedule;
  }

  /// Splits never outnumber the multiprocessors, which bounds the workspace.
  void consider_splits(GemmSchedule schedule) {
    if (groups_differ() || problem_.batch_invariant) return;
    const int most =
        static_cast<int>(std::min<double>(multiprocessors_ / std::max(tiles_of(schedule), 1.0),
                                          std::min(schedule.steps, max_splits)));
    for (schedule.splits = most; schedule.splits > 1; schedule.splits /= 2) consider(schedule);
  }

  /// An uneven group leaves half a tile empty on average.
  double tiles_of(const GemmSchedule& schedule) const {
    const double height = problem_.has_group_offsets
                              ? std::max(1.0, 1.0 * typical_rows_ / Shape::rows + 0.5)
                              : round_up(height_, schedule.row_blocks);
    return groups_ * height * round_up(width_, schedule.column_blocks);
  }

  /// The longest time hides the others, the less well the nearer they come to it.
  static double overlapped(double a, double b, double c) {
    const auto eighth_power = [](double x) { return (x * x * x * x) * (x * x * x * x); };
    return std::sqrt(std::sqrt(std::sqrt(eighth_power(a) + eighth_power(b) + eighth_power(c))));
  }

  double microseconds_of(const GemmSchedule& schedule) const {
    const double tiles = tiles_of(schedule) * schedule.splits;
    const double steps = ceil_div(schedule.steps, schedule.splits);
    const double compute_time =
        std::ceil(tiles / multiprocessors_) * (steps * step_time + epilogue_time);

    const double rows_per_step =
        1.0 * std::min(Shape::rows, typical_rows_) / schedule.column_blocks +
        1.0 * Shape::columns / schedule.row_blocks;
    const double l2_time = tiles * steps * rows_per_step * step_bytes / l2_rate;

    const double results = 1.0 * groups_ * typical_rows_ * problem_.n;
    const double operand_rows = groups_ * (1.0 * typical_rows_ + problem_.n);
    const double memory_time =
        (operand_rows * schedule.steps * step_bytes + results * size_of(problem_.out_type)) /
        memory_rate;

    const double split_time = reduction_time + schedule.splits * results / partial_sums_rate;
    return launch_time + (schedule.cluster_blocks() > 1 ? pairing_time : 0) +
           (schedule.splits > 1 ? split_time : 0) + load_penalty * l2_time +
           overlapped(compute_time, l2_time, memory_time);
  }

  const GemmProblem& problem_;
  int multiprocessors_;
  int groups_;
  int typical_rows_;
  int height_;
  int width_;
  GemmSchedule schedule_;
  double microseconds_;
};

}  // namespace quantkernels::hopper
