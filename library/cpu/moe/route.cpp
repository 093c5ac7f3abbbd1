#include "cpu/moe/route.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "cpu/moe/tokens.hpp"

namespace quantkernels::cpu::moe {
namespace {

class Scores {
 public:
  Scores(Scoring scoring, std::span<const float> logits) : scoring_(scoring) {
    if (scoring != Scoring::softmax) return;
    largest_ = std::ranges::max(logits);
    for (const float logit : logits) total_ += std::exp(logit - largest_);
  }

  float operator()(float logit) const {
    if (scoring_ == Scoring::sigmoid) return 1 / (1 + std::exp(-logit));
    return std::exp(logit - largest_) / static_cast<float>(total_);
  }

 private:
  Scoring scoring_;
  float largest_ = 0;
  double total_ = 0;
};

using Ranking = std::array<std::int16_t, QK_MAX_EXPERTS>;

/// The indices of the priorities. The first `count` are in order: highest first, then lowest index.
Ranking ranked(std::span<const Priority> priorities, int count) {
  Ranking order;
  const std::span all(order.begin(), priorities.size());
  std::iota(all.begin(), all.end(), 0);
  std::ranges::partial_sort(all, all.begin() + count, [&](int a, int b) {
    return priorities[a] != priorities[b] ? priorities[a] > priorities[b] : a < b;
  });
  return order;
}

void exclude_lesser_groups(const RouteProblem& problem, std::span<Priority> priorities) {
  std::array<Priority, QK_MAX_EXPERT_GROUPS> of_groups{};
  for (int group = 0; group < problem.groups; ++group) {
    of_groups[group] = problem.group_priority(priorities.data(), group);
  }
  const Ranking groups = ranked(std::span(of_groups).first(problem.groups), problem.top_groups);
  const std::size_t size = problem.group_size();
  for (int place = problem.top_groups; place < problem.groups; ++place) {
    std::ranges::fill(priorities.subspan(groups[place] * size, size), excluded);
  }
}

void route_token(const RouteProblem& problem, std::int64_t token) {
  std::array<float, QK_MAX_EXPERTS> logits;
  for (int expert = 0; expert < problem.experts; ++expert) {
    logits[expert] = problem.logits.at(token, expert);
  }
  const Scores score_of(problem.scoring, std::span(logits).first(problem.experts));

  std::array<Priority, QK_MAX_EXPERTS> storage;
  const std::span priorities(storage.begin(), problem.experts);
  for (int expert = 0; expert < problem.experts; ++expert) {
    priorities[expert] = problem.priority(expert, logits[expert], score_of);
  }
  if (problem.groups > 0) exclude_lesser_groups(problem, priorities);

  const Ranking experts = ranked(priorities, problem.top_k);
  const auto score_at = [&](int place) {
    return RouteProblem::shown_score(score_of(logits[experts[place]]), priorities[experts[place]]);
  };
  float total = 0;
  for (int place = 0; place < problem.top_k; ++place) total += score_at(place);
  for (int place = 0; place < problem.top_k; ++place) {
    problem.store(token, place, experts[place], score_at(place), total);
  }
}

}  // namespace

void route(const RouteProblem& problem, int threads) {
  for_each_token(problem.tokens, threads, [&](std::int64_t token) { route_token(problem, token); });
}

}  // namespace quantkernels::cpu::moe
