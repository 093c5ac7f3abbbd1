// The host's side of both portable attention kernels: their cost, split-KV and launches.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "gpu/arch/launch.hpp"
#include "gpu/common/split_kv_merge.hpp"
#include "gpu/portable/attention/block.hpp"
#include "planning/attention_cost.hpp"

namespace quantkernels::gpu::portable::attention {

template <class Config>
inline constexpr bool has_dropout = requires { Config::drops; };

/// `Kernel` derives from this, and has:
///
///   static constexpr int resident_blocks = ...;  // On one compute unit
///   static double key_time(const Problem&, const DeviceModel&);  // Of a block, for each key
template <class Kernel, class Config>
class Host {
 public:
  using Problem = AttentionProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (const Refusal refusal = problem.check_no_dropout(); refusal && !has_dropout<Config>)
      return refusal;
    return problem.check_head_sizes(Config::head_size, Config::value_size);
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    constexpr double start_time = 7;
    if (problem.is_empty()) return device.model.launch_time + start_time;
    const double time =
        time_for(problem, device, problem.typical().batches, partitions_for(problem, device));
    return device.model.launch_time + start_time + beside_cache_reads(time, problem, device);
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    if (problem.is_empty() || check(problem, device)) return 0;
    return bytes_for(problem, partitions_for(problem, device));
  }

  static std::size_t max_workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    if (useful_partitions(problem) == 1) return 0;
    const double rows =
        1.0 * problem.batches * problem.queries * problem.heads * useful_partitions(problem);
    return SplitKvWorkspace::bytes(clamped(rows, 0, most_blocks(device)),
                                   clamped(rows, 0, most_partial_rows(device)),
                                   std::min(problem.value_size, +Config::value_size));
  }

  /// Without, it leaves the keys whole.
  static bool needs_workspace(const Problem& /*problem*/) { return false; }

 protected:
  static BlockParameters block_parameters(const Problem& problem, const Launch& call) {
    int partitions = partitions_for(problem, call.device);
    if (bytes_for(problem, partitions) > call.workspace_bytes) partitions = 1;
    const Schedule schedule(problem, Config::queries, Target::chiplets, partitions);
    return {problem,
            schedule,
            {call.workspace, schedule.blocks(), problem.value_size},
            0,
            call.index_error};
  }

  template <auto kernel, class Parameters>
  static void launch_and_merge(Parameters parameters, const Grid& grid, const Launch& call) {
    const Schedule& schedule = parameters.schedule;
    launch_in_parts<Target, kernel>(schedule.blocks(), grid, call, parameters);
    if (schedule.splits()) {
      merge_partitions<Target, Config::value_size, 256, 2, 4>(
          parameters.problem, parameters.workspace, schedule.group(), call);
    }
  }

 private:
  using Target = Config::Target;
  friend Kernel;
  Host() = default;

  /// The partitions may fill the GPU so many times. That bounds the workspace.
  static constexpr int most_fills = 2;

  static int capacity(const DeviceProperties& device) {
    return Kernel::resident_blocks * std::max(device.compute_units, 1);
  }
  static int most_partial_rows(const DeviceProperties& device) {
    return most_fills * capacity(device) * Config::queries;
  }
  /// In a batch that also decodes, most blocks find nothing to do.
  static int most_blocks(const DeviceProperties& device) { return 32 * capacity(device); }

  static int useful_partitions(const Problem& problem) {
    return problem.batch_invariant ? 1 : std::max(problem.keys / Schedule::least_partition_keys, 1);
  }

  static std::int64_t partition_blocks(const Problem& problem) {
    return Schedule::slots(problem, Config::queries) * problem.kv_heads;
  }

  static std::size_t bytes_for(const Problem& problem, int partitions) {
    if (partitions == 1) return 0;
    return SplitKvWorkspace::bytes(partitions * partition_blocks(problem),
                                   partitions * Schedule::tokens(problem) * problem.heads,
                                   problem.value_size);
  }

  static double typical_tiles(const Problem& problem, int sequences) {
    const auto tiles = Schedule::tiles_of(problem, problem.typical().queries, Config::queries);
    return 1.0 * sequences * problem.kv_heads * static_cast<double>(tiles);
  }

  static int most_partitions(const Problem& problem, const DeviceProperties& device) {
    const std::int64_t tokens = std::max<std::int64_t>(Schedule::tokens(problem), 1);
    const int most =
        clamped(most_partial_rows(device) / problem.heads / tokens, 1, useful_partitions(problem));
    return most == 1 ? 1 : clamped(most_blocks(device) / partition_blocks(problem), 1, most);
  }

  /// The fastest of the counts that give each compute unit the same number of blocks.
  static int partitions_for(const Problem& problem, const DeviceProperties& device) {
    const int most = most_partitions(problem, device);
    if (most == 1) return 1;
    const int sequences = problem.typical().batches;
    // Lengths on the device may as well leave all the work in one sequence.
    const int fewest = problem.has_key_lengths() ? 1 : sequences;
    const auto time_with = [&](int partitions) {
      return time_for(problem, device, sequences, partitions) +
             time_for(problem, device, fewest, partitions);
    };
    const double to_fill = device.compute_units / typical_tiles(problem, sequences);
    std::pair best = std::min(std::pair{time_with(1), 1}, {time_with(most), most});
    for (int each = 1; each <= most_fills * Kernel::resident_blocks; ++each) {
      const int partitions = clamped(each * to_fill, 1, most);
      best = std::min(best, {time_with(partitions), partitions});
    }
    return best.second;
  }

  /// Microseconds for so many typical sequences.
  static double time_for(const Problem& problem, const DeviceProperties& device, int sequences,
                         int partitions) {
    const int queries = problem.typical().queries;
    const double tiles_per_unit =
        typical_tiles(problem, sequences) / std::max(device.compute_units, 1);
    // A single wave of tiles lasts as long as its longest.
    const int span = ceil_div(Config::queries, problem.heads / problem.kv_heads);
    const int end = tiles_per_unit > 1 ? std::min((queries + span) / 2, queries) : queries;
    const int keys = round_up(ceil_div(typical_keys(problem, span, end), partitions), Config::keys);
    // A block that has its compute unit to itself hides less latency.
    const double waves =
        std::max(std::ceil(tiles_per_unit * partitions), (1 + Kernel::resident_blocks) / 2.0);
    // Loading the queries and storing the output take about as long as 64 more keys.
    const double time = waves * (keys + 64) * Kernel::key_time(problem, device.model);
    if (partitions == 1) return time;

    constexpr double merge_time = 6;
    const double partial_bytes = 1.0 * sequences * queries * problem.heads * partitions *
                                 SplitKvWorkspace::row_bytes(problem.value_size);
    return time + merge_time + 2 * partial_bytes / device.dram_rate();
  }
};

}  // namespace quantkernels::gpu::portable::attention
