#include "gpu/hopper/gemm/plan.hpp"

#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <tuple>
#include <type_traits>

#include "gpu/hopper/gemm/cost.hpp"

namespace quantkernels::gpu::hopper::gemm {
namespace {

Plan search(Tile tile, const GemmProblem& problem, const DeviceProperties& device) {
  const CostModel model(tile, problem, device);
  Candidate best{};
  SharedLayout best_layout{};
  double least = HUGE_VAL;
  for_each_candidate(tile, problem, device, [&](const Candidate& candidate) {
    const auto layout = layout_of(tile, problem, device, candidate);
    const double time = layout ? model.microseconds(candidate, *layout) : HUGE_VAL;
    if (time < least) std::tie(least, best, best_layout) = std::tie(time, candidate, *layout);
  });
  if (least == HUGE_VAL) {
    throw Error(Status::unsupported,
                "a tile of " + std::to_string(tile.rows) + " by " + std::to_string(tile.columns) +
                    " is too large for shared memory; give its row fewer rows");
  }
  return {schedule_of(tile, problem, device, best), best_layout, least};
}

}  // namespace

// A search takes microseconds, and a model repeats a few shapes, so each thread keeps its latest.
Plan plan_of(Tile tile, const GemmProblem& problem, const DeviceProperties& device) {
  const auto key = std::tuple(tile, problem.groups, problem.m, problem.n, problem.k,
                              problem.out_type, problem.bias_type, problem.activation, problem.gate,
                              problem.has_group_offsets, problem.has_row_counts,
                              problem.has_k_offsets, problem.accumulate, problem.batch_invariant,
                              device.compute_units, device.model.dram_rate, device.model.l2_bytes);
  using Key = std::remove_const_t<decltype(key)>;
  struct Entry {
    Key key;
    Plan plan;
  };
  constexpr int index_bits = 7;
  // It has no destructor, so a call from that of a static object finds it whole.
  thread_local std::array<Entry, 1 << index_bits> latest{};
  static_assert(std::is_trivially_destructible_v<Entry>);
  std::uint64_t hash = 0;
  for (const int part :
       {tile.rows, tile.columns, static_cast<int>(tile.accumulation), tile.operand_bytes,
        tile.weight_bits, problem.groups, problem.m, problem.n, problem.k,
        static_cast<int>(problem.out_type), static_cast<int>(problem.gate)}) {
    hash = (hash + part) * 0x9E3779B97F4A7C15U;
  }
  Entry& entry = latest[hash >> (64 - index_bits)];
  if (entry.key != key) entry = {key, search(tile, problem, device)};
  return entry.plan;
}

}  // namespace quantkernels::gpu::hopper::gemm
