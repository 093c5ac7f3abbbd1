// Split-KV attention for a few queries of each sequence, which is bound by reading the KV cache,
// and for any number past head size 256, as in MLA. For any GPU, at any size and alignment.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/arch/launch.hpp"
#include "gpu/arch/matrix.hpp"
#include "gpu/common/split_kv_merge.hpp"
#include "gpu/portable/decode/kernel.hpp"
#include "planning/attention_cost.hpp"

namespace quantkernels::gpu::portable::decode {

template <class Config>
class Decode {
  using Target = Config::Target;
  using Instruction = Config::Instruction;
  using Cache = Config::Value;
  using Shape = BlockShape<Target, Cache, Instruction, Config::head_size, Config::keys,
                           Config::waves, Config::stages>;

 public:
  using Problem = AttentionProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (const Refusal refusal = problem.check_no_dropout()) return refusal;
    if (const Refusal refusal = problem.check_head_sizes(Shape::head_size, Shape::value_size)) {
      return refusal;
    }
    if (Shape::is_mla && !problem.values_are_keys()) {
      return refuse("v is not a view of k's first columns, which this instance needs");
    }
    if (!problem.is_empty() && group_of(problem) * problem.queries > 1 << 30) {
      return refuse(
          "{} queries of {} heads share a key head, which is over 2^30 rows; split the call",
          problem.queries, group_of(problem));
    }
    return {};
  }

  /// Prefill is for other kernels wherever there is one. A sequence's bits are invariant only if it
  /// comes here whether or not others in its batch are prefilling.
  static Tier tier(const Problem& problem) {
    if (problem.queries > max_decode_queries) return Tier::fallback;
    return problem.batch_invariant ? Tier::preferred : Tier::ordinary;
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    constexpr double start_time = 4.5;
    constexpr double merge_row_time = 0.4;  // Every block has its own copy of a tile's rows.
    constexpr double row_tile_time = 2;
    constexpr double l2_efficiency = 0.74;
    constexpr double matrix_efficiency = 0.19;
    constexpr double vector_efficiency = 0.197;
    const DeviceModel& model = device.model;
    if (problem.is_empty()) return model.launch_time + start_time;

    const double flop_rate = Instruction::has_matrix_unit ? matrix_efficiency * model.matrix_rate
                                                          : vector_efficiency * model.vector_rate();
    const double key_time =
        sizeof(typename Shape::Stage) / (Shape::keys * l2_efficiency * model.l2_rate()) +
        2.0 * Shape::rows * (Shape::head_size + Shape::value_size) / flop_rate;
    const TypicalSizes typical = problem.typical();
    const int queries = Schedule::typical_queries(problem);
    const double row_tiles = 1.0 * typical.batches * problem.kv_heads *
                             ceil_div(group_of(problem) * queries, Shape::rows);
    const KeyRange live = problem.live_keys(problem.sequence_like(queries, typical.keys));
    const double tile_time = row_tile_time + (live.end - live.begin) * key_time;
    const double rows = std::min<double>(1.0 * group_of(problem) * queries, Shape::rows);
    return model.launch_time + start_time + rows * merge_row_time +
           beside_cache_reads(row_tiles * tile_time / device.compute_units, problem, device);
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    if (problem.is_empty() || check(problem, device)) return 0;
    const Schedule schedule = schedule_of(problem, device);
    if (!schedule.splits()) return 0;
    return SplitKvWorkspace::bytes(schedule.blocks, schedule.partial_rows, problem.value_size);
  }

  static std::size_t max_workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    if (problem.is_empty() || (Shape::is_mla && !problem.values_are_keys())) return 0;
    return Schedule::max_workspace_bytes(problem, sizes_on(device));
  }

  static void run(const Problem& problem, const Launch& call) {
    constexpr int chunk = 16 / sizeof(Cache);
    const Schedule schedule = schedule_of(problem, call.device);
    Parameters parameters{
        .problem = problem,
        .schedule = schedule,
        .workspace = {call.workspace, schedule.blocks, problem.value_size},
        .first_block = 0,
        .has_aligned_queries =
            problem.q.has_aligned_vectors(problem.input_type, problem.head_size, 8),
        .has_aligned_cache =
            problem.k.has_aligned_vectors(problem.value_type, problem.head_size, chunk) &&
            (Shape::is_mla ||
             problem.v.has_aligned_vectors(problem.value_type, problem.value_size, chunk)),
        .reads_cache_once = group_of(problem) * Schedule::typical_queries(problem) <= Shape::rows,
        .has_fine_scales = problem.has_fine_scales(),
        .has_only_kv_lengths = problem.has_only_kv_lengths(),
        .index_error = call.index_error};
    // With PDL the blocks are placed among the previous kernel's registers. In a full grid they
    // would leave gaps too small for the last ones, which would then run after all the others.
    const bool has_room = 2 * schedule.blocks <= sizes_on(call.device).resident_blocks;
    launch_in_parts<Target, decode_kernel<Shape>>(schedule.blocks + checking_blocks<Shape>(problem),
                                                  {.threads = Shape::threads,
                                                   .shared_bytes = sizeof(typename Shape::Shared),
                                                   .uses_pdl = has_room},
                                                  call, parameters);
    if (schedule.splits()) {
      merge_partitions<Target, Shape::value_size, std::max(Shape::value_size / 2, 64)>(
          problem, parameters.workspace, schedule.group, call);
    }
  }

 private:
  static std::int64_t group_of(const Problem& problem) { return problem.heads / problem.kv_heads; }

  static KernelSizes sizes_on(const DeviceProperties& device) {
    return {Shape::rows, Shape::keys, Shape::value_size,
            Shape::resident_blocks * std::max(device.compute_units, 1)};
  }
  static Schedule schedule_of(const Problem& problem, const DeviceProperties& device) {
    return {problem, sizes_on(device)};
  }
};

}  // namespace quantkernels::gpu::portable::decode
