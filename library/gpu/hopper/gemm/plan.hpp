// The cost model: how a GEMM tile clusters its blocks and splits K, and how long that takes.
#pragma once

#include <algorithm>
#include <cmath>

#include "gpu/hopper/gemm/schedule.hpp"

namespace quantkernels::gpu::hopper::gemm {

inline constexpr int max_splits = 16;

template <class Shape>
class Plan {
 public:
  Plan(const GemmProblem& problem, const DeviceProperties& device)
      : problem_(problem),
        multiprocessors_(device.compute_units),
        groups_(problem.batch_invariant ? 1 : problem.groups),
        typical_rows_(std::max(problem.typical_rows(), 1)),
        height_(ceil_div(typical_rows_, Shape::rows)),
        width_(ceil_div(problem.n, Shape::columns)),
        schedule_{.cluster = {1, 1},
                  .transposes = false,
                  .clusters = 0,
                  .splits = 1,
                  .k_blocks = ceil_div(problem.k, Shape::block_k)} {
    const Schedule plain = schedule_;
    microseconds_ = microseconds_of(plain);
    consider_splits(plain);
    consider_cluster(plain, {2, 1});
    consider_cluster(plain, {1, 2});
    consider_cluster(plain, {2, 2});
    consider_cluster(plain, {1, 4});
  }

  int splits() const { return schedule_.splits; }

  /// Enough blocks for the real rows, whatever the groups hold.
  Schedule schedule() const {
    Schedule schedule = schedule_;
    const double units = 1.0 * problem_.groups * schedule.splits *
                         ceil_div(problem_.m, Shape::rows * schedule.cluster.rows) *
                         ceil_div(width_, schedule.cluster.columns);
    schedule.clusters = static_cast<int>(std::min<double>(units, resident_clusters(schedule)));
    return schedule;
  }

  double microseconds() const { return microseconds_; }

 private:
  // Fitted on an H100. Times are in microseconds, and rates are per microsecond.
  static constexpr double launch_time = 2.25;
  static constexpr double cluster_time = 0.1;  ///< For each block but the first.
  static constexpr double reduction_time = 1.4;
  static constexpr double split_time = 0.11;
  static constexpr double least_k_block_time = 0.11;
  static constexpr double load_penalty = 0.13;   ///< Loads cost power even when they are hidden.
  static constexpr double reread_penalty = 0.3;  ///< When several clusters fetch each tile of b.
  // Bytes.
  static constexpr double memory_rate = 3.13e6;
  static constexpr double l2_rate = 8.2e6;
  static constexpr double block_load_rate = 0.11e6;
  // Results: of all the splits, and of one block. A block waits for its last tile's stores alone.
  static constexpr double partial_sums_rate = 0.44e6;
  static constexpr double epilogue_rate = 4.0e4;
  static constexpr double store_rate = 4.6e4;
  /// A k-block's products, and the part of their time that does not shrink with the tile.
  static constexpr double mma_time =
      Shape::rows * Shape::columns *
          (Shape::accumulation == Accumulation::fully_scaled ? 27e-6 : 17e-6) +
      (Shape::accumulation == Accumulation::in_place ? 0.015 : 0.057);

  /// A cluster lies within one of up to eight partitions, each with an even number of
  /// multiprocessors. So fours may leave two idle in each.
  int resident_clusters(const Schedule& schedule) const {
    const int idle = schedule.cluster.blocks() > 2 ? 16 : 0;
    return std::max((multiprocessors_ - idle) / schedule.cluster.blocks(), 1);
  }

  double waves_of(const Schedule& schedule) const {
    return std::ceil(tiles_of(schedule) * schedule.splits /
                     (resident_clusters(schedule) * schedule.cluster.blocks()));
  }

  void consider(const Schedule& schedule) {
    const double time = microseconds_of(schedule);
    if (time >= microseconds_) return;
    microseconds_ = time;
    schedule_ = schedule;
  }

  void consider_cluster(Schedule schedule, Cluster cluster) {
    if (cluster.rows > 1 && problem_.groups_differ()) return;
    // The stores then set the pace, and a cluster's blocks would only wait for each other.
    if (schedule.k_blocks == 1) return;
    schedule.cluster = cluster;
    schedule.transposes = cluster.rows == 1 && cluster.columns == 2 && problem_.m > Shape::rows &&
                          problem_.n > typical_rows_;
    // Over more waves, fours never make up for the idle multiprocessors.
    if (cluster.blocks() <= 2 || waves_of(schedule) <= 2) consider(schedule);
  }

  /// Splits never outnumber the multiprocessors, which bounds the workspace.
  void consider_splits(Schedule schedule) {
    if (problem_.groups_differ() || problem_.batch_invariant) return;
    const int most =
        static_cast<int>(std::min<double>(multiprocessors_ / std::max(tiles_of(schedule), 1.0),
                                          std::min(schedule.k_blocks, max_splits)));
    for (schedule.splits = most; schedule.splits > 1; schedule.splits /= 2) consider(schedule);
  }

  /// An uneven group leaves half a tile empty on average.
  double tiles_of(const Schedule& schedule) const {
    const double height = problem_.has_group_offsets
                              ? std::max(1.0, 1.0 * typical_rows_ / Shape::rows + 0.5)
                              : round_up(height_, schedule.cluster.rows);
    return groups_ * height * round_up(width_, schedule.cluster.columns);
  }

  /// The longest time hides the others, the less well the nearer they come to it.
  static double overlapped(double a, double b, double c) {
    return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
  }

  double microseconds_of(const Schedule& schedule) const {
    const double k_blocks = ceil_div(schedule.k_blocks, schedule.splits);
    const double rows = std::min(Shape::rows, typical_rows_);
    const double k_block_time = std::max(
        {mma_time, (rows + Shape::columns) * k_block_bytes / block_load_rate, least_k_block_time});
    const double compute_time =
        waves_of(schedule) * (k_blocks * k_block_time + rows * Shape::columns / epilogue_rate);

    const double rows_per_k_block =
        rows / schedule.cluster.columns + 1.0 * Shape::columns / schedule.cluster.rows;
    const double l2_time = tiles_of(schedule) * schedule.splits * k_blocks * rows_per_k_block *
                           k_block_bytes / l2_rate;

    const double results = 1.0 * groups_ * typical_rows_ * problem_.n;
    const double operand_rows = groups_ * (1.0 * typical_rows_ + problem_.n);
    const double memory_time =
        (operand_rows * schedule.k_blocks * k_block_bytes + results * size_of(problem_.out_type)) /
        memory_rate * (height_ > schedule.cluster.rows ? 1 + reread_penalty : 1);

    const double start_time = launch_time + (schedule.cluster.blocks() - 1) * cluster_time;
    const double split_k_time =
        reduction_time + schedule.splits * (split_time + results / partial_sums_rate);
    return start_time + overlapped(compute_time, l2_time, memory_time) + load_penalty * l2_time +
           rows * Shape::columns / store_rate + (schedule.splits > 1 ? split_k_time : 0);
  }

  const GemmProblem& problem_;
  int multiprocessors_;
  int groups_;
  int typical_rows_;
  int height_;
  int width_;
  Schedule schedule_;
  double microseconds_;
};

}  // namespace quantkernels::gpu::hopper::gemm
