#include "cpu/moe/moe.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <tuple>

#include "base/messages.hpp"
#include "cpu/moe/tokens.hpp"

namespace quantkernels::cpu::moe {
namespace {

/// The GEMM would refuse it too, but only after the steps before it had run.
void check_order(const char* name, const Indices& order, int expert, int columns) {
  for (int k = 0; order.is_present() && k < columns; ++k) {
    if (const std::int64_t column = order.at(expert, k); column < 0 || column >= columns) {
      fail(Status::invalid, "{}[{}, {}] is {}; use 0 to {}", name, expert, k, column, columns - 1);
    }
  }
}

/// A counting sort, which is stable.
void sort_slots(const MoeProblem& problem) {
  std::array<int, QK_MAX_EXPERTS + 1> next_rows{};
  for (int slot = 0; slot < problem.slots(); ++slot) {
    const auto [token, place] = std::div(slot, problem.top_k);
    const int expert = problem.expert_of(token, place);
    if (expert == MoeProblem::bad_row) {
      fail(Status::invalid,
           "expert_ids[{}, {}] is {}, but there are {} experts; use one, or -1 for none", token,
           place, problem.ids.at(token, place), problem.experts);
    }
    if (expert >= 0) ++next_rows[expert + 1];
  }
  for (int expert = 0; expert < problem.experts; ++expert) {
    // A list that the experts share is read even if this one is unused.
    const bool is_used = next_rows[expert + 1] > 0;
    for (const auto& [name, order, columns] :
         {std::tuple{"gate_up_k_order", problem.gate_up_k_order, problem.hidden},
          {"down_k_order", problem.down_k_order, problem.intermediate}}) {
      if (order.stride == 0 ? expert == 0 : is_used) check_order(name, order, expert, columns);
    }
  }
  std::partial_sum(next_rows.begin(), next_rows.end(), next_rows.begin());
  std::copy_n(next_rows.begin(), problem.experts + 1, problem.offsets);
  for (int slot = 0; slot < problem.slots(); ++slot) {
    const int expert = problem.expert_of(slot / problem.top_k, slot % problem.top_k);
    problem.rows_of_slots[slot] = expert >= 0 ? next_rows[expert]++ : MoeProblem::no_row;
  }
}

template <class Result, class Out>
void combine_token(const MoeProblem& problem, int token) {
  constexpr int step = 1024;
  for (int first = 0; first < problem.hidden; first += step) {
    const int count = std::min(step, problem.hidden - first);
    std::array<float, step> sums{};
    for (int place = 0; place < problem.top_k; ++place) {
      const int row = problem.rows_of_slots[token * problem.top_k + place];
      if (row == MoeProblem::no_row) continue;
      const float weight = problem.weights.at(token, place);
      const Result* results = problem.results.address<Result>(row, first);
      for (int at = 0; at < count; ++at) sums[at] += weight * static_cast<float>(results[at]);
    }
    std::transform(sums.begin(), sums.begin() + count, problem.out.address<Out>(token, first),
                   [](float sum) { return round_to<Out>(sum); });
  }
}

}  // namespace

void permute(const MoeProblem& problem, int threads) {
  sort_slots(problem);
  const std::size_t row_bytes = storage_bytes(problem.x_type, problem.hidden);
  for_each_token(problem.tokens, threads, [&](std::int64_t index) {
    const auto token = static_cast<int>(index);
    for (int place = 0; place < problem.top_k; ++place) {
      const int row = problem.rows_of_slots[token * problem.top_k + place];
      if (row == MoeProblem::no_row) continue;
      std::memcpy(problem.permuted + row * problem.permuted_stride,
                  problem.x + token * problem.x_stride, row_bytes);
      for (int column = 0; column < problem.x_scales.columns; ++column) {
        problem.x_scales.copy_one(token, row, column);
      }
    }
  });
}

void combine(const MoeProblem& problem, int threads) {
  with_built_type<float, Fp16, Bf16>(problem.results.type, [&]<class Result>() {
    with_built_type<float, Fp16, Bf16>(problem.out.type, [&]<class Out>() {
      for_each_token(problem.tokens, threads, [&](std::int64_t token) {
        combine_token<Result, Out>(problem, static_cast<int>(token));
      });
    });
  });
}

}  // namespace quantkernels::cpu::moe
