// The cost model, which chooses a GEMM tile's cluster shape and split-K.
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
        device_(device),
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
  // Fitted on an H100. Times are in microseconds.
  static constexpr double setup_time = 0.25;
  static constexpr double cluster_time = 0.1;  ///< For each block but the first.
  static constexpr double reduction_time = 1.4;
  static constexpr double split_time = 0.11;
  static constexpr double least_k_block_time = 0.11;
  static constexpr double load_penalty = 0.13;   ///< Loads cost power even when they are hidden.
  static constexpr double reread_penalty = 0.3;  ///< When several clusters fetch each tile of b.
  static constexpr double dram_efficiency = 0.9337;
  static constexpr double l2_efficiency = 0.4902;         ///< When every block loads.
  static constexpr double block_load_efficiency = 0.868;  ///< When one does.
  static constexpr double reduction_efficiency = 0.1052;  ///< Of L2
  static constexpr double matrix_efficiency =
      Shape::accumulation == Accumulation::fully_scaled ? 0.5845 : 0.9284;
  /// The time of a k-block's MMAs that does not shrink with the tile.
  static constexpr double mma_overhead =
      Shape::accumulation == Accumulation::in_place ? 0.015 : 0.057;
  // Results per cycle and block. Only the stores of a block's last tile are not hidden.
  static constexpr double epilogue_results = 20.2;
  static constexpr double stored_results = 23.23;

  /// A cluster lies within one of up to eight GPCs, each with an even number of SMs. So clusters of
  /// four may leave two SMs idle in each.
  int resident_clusters(const Schedule& schedule) const {
    const int idle = schedule.cluster.blocks() > 2 ? 16 : 0;
    return std::max((device_.compute_units - idle) / schedule.cluster.blocks(), 1);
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
    // Over more waves, clusters of four never make up for the idle SMs.
    if (cluster.blocks() <= 2 || waves_of(schedule) <= 2) consider(schedule);
  }

  /// Splits never outnumber the multiprocessors, which bounds the workspace.
  void consider_splits(Schedule schedule) {
    if (problem_.groups_differ() || problem_.batch_invariant) return;
    const int most =
        static_cast<int>(std::min<double>(device_.compute_units / std::max(tiles_of(schedule), 1.0),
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

  /// A smooth maximum: times that are close overlap less well.
  static double overlapped(double a, double b, double c) {
    return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
  }

  double microseconds_of(const Schedule& schedule) const {
    const DeviceModel& model = device_.model;
    const double k_blocks = ceil_div(schedule.k_blocks, schedule.splits);
    const double rows = std::min(Shape::rows, typical_rows_);
    const double mma_time = mma_overhead + Shape::rows * Shape::columns * k_block_bytes /
                                               (matrix_efficiency * model.matrix_rate);
    const double load_time =
        (rows + Shape::columns) * k_block_bytes / (block_load_efficiency * model.l2_rate());
    const double k_block_time = std::max({mma_time, load_time, least_k_block_time});
    const double compute_time =
        waves_of(schedule) *
        (k_blocks * k_block_time + rows * Shape::columns / (epilogue_results * model.clock));

    const double rows_per_k_block =
        rows / schedule.cluster.columns + 1.0 * Shape::columns / schedule.cluster.rows;
    const double l2_time = tiles_of(schedule) * schedule.splits * k_blocks * rows_per_k_block *
                           k_block_bytes / (l2_efficiency * device_.l2_rate());

    const double results = 1.0 * groups_ * typical_rows_ * problem_.n;
    const double operand_rows = groups_ * (1.0 * typical_rows_ + problem_.n);
    const int result_bytes =
        problem_.has_nonlinear_epilogue() ? sizeof(float) : size_of(problem_.out_type);
    const double memory_time =
        (operand_rows * schedule.k_blocks * k_block_bytes + results * result_bytes) /
        (dram_efficiency * device_.dram_rate()) *
        (height_ > schedule.cluster.rows ? 1 + reread_penalty : 1);

    const double start_time =
        model.launch_time + setup_time + (schedule.cluster.blocks() - 1) * cluster_time;
    const double split_k_time =
        reduction_time +
        schedule.splits *
            (split_time + results * sizeof(float) / (reduction_efficiency * device_.l2_rate()));
    return start_time + overlapped(compute_time, l2_time, memory_time) + load_penalty * l2_time +
           rows * Shape::columns / (stored_results * model.clock) +
           (schedule.splits > 1 || problem_.has_nonlinear_epilogue() ? split_k_time : 0);
  }

  const GemmProblem& problem_;
  const DeviceProperties& device_;
  int groups_;
  int typical_rows_;
  int height_;
  int width_;
  Schedule schedule_;
  double microseconds_;
};

}  // namespace quantkernels::gpu::hopper::gemm
