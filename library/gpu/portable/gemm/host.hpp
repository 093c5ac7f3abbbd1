// Plans and launches a GEMM kernel that has one block for each tile and split of K.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/integers.hpp"
#include "generated/targets.hpp"
#include "gpu/arch/launch.hpp"
#include "gpu/arch/matrix.hpp"
#include "gpu/common/gemm_nonlinear_epilogue.hpp"
#include "gpu/common/offset_check.hpp"
#include "gpu/common/split_k.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

template <class Schedule>
struct Parameters {
  /// With split-K, its out is the workspace, and has G matrices for each split.
  GemmProblem problem;
  Schedule schedule;
  std::int64_t first_block;  ///< This launch's.
};

/// How many blocks fit in a multiprocessor. NVIDIA's keeps 1 KiB for each, and RDNA's is a pair of
/// compute units.
template <class Target>
constexpr int resident_blocks(int threads, int registers, int shared_bytes) {
  const int reserved = Target::is_amd ? 0 : 1024;
  int bytes = Target::shared_bytes * (Target::is_amd && Target::wave_size == 32 ? 2 : 1);
  // Blackwell's code takes more registers, and spills with all the blocks that a B200 could hold.
  if (Target::architecture == targets::Architecture::blackwell) bytes = std::min(bytes, 99 * 1024);
  return std::max(1, std::min((Target::is_amd ? 131072 : 65536) / (registers * threads),
                              (bytes + reserved) / (shared_bytes + reserved)));
}

/// The host's side of one kernel, which many instances share.
template <class Target, class Shape, auto kernel, int a_bits, int b_bits>
class TiledGemm {
  using Sum = Shape::Sum;
  using Element = Shape::Element;

 public:
  using Problem = GemmProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (std::is_same_v<Element, Tf32Word> && !problem.allow_tf32) {
      return refuse("allow_tf32 is not set, and this instance rounds a and b to tf32");
    }
    return {};
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    constexpr double start_time = 2;
    constexpr double reduction_time = 2;
    constexpr double dram_efficiency = 0.597;
    constexpr double l2_efficiency = 0.552;
    const DeviceModel& model = device.model;
    const double dram_rate = dram_efficiency * device.dram_rate();
    const double time_per_k = std::hypot(
        2.0 * Shape::rows * Shape::columns / flop_rate(model),
        (Shape::rows + Shape::columns) * sizeof(Element) / (l2_efficiency * model.l2_rate()));

    const auto [splits, k_per_split] = split(problem, device);
    const double grid_waves =
        std::ceil(tiles(problem) * splits / std::max(device.compute_units, 1));
    // Filling the stages and storing the tile take about as long as a few more k-blocks.
    const int k = problem.typical_k();
    const double products =
        grid_waves * (std::min(k_per_split, k) + 3.0 * Shape::block_k) * time_per_k;
    const double rows = problem.typical_rows();
    const double operands =
        1.0 * problem.groups * k * (rows * a_bits + 1.0 * problem.n * b_bits) / 8;
    const double partial_sums = 1.0 * splits * problem.groups * rows * problem.n * sizeof(Sum);
    // The two overlap, but not fully.
    const double multiplying = std::hypot(products, operands / dram_rate);
    const double reducing =
        defers_epilogue(problem, splits) ? reduction_time + partial_sums / dram_rate : 0;
    return model.launch_time + start_time + multiplying + reducing;
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    return partial_sums_bytes<Sum>(problem, split(problem, device).count);
  }

  /// Two limits on the partial sums, neither of which shrinks as a problem grows.
  static std::size_t max_workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    const int splits = most_splits(problem);
    const std::size_t unsplit = partial_sums_bytes<Sum>(problem, 1);
    if (splits == 1) return unsplit;
    const double by_size = 1.0 * splits * problem.groups * problem.m * problem.n;
    const double by_device =
        room_for_blocks(device) * std::min(problem.m, Shape::rows) * Shape::columns;
    return std::max(unsplit, static_cast<std::size_t>(std::min(by_size, by_device)) * sizeof(Sum));
  }

  static void run(const Problem& problem, const Launch& call) {
    using Schedule = Shape::Schedule;
    const auto [splits, k_per_split] = split(problem, call.device);
    Parameters<Schedule> parameters{
        defers_epilogue(problem, splits) ? partial_sums_of<Sum>(problem, call.workspace) : problem,
        Schedule(problem, splits, k_per_split), 0};
    const Grid grid{.threads = Shape::threads,
                    .shared_bytes = sizeof(typename Shape::Shared),
                    .uses_pdl = true};
    launch_in_parts<Target, kernel>(parameters.schedule.blocks(), grid, call, parameters);
    if (defers_epilogue(problem, splits)) run_deferred_epilogue<Target, Sum>(problem, splits, call);
    report_bad_groups<Target>(problem, call);
  }

 private:
  struct Split {
    int count;
    int k;
  };

  static double flop_rate(const DeviceModel& model) {
    constexpr bool has_matrix_unit = Shape::Instruction::has_matrix_unit;
    constexpr double matrix_efficiency = 0.9;
    constexpr double vector_efficiency = 0.493;
    // 16-bit FLOPs per cycle that the waves can feed from shared memory. Converting halves them.
    constexpr double feeding_limit = 2121;
    constexpr bool is_converted = Shape::converts || (is_fp8<Element> && Target::emulates_fp8_mma);
    const double vector_rate = vector_efficiency * model.vector_rate();
    if (std::is_same_v<Element, double>) return (has_matrix_unit ? 0.8 : 0.4) * vector_rate;
    if (std::is_same_v<Element, float>) return (has_matrix_unit ? 2 : 1) * vector_rate;
    const double fed = has_matrix_unit ? feeding_limit * model.clock : vector_rate;
    const double peak = has_matrix_unit ? matrix_efficiency * model.matrix_rate : vector_rate;
    return is_converted ? std::min(peak, fed / 2) : std::min(peak, fed) * 2 / sizeof(Element);
  }

  static double tiles(const Problem& problem) {
    return 1.0 * problem.groups * ceil_div(problem.typical_rows(), Shape::rows) *
           ceil_div(problem.n, Shape::columns);
  }

  static double room_for_blocks(const DeviceProperties& device) {
    return 1.0 * Shape::resident_blocks * device.compute_units;
  }

  /// A split is at least two blocks of scales deep.
  static int most_splits(const Problem& problem) {
    if (problem.batch_invariant || problem.groups_differ() || problem.has_k_offsets) return 1;
    return std::clamp(problem.k / (2 * gemm_scale_block), 1, 32);
  }

  /// As many as the device has room for at once.
  static Split split(const Problem& problem, const DeviceProperties& device) {
    const double room = room_for_blocks(device) / std::max(tiles(problem), 1.0);
    const auto wanted = static_cast<int>(std::min<double>(room, most_splits(problem)));
    if (wanted <= 1) return {1, problem.k};
    const int k = round_up(ceil_div(problem.k, wanted), std::max(gemm_scale_block, Shape::block_k));
    return {ceil_div(problem.k, k), k};
  }
};

}  // namespace quantkernels::gpu::portable::gemm
