// GEMM on Hopper: persistent blocks, TMA with multicast, and wgmma.
#pragma once

#include <optional>

#include "gpu/arch/launch.hpp"
#include "gpu/common/gemm_nonlinear_epilogue.hpp"
#include "gpu/common/offset_check.hpp"
#include "gpu/common/split_k.hpp"
#include "gpu/hopper/async/tensor_map.hpp"
#include "gpu/hopper/gemm/consumer.hpp"
#include "gpu/hopper/gemm/plan.hpp"
#include "gpu/hopper/gemm/producer.hpp"

namespace quantkernels::gpu::hopper::gemm {

template <class Shape>
__global__ __launch_bounds__(Shape::threads,
                             1) void gemm_kernel(const __grid_constant__ Parameters parameters) {
  auto& shared = shared_storage<SharedStorage<Shape>>();
  const int warp = warp_index();
  if (warp == 1 && is_elected()) shared.initialize(parameters.schedule.cluster.blocks());
  if (warp == 2 && is_elected()) {
    const ClusterCopies& first = parameters.copies[parameters.schedule.transposes ? 1 : 0];
    prefetch(first.b.whole);
    prefetch(first.a.whole);
    prefetch(first.a.remainder);
  }
  arrive_at_cluster();

  if (warp < Shape::Consumers::first) {
    if constexpr (Shape::consumers > 1) shrink_registers<40>();
    produce(parameters, shared, warp);
  } else {
    if constexpr (Shape::consumers > 1) grow_registers<232>();
    wait_for_cluster();
    wait_for_previous_kernel();
    Consumer<Shape> consumer(parameters, shared, warp / warpgroup_warps - 1);
    shared.queue.for_each(
        [&](const Work& work, int k_blocks) { consumer.compute(work, k_blocks); });
  }
}

template <class Config>
constexpr Accumulation accumulation_of(bool is_fast) {
  if (Config::scale_mode == GemmQuantScale::GROUPWISE) return Accumulation::fully_scaled;
  if (Config::scale_mode == GemmQuantScale::BLOCKSCALE) return Accumulation::block_scaled;
  return is_fp8<typename Config::A> && !is_fast ? Accumulation::promoted : Accumulation::in_place;
}

template <class Config, bool is_fast = false>
class Gemm {
 public:
  using Problem = GemmProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (is_fast && !problem.fast_accumulate) {
      return refuse("fast_accumulate is off, and this instance keeps FP8 sums in 14 bits");
    }
    if (!problem.a_scales.are_usual() || !problem.b_scales.are_usual()) {
      return refuse(
          "{}'s scales have 16 bits or change within 128 of K, and this instance takes neither",
          problem.a_scales.are_usual() ? "b" : "a");
    }
    if (problem.k == 0) return refuse("K is 0, and TMA needs at least one column");
    if (problem.a.is_transposed() || problem.b.is_transposed()) {
      return refuse("{} is transposed, and this instance needs a stride of 1 along K",
                    problem.a.is_transposed() ? "a" : "b");
    }
    if (1.0 * ceil_div(problem.m, Shape::rows) * ceil_div(problem.n, Shape::columns) > 1 << 30) {
      return refuse("out has more than 2^30 tiles of {} by {}; split the call", Shape::rows,
                    Shape::columns);
    }
    const int rows = problem.batch_invariant ? problem.typical_rows() : problem.m;
    const Refusal for_a = operand("a", problem.a, rows, problem).check(sizeof(typename Shape::A));
    return for_a ? for_a
                 : operand("b", problem.b, problem.n, problem).check(sizeof(typename Shape::B));
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    return Plan<Shape>(problem, device).microseconds();
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    return partial_sums_bytes<Sum>(problem, Plan<Shape>(problem, device).splits());
  }

