#include "reference/merge_attention.hpp"

#include <algorithm>
#include <cmath>

#include "reference/random.hpp"

namespace quantkernels::reference {
namespace {

std::int64_t row_count(const MergeCase& problem) {
  return std::max<std::int64_t>(problem.batches, 1) * problem.tokens * problem.heads;
}

std::int64_t lse_index(const MergeCase& problem, std::int64_t row) {
  const std::int64_t token = row / problem.heads;
  return (token / problem.tokens * problem.heads + row % problem.heads) * problem.tokens +
         token % problem.tokens;
}

}  // namespace

MergeTrial::MergeTrial(const MergeCase& described) : problem(described) {
  const auto& [parts, batches, tokens, heads, size, type, out_type, wants_lse, typical, seed] =
      problem;
  const Dims lse_shape = batches == 0 ? Dims{heads, tokens} : Dims{batches, heads, tokens};
  out = {out_type, batches == 0 ? Dims{tokens, heads, size} : Dims{batches, tokens, heads, size}};
  if (wants_lse) lse = {DType::fp32, lse_shape};
  // One past the limit is enough to be refused.
  const std::int64_t count = std::min<std::int64_t>(parts, QK_MAX_ATTENTION_PARTS + 1);
  part_outs.assign(count, {type, out.shape});
  part_lses.assign(count, {DType::fp32, lse_shape});
}

void MergeTrial::draw() {
  Random random(problem.seed);
  const std::vector<float> nans(problem.size, NAN);
  for (std::size_t part = 0; part < part_outs.size(); ++part) {
    part_outs[part].draw_normal(random.bits());
    part_lses[part].draw_normal(random.bits(), problem.typical_lse);
    for (std::int64_t row = 0; row < row_count(problem); row += random.between(1, 9)) {
      part_lses[part].contents.set(lse_index(problem, row), -INFINITY);
      part_outs[part].contents.write(row * problem.size, nans);
    }
  }
  out.poison();
  lse.poison();
}

MergeAttentionArgs MergeTrial::args(const Placer& place) const {
  MergeAttentionArgs args{.out = place(out, true), .lse = place(lse, true)};
  for (std::size_t part = 0; part < part_outs.size(); ++part) {
    args.parts.emplace_back(place(part_outs[part], false), place(part_lses[part], false));
  }
  return args;
}

Accuracy MergeTrial::check(std::span<const HostTensor> written) const {
  RoundingCheck check;
  for (std::int64_t row = 0; row < row_count(problem); ++row) {
    const std::int64_t index = lse_index(problem, row);
    Row want(problem.size);
    double total = 0;
    for (std::size_t part = 0; part < part_outs.size(); ++part) {
      const double weight = std::exp(part_lses[part].contents.get(index) - problem.typical_lse);
      if (weight == 0) continue;
      const Row values = row_of(part_outs[part].contents, row);
      for (std::int64_t at = 0; at < problem.size; ++at) want[at] += weight * values[at];
      total += weight;
    }
    for (double& value : want) value = total == 0 ? 0 : value / total;
    check.require_row("out", written[0], row, want, 1e-5);
    if (!problem.wants_lse) continue;
    check.require_near("lse " + std::to_string(index), written[1].get(index),
                       problem.typical_lse + std::log(total),
                       1e-5 + 2e-7 * std::abs(problem.typical_lse));
  }
  return check.result();
}

}  // namespace quantkernels::reference
