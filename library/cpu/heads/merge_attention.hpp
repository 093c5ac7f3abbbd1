// merge_attention on the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include "base/integers.hpp"
#include "cpu/heads/row.hpp"
#include "cpu/threads.hpp"
#include "formats/chosen_type.hpp"
#include "problem/merge_attention.hpp"

namespace quantkernels::cpu::heads {

template <class Config>
class MergeAttention {
 public:
  using Problem = MergeAttentionProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& launch) {
    constexpr std::int64_t rows_per_item = 64;
    parallel_for(ceil_div(problem.rows, rows_per_item), launch.threads,
                 [&](std::int64_t item, int /*worker*/) {
                   const std::int64_t end = std::min((item + 1) * rows_per_item, problem.rows);
                   for (std::int64_t row = item * rows_per_item; row < end; ++row) {
                     merge(problem, problem.place_of(row));
                   }
                 });
  }

 private:
  static void merge(const Problem& problem, RowPlace place) {
    const float largest = problem.largest_lse(place);
    std::array<float, max_head_size> sums{};
    float total = 0;
    for (const auto& [out, lse] : std::span(problem.parts, problem.part_count)) {
      const float weight = std::exp(*place.in<const float>(lse) - largest);
      if (weight == 0) continue;
      total += weight;
      const auto* values = place.in<const typename Config::Input>(out);
      for (int at = 0; at < problem.size; ++at) sums[at] += weight * static_cast<float>(values[at]);
    }
    with_built_type<float, Fp16, Bf16>(problem.out_type, [&]<class Out>() {
      HeadRow(sums.data(), problem.size)
          .store(place.in<Out>(problem.out), total == 0 ? 0 : 1 / total);
    });
    if (problem.lse.data != nullptr) *place.in<float>(problem.lse) = largest + std::log(total);
  }
};

}  // namespace quantkernels::cpu::heads