  static std::size_t max_workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    const double sums = std::min(1.0 * max_splits * problem.groups * problem.m * problem.n,
                                 1.0 * device.compute_units * Shape::rows * Shape::columns);
    return std::max(sizeof(Sum) * static_cast<std::size_t>(sums),
                    partial_sums_bytes<Sum>(problem, 1));
  }

  static void run(const Problem& problem, const Launch& call) {
    const Schedule schedule = Plan<Shape>(problem, call.device).schedule();
    if (!defers_epilogue(problem, schedule.splits)) {
      launch(problem, schedule, call);
    } else {
      launch(partial_sums_of<Sum>(problem, call), schedule, call);
      run_deferred_epilogue<Target, Sum>(problem, schedule.splits, call);
    }
    report_bad_groups<Target>(problem, call);
  }

 private:
  using Target = typename Config::Target;
  using Shape = TileShape<typename Config::A, typename Config::B, Config::rows, Config::columns,
                          Config::own_columns, accumulation_of<Config>(is_fast)>;
  using Sum = typename Shape::Sum;
  template <class Element>
  using StagingTile = typename Shape::template StagingTile<Element>;
  static_assert(sizeof(SharedStorage<Shape>) <= Target::shared_bytes,
                "the tiles must fit in shared memory");

  static TmaTensor operand(const char* name, const Matrices& matrices, int rows,
                           const Problem& problem) {
    const int groups = matrices.group_stride != 0 ? problem.groups : 1;
    return {name,
            matrices.data,
            problem.k,
            {{{rows, matrices.row_stride}, {groups, matrices.group_stride}, {1, 0}}}};
  }

  template <class Tile>
  static OperandMaps maps_of(const TmaTensor& tensor, int sharing_blocks) {
    const unsigned rows = Tile::rows / sharing_blocks;
    const auto remainder = static_cast<unsigned>(tensor.outer[0].size % rows);
    const CUtensorMap whole = make_tensor_map<Tile>(tensor, rows);
    return {whole, remainder > 0 ? make_tensor_map<Tile>(tensor, remainder) : whole,
            static_cast<int>(rows)};
  }

  /// Absent if the lanes must store everything.
  static std::optional<CUtensorMap> out_map(const Problem& problem, int splits) {
    const Matrices& out = problem.out;
    const int groups = problem.has_group_offsets ? 1 : splits * problem.groups;
    const TmaTensor tensor{"out",
                           out.data,
                           problem.n,
                           {{{problem.m, out.row_stride}, {groups, out.group_stride}, {1, 0}}}};
    const int bytes = size_of(problem.out_type);
    // TMA writes whole 16-byte vectors.
    if (staging_type(problem) != problem.out_type || tensor.check(bytes) ||
        std::int64_t{problem.n} * bytes % tma_alignment != 0) {
      return std::nullopt;
    }
    if (problem.out_type == DType::fp32) return make_tensor_map<StagingTile<float>>(tensor);
    if (problem.out_type == DType::int32) return make_tensor_map<StagingTile<std::int32_t>>(tensor);
    return make_tensor_map<StagingTile<std::uint16_t>>(tensor);
  }

  static bool is_b_streamed(const Problem& problem, const Schedule& schedule) {
    constexpr double least_bytes = 16 << 20;
    const bool is_read_once = problem.m <= Shape::rows * schedule.cluster.rows &&
                              (problem.groups == 1 || problem.b.group_stride != 0);
    return is_read_once &&
           1.0 * problem.groups * problem.n * problem.k * sizeof(typename Shape::B) >= least_bytes;
  }

  static void launch(const Problem& problem, const Schedule& schedule, const Launch& call) {
    const std::optional<CUtensorMap> out = out_map(problem, schedule.splits);
    TmaTensor b = operand("b", problem.b, problem.n, problem);
    const bool streams_b = is_b_streamed(problem, schedule);
    // The narrowest tile comes back for the next 128 bytes soon enough.
    b.is_streamed = streams_b && Shape::columns > 32;
    const TmaTensor a = operand("a", problem.a, problem.m, problem);
    const auto copies_for = [&](Cluster cluster) {
      return ClusterCopies{maps_of<typename Shape::ATile>(a, cluster.columns),
                           maps_of<typename Shape::BTile>(b, cluster.rows), cluster};
    };
    const Parameters parameters{
        .copies = {copies_for(schedule.cluster), schedule.transposes
                                                     ? copies_for(schedule.cluster.transposed())
                                                     : ClusterCopies{}},
        .out = out.value_or(CUtensorMap{}),
        .problem = problem,
        .schedule = schedule,
        .has_out_map = out.has_value(),
        .streams_b = streams_b};
    const Grid grid{.blocks = schedule.clusters * schedule.cluster.blocks(),
                    .threads = Shape::threads,
                    .shared_bytes = sizeof(SharedStorage<Shape>),
                    .uses_pdl = true,
                    .cluster_blocks = schedule.cluster.blocks()};
    gpu::launch<Target, gemm_kernel<Shape>>(grid, call, parameters);
  }
};

/// For `fast_accumulate`.
template <class Config>
using FastGemm = Gemm<Config, true>;

}  // namespace quantkernels::gpu::hopper::gemm
