// route on any GPU. A wave takes a token, and each lane every wave_size-th of its experts.
#pragma once

#include <cstdint>
#include <numbers>

#include "base/integers.hpp"
#include "gpu/arch/exponential.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/common/pdl.hpp"
#include "problem/route.hpp"

namespace quantkernels::gpu::portable::moe {

inline constexpr int tokens_per_block = 4;

struct RouteParameters {
  std::int64_t first_block;
  RouteProblem problem;
};

/// The whole wave makes each call.
template <int wave_size>
class TokenRouter {
 public:
  struct Shared {
    Priority priorities[QK_MAX_EXPERTS];
    std::int16_t chosen[QK_MAX_EXPERTS];
  };

  QK_DEVICE TokenRouter(const RouteProblem& problem, std::int64_t token, Shared& shared)
      : problem_(problem), token_(token), shared_(shared) {}

  QK_DEVICE void prioritize() {
    if (problem_.scoring == Scoring::softmax) {
      Priority largest = excluded;
      each(problem_.experts,
           [&](int expert) { largest = larger(largest, priority_of(logit(expert))); });
      largest_ = value_of(highest(largest));
      float total = 0;
      each(problem_.experts, [&](int expert) { total += exp(logit(expert) - largest_); });
      total_ = sum(total);
    }
    each(problem_.experts, [&](int expert) {
      shared_.priorities[expert] =
          problem_.priority(expert, logit(expert), [&](float logit) { return score_of(logit); });
    });
  }

  /// The whole block calls it.
  QK_DEVICE void exclude_lesser_groups() {
    block_barrier();
    const Priority own =
        lane() < problem_.groups ? problem_.group_priority(shared_.priorities, lane()) : excluded;
    block_barrier();
    std::uint32_t chosen = 0;
    for (int place = 0; place < problem_.top_groups; ++place) {
      const bool is_taken = lane() < problem_.groups && (chosen >> lane() & 1) != 0;
      chosen |= 1U << best_index(is_taken ? excluded : own, lane());
    }
    each(problem_.experts, [&](int expert) {
      if ((chosen >> expert / problem_.group_size() & 1) == 0)
        shared_.priorities[expert] = excluded;
    });
  }

  /// Each round takes the best of the experts that come after the previous round's.
  QK_DEVICE void choose() {
    std::uint64_t previous = ~std::uint64_t{0};
    for (int place = 0; place < problem_.top_k; ++place) {
      std::uint64_t best = 0;
      each(problem_.experts, [&](int expert) {
        const std::uint64_t standing = standing_of(shared_.priorities[expert], expert);
        if (standing < previous && standing > best) best = standing;
      });
      const auto own = static_cast<Priority>(best >> 32);
      const int expert = best_index(own, QK_MAX_EXPERTS - static_cast<int>(best));
      previous = standing_of(highest(own), expert);
      if (lane() == place % wave_size) shared_.chosen[place] = static_cast<std::int16_t>(expert);
    }
  }

  /// Follows a barrier, since a lane reads the priorities of others' experts.
  QK_DEVICE void store() const {
    const auto score_at = [&](int place) {
      const int expert = shared_.chosen[place];
      return RouteProblem::shown_score(score_of(logit(expert)), shared_.priorities[expert]);
    };
    float total = 0;
    each(problem_.top_k, [&](int place) { total += score_at(place); });
    total = sum(total);
    each(problem_.top_k, [&](int place) {
      problem_.store(token_, place, shared_.chosen[place], score_at(place), total);
    });
  }

 private:
  QK_DEVICE static int lane() { return thread_index() % wave_size; }

  template <class Body>
  QK_DEVICE static void each(int count, const Body& body) {
    for (int index = lane(); index < count; index += wave_size) body(index);
  }

  QK_DEVICE static std::uint32_t highest(std::uint32_t value) {
    return largest_in_lanes<wave_size>(value, wave_size);
  }

  QK_DEVICE static float sum(float value) {
    QK_UNROLL for (int mask = 1; mask < wave_size; mask *= 2) value += shuffle_xor(value, mask);
    return value;
  }

  /// The lowest index among the lanes with the highest priority.
  QK_DEVICE static int best_index(Priority priority, int index) {
    const bool is_best = priority == highest(priority);
    return QK_MAX_EXPERTS - static_cast<int>(highest(is_best ? QK_MAX_EXPERTS - index : 0));
  }

  /// Higher for the expert that is chosen sooner.
  QK_DEVICE static std::uint64_t standing_of(Priority priority, int expert) {
    return std::uint64_t{priority} << 32 | static_cast<std::uint32_t>(QK_MAX_EXPERTS - expert);
  }

  QK_DEVICE static float exp(float x) { return fast_exp2(x * std::numbers::log2e_v<float>); }
  QK_DEVICE float logit(int expert) const { return problem_.logits.at(token_, expert); }
  QK_DEVICE float score_of(float logit) const {
    return problem_.scoring == Scoring::sigmoid ? 1 / (1 + exp(-logit))
                                                : exp(logit - largest_) / total_;
  }

  const RouteProblem& problem_;
  std::int64_t token_;
  Shared& shared_;
  float largest_ = 0;
  float total_ = 0;
};

template <class Target>
__global__ void __launch_bounds__(tokens_per_block* Target::wave_size)
    route_kernel(const RouteParameters parameters) {
  using Router = TokenRouter<Target::wave_size>;
  __shared__ typename Router::Shared shared[tokens_per_block];
  const RouteProblem& problem = parameters.problem;
  const int wave = thread_index() / Target::wave_size;
  const std::int64_t token = (parameters.first_block + block_index()) * tokens_per_block + wave;
  // A spare wave keeps to the barriers by routing the first token again.
  Router router(problem, token < problem.tokens ? token : 0, shared[wave]);
  pdl_wait_and_release();

  router.prioritize();
  if (problem.groups > 0) router.exclude_lesser_groups();
  router.choose();
  block_barrier();
  if (token < problem.tokens) router.store();
}

template <class Config>
struct Route {
  using Problem = RouteProblem;
  using Target = typename Config::Target;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& call) {
    RouteParameters parameters{0, problem};
    launch_blocks<Target, route_kernel<Target>>(ceil_div(problem.tokens, tokens_per_block),
                                                tokens_per_block * Target::wave_size, call,
                                                parameters);
  }
};

}  // namespace quantkernels::gpu::portable::moe
