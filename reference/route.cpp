#include "reference/route.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "reference/random.hpp"

namespace quantkernels::reference {
namespace {

Row scores_of(Row logits, Scoring scoring) {
  double total = 0;
  const double largest = std::ranges::max(logits);
  for (const double logit : logits) total += std::exp(logit - largest);
  for (double& each : logits) {
    each =
        scoring == Scoring::sigmoid ? 1 / (1 + std::exp(-each)) : std::exp(each - largest) / total;
  }
  return logits;
}

struct Choice {
  std::vector<int> best;
  double margin = HUGE_VAL;  ///< The least gap that decided it, ties aside
};

Choice top_of(const Row& values, std::vector<int> candidates, std::int64_t count) {
  std::ranges::stable_sort(candidates, std::greater(), [&](int index) { return values[index]; });
  Choice choice{{candidates.begin(), candidates.begin() + count}};
  for (std::int64_t place = 1; place <= count && place < std::ssize(candidates); ++place) {
    const double gap = values[candidates[place - 1]] - values[candidates[place]];
    if (gap > 0) choice.margin = std::min(choice.margin, gap);
  }
  return choice;
}

std::vector<int> all_below(std::int64_t count) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Choice choose(const RouteCase& problem, const Row& values) {
  std::vector<int> candidates = all_below(problem.experts);
  if (problem.groups == 0) return top_of(values, candidates, problem.top_k);

  const std::int64_t size = problem.experts / problem.groups;
  Row of_groups;
  for (auto first = values.begin(); first != values.end(); first += size) {
    Row group(first, first + size);
    std::ranges::sort(group, std::greater());
    of_groups.push_back(group[0] + (problem.has_bias && size > 1 ? group[1] : 0));
  }
  const Choice groups = top_of(of_groups, all_below(problem.groups), problem.top_groups);
  std::erase_if(candidates,
                [&](int expert) { return std::ranges::count(groups.best, expert / size) == 0; });
  Choice choice = top_of(values, candidates, problem.top_k);
  choice.margin = std::min(choice.margin, groups.margin);
  return choice;
}

}  // namespace

RouteTrial::RouteTrial(const RouteCase& problem)
    : problem(problem),
      logits{problem.type, {problem.tokens, problem.experts}},
      bias{problem.has_bias ? DType::fp32 : DType::none, {problem.experts}},
      ids{problem.id_type, {problem.tokens, problem.top_k}},
      weights{problem.weight_type, ids.shape} {}

void RouteTrial::draw() {
  logits.contents = random_tensor(logits.dtype, logits.shape, problem.seed, {.spread = 2});
  bias.draw_between(problem.seed + 1, -0.2, 0.2);
  ids.poison();
  weights.poison();
}

RouteArgs RouteTrial::args(const Placer& placer) const {
  return {.logits = placer(logits, false),
          .expert_ids = placer(ids, true),
          .expert_weights = placer(weights, true),
          .scoring = problem.scoring,
          .renormalize = problem.renormalize,
          .bias = placer(bias, false),
          .groups = problem.groups,
          .top_groups = problem.top_groups,
          .scale = problem.scale};
}

Accuracy RouteTrial::check(std::span<const HostTensor> written) const {
  RoundingCheck check;
  for (std::int64_t token = 0; token < problem.tokens && problem.top_k > 0; ++token) {
    Row values = row_of(logits.contents, token);
    const Row scores = scores_of(values, problem.scoring);
    for (std::int64_t expert = 0; problem.has_bias && expert < problem.experts; ++expert) {
      values[expert] = scores[expert] + bias.contents.get(expert);
    }
    const auto [experts, margin] = choose(problem, values);
    if (problem.has_bias && margin < 1e-6) continue;

    Row want;
    for (const int expert : experts) {
      check.require_near("an id of token " + std::to_string(token),
                         written[0].at({token, std::ssize(want)}), expert, 0);
      want.push_back(scores[expert]);
    }
    const double total = problem.renormalize ? std::accumulate(want.begin(), want.end(), 0.0) : 1;
    for (double& weight : want) weight *= (problem.scale != 0 ? problem.scale : 1) / total;
    check.require_row("expert_weights", written[1], token, want, 1e-5 * largest_size(want));
  }
  return check.result();
}

}  // namespace quantkernels::reference
