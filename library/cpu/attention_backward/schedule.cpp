#include "cpu/attention_backward/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/integers.hpp"
#include "cpu/attention/keys.hpp"
#include "cpu/attention/sequences.hpp"

namespace quantkernels::cpu::attention_backward {
namespace {

constexpr int task_queries = 4 * block_queries;

std::vector<Chain> chains_of_queries(const AttentionBackwardProblem& problem,
                                     const std::vector<Sequence>& sequences,
                                     const BiasGradient& grad_bias) {
  std::vector<Chain> chains;
  std::map<std::tuple<int, int, int>, std::size_t> numbers;
  for (const Sequence& sequence : sequences) {
    for (int head = 0; head < problem.forward.heads && sequence.queries > 0; ++head) {
      for (int first = 0; first < sequence.queries; first += task_queries) {
        const std::tuple shared{grad_bias.joins_batches ? 0 : sequence.index,
                                grad_bias.joins_heads ? 0 : head, first};
        const auto [entry, is_new] = numbers.try_emplace(shared, chains.size());
        if (is_new) chains.emplace_back();
        const QueryRange queries{first, std::min(first + task_queries, sequence.queries)};
        chains[entry->second].push_back({sequence,
                                         problem.forward.kv_head(head),
                                         head,
                                         1,
                                         queries,
                                         {0, sequence.keys},
                                         true,
                                         false});
      }
    }
  }
  return chains;
}

/// Whether whole groups keep the threads busy enough to beat the seven products.
bool takes_whole_groups(const AttentionBackwardProblem& problem,
                        const std::vector<Sequence>& sequences, int threads) {
  if (problem.grad_bias.joins_batches || problem.grad_bias.joins_heads) return false;
  double all = 0;
  double longest = 0;
  for (const Sequence& sequence : sequences) {
    const double pairs = 1.0 * sequence.queries * sequence.keys;
    all += pairs * problem.forward.kv_heads;
    longest = std::max(longest, pairs);
  }
  const double waves = longest > 0 ? std::ceil(all / longest / threads) : 0;
  return 5 * waves * longest <= 7 * all / threads;
}

}  // namespace

Schedule::Schedule(const AttentionBackwardProblem& problem, int threads) {
  for (int index = 0; index < problem.forward.batches; ++index) {
    sequences.push_back(attention::checked_sequence(problem.forward, index));
  }
  of_rows = chains_of_queries(problem, sequences, {});
  const bool is_whole = takes_whole_groups(problem, sequences, threads);
  if (!is_whole) chains = chains_of_queries(problem, sequences, problem.grad_bias);
  most_rows = task_queries;

  const int group = problem.group();
  for (const Sequence& sequence : sequences) {
    if (sequence.queries == 0 && sequence.keys == 0) continue;
    for (int kv_head = 0; kv_head < problem.forward.kv_heads; ++kv_head) {
      Task task{
          sequence, kv_head, kv_head * group, group, {0, sequence.queries}, {0, sequence.keys},
          is_whole, true};
      if (is_whole) {
        chains.push_back({task});
        most_rows = std::max(most_rows, std::int64_t{group} * sequence.queries);
      }
      for (int first = 0; !is_whole && first < sequence.keys; first += attention::max_tile_keys) {
        task.keys = {first, std::min(first + attention::max_tile_keys, sequence.keys)};
        chains.push_back({task});
      }
    }
  }
}

}  // namespace quantkernels::cpu::attention_backward
