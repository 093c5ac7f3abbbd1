// Divides attention's backward pass into tasks that threads can take in any order.
//
// Blocks of queries and tiles of keys lie on a fixed grid, and each gradient sums them in order. So
// the bits are the same whether one task finds all of a GQA group's gradients, in five products, or
// separate tasks find the queries' and the keys', in seven.
#pragma once

#include <vector>

#include "problem/attention_backward.hpp"

namespace quantkernels::cpu::attention_backward {

inline constexpr int block_queries = 96;

/// Some queries of some heads of one GQA group, against some keys.
struct Task {
  Sequence sequence;
  int kv_head;
  int first_head;
  int heads;
  QueryRange queries;
  KeyRange keys;
  bool finds_queries;  ///< Their gradient and the bias's. Then it has all the keys.
  bool finds_keys;     ///< Those of k and v. Then it has all the group's queries.
};

/// Tasks that one thread takes in turn, since they add to the same elements of the bias's gradient.
using Chain = std::vector<Task>;

struct Schedule {
  /// Throws if a length or an offset is out of range.
  Schedule(const AttentionBackwardProblem& problem, int threads);

  std::vector<Sequence> sequences;
  std::vector<Chain> of_rows;  ///< Between them these have each row once, for the statistics.
  std::vector<Chain> chains;
  std::int64_t most_rows = 0;  ///< Of a task that finds the queries' gradient
};

}  // namespace quantkernels::cpu::attention_backward
