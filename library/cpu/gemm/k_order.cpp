#include "cpu/gemm/k_order.hpp"

#include <algorithm>
#include <array>

#include "base/messages.hpp"

namespace quantkernels::cpu::gemm {

void check_k_order(const GemmProblem& problem) {
  const Indices& order = problem.k_order;
  if (!order.is_present()) return;
  const int lists = order.stride == 0 ? 1 : problem.groups;
  for (int group = 0; group < lists; ++group) {
    // Unused experts are never read.
    if (lists > 1 && problem.rows_of(group).size() == 0) continue;
    for (int k = 0; k < problem.k; ++k) {
      if (const std::int64_t column = order.at(group, k); column < 0 || column >= problem.k) {
        fail(Status::invalid, "k_order[{}{}] is {}; use 0 to {}, the columns of a",
             lists > 1 ? formatted("{}, ", group) : "", k, column, problem.k - 1);
      }
    }
  }
}

void gather_columns(const GemmProblem& problem, int group, int first_row, int rows, int first_k,
                    int depth, std::uint16_t* to) {
  constexpr int at_once = 256;
  std::array<std::int64_t, at_once> offsets;
  for (int done = 0; done < depth; done += at_once) {
    const int count = std::min(at_once, depth - done);
    for (int k = 0; k < count; ++k) {
      offsets[k] = problem.k_order.at(group, first_k + done + k) * problem.a.column_stride;
    }
    for (int row = 0; row < rows; ++row) {
      const auto* const from = problem.a.at<const std::uint16_t>(group, first_row + row, 0);
      for (int k = 0; k < count; ++k) to[row * depth + done + k] = from[offsets[k]];
    }
  }
}

}  // namespace quantkernels::cpu::gemm
