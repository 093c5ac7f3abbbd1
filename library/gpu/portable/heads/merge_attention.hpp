// merge_attention on any GPU.
#pragma once

#include <cstdint>
#include <numbers>

#include "formats/chosen_type.hpp"
#include "gpu/arch/exponential.hpp"
#include "gpu/common/pdl.hpp"
#include "gpu/portable/heads/fragment.hpp"
#include "problem/merge_attention.hpp"

namespace quantkernels::gpu::portable::heads {

inline constexpr int merge_threads = 256;

struct MergeParameters {
  std::int64_t first_block;
  RowLanes lanes;
  MergeAttentionProblem problem;
};

template <class Config>
__global__ void __launch_bounds__(merge_threads) merge_rows(const MergeParameters parameters) {
  const MergeAttentionProblem& problem = parameters.problem;
  const RowLanes lanes = parameters.lanes;
  const std::int64_t row =
      (parameters.first_block + block_index()) * (merge_threads >> lanes.shift) + lanes.row();
  const RowPlace place = problem.place_of(row < problem.rows ? row : 0);
  const int column = lanes.column();
  const int columns = row < problem.rows ? problem.size - column : 0;
  pdl_wait_and_release();

  // Each part is read while the one before it is added, and the first while the LSEs are.
  using Input = typename Config::Input;
  const auto read = [&](int part) {
    return StoredVector<Input>::read(place.in<const Input>(problem.parts[part].out) + column, 0,
                                     columns);
  };
  StoredVector<Input> next = read(0);
  const float largest = columns > 0 ? problem.largest_lse(place) : 0.0F;
  RowVector<> sums{};
  float total = 0;
  for (int part = 0; columns > 0 && part < problem.part_count; ++part) {
    const StoredVector<Input> stored = next;
    if (part + 1 < problem.part_count) next = read(part + 1);
    const float lse = *place.in<const float>(problem.parts[part].lse);
    const float weight = fast_exp2((lse - largest) * std::numbers::log2e_v<float>);
    if (weight == 0) continue;
    total += weight;
    const RowVector<> values = stored.widened();
    QK_UNROLL for (int at = 0; at < vector_size; ++at) sums.at[at] += weight * values.at[at];
  }

  // The LSE may replace a part's, which all of a row's lanes read.
  block_barrier();
  if (columns <= 0) return;
  with_built_type<float, Fp16, Bf16>(problem.out_type, [&]<class Out>() {
    store_vector(place.in<Out>(problem.out) + column, sums, columns, total == 0 ? 0 : 1 / total);
  });
  if (problem.lse.data != nullptr && column == 0) {
    *place.in<float>(problem.lse) = largest + fast_log2(total) * std::numbers::ln2_v<float>;
  }
}

template <class Config>
struct MergeAttention {
  using Problem = MergeAttentionProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& call) {
    MergeParameters parameters{0, RowLanes(problem.size), problem};
    launch_blocks<typename Config::Target, merge_rows<Config>>(
        ceil_div(problem.rows, merge_threads >> parameters.lanes.shift), merge_threads, call,
        parameters);
  }
};

}  // namespace quantkernels::gpu::portable::heads
