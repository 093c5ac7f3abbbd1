// Turns route's arguments into a RouteProblem.
#include "problem/route.hpp"

#include <array>
#include <cmath>

#include "api/core/operation.hpp"
#include "api/moe/checks.hpp"

namespace quantkernels::api::moe {
namespace {

/// Returns how many experts a token may choose from.
std::int64_t check_groups(const qk_route_args& args, std::int64_t experts) {
  if (args.groups == 0 && args.top_groups == 0) return experts;
  if (args.top_groups < 1 || args.top_groups > args.groups) {
    fail(Status::invalid,
         "top_groups is {} and groups is {}; give both, with top_groups from 1 to groups",
         args.top_groups, args.groups);
  }
  if (args.groups > QK_MAX_EXPERT_GROUPS) {
    fail(Status::unsupported, "groups is {}; use at most {}", args.groups, QK_MAX_EXPERT_GROUPS);
  }
  if (experts % args.groups != 0) {
    fail(Status::invalid, "groups is {}, which does not divide {} experts", args.groups, experts);
  }
  return experts / args.groups * args.top_groups;
}

struct Route {
  using Args = qk_route_args;
  using Problem = RouteProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    require_zero("reserved", args.reserved);
    const Argument logits("logits", args.logits);
    const Argument ids("expert_ids", args.expert_ids);
    const Argument weights("expert_weights", args.expert_weights);
    const Argument bias("bias", args.bias);

    logits.require_present();
    logits.require_rank(2, "[tokens, experts]");
    logits.require_adjacent_last_axis();
    const std::int64_t experts = logits.size(1);
    check_expert_count(logits, experts);
    check_routing(ids, weights, logits);
    if (const std::int64_t choices = check_groups(args, experts); ids.size(1) > choices) {
      fail(Status::invalid, "top k is {}, but a token has only {} experts to choose from",
           ids.size(1), choices);
    }
    if (bias.is_present()) bias.require_shape(std::array{experts}, "one for each expert");
    if (args.scoring != QK_SCORING_SOFTMAX && args.scoring != QK_SCORING_SIGMOID) {
      fail(Status::invalid, "scoring is {}; use a QK_SCORING_* value", args.scoring);
    }
    if (!std::isfinite(args.scale) || args.scale < 0) {
      fail(Status::invalid, "scale is {}; use a positive finite number, or 0 for 1", args.scale);
    }
    memory.reads({logits, bias});
    memory.writes({ids, weights});

    return {.tokens = logits.size(0),
            .experts = static_cast<int>(experts),
            .top_k = static_cast<int>(ids.size(1)),
            .groups = static_cast<int>(args.groups),
            .top_groups = static_cast<int>(args.top_groups),
            .scoring = static_cast<Scoring>(args.scoring),
            .renormalize = args.renormalize != 0,
            .scale = args.scale != 0 ? args.scale : 1,
            .logits = real_table(logits),
            .bias = bias.is_present() ? real_table(bias) : RealTable{},
            .weights = real_table(weights),
            .ids = ids.data(),
            .id_stride = ids.stride(0),
            .id_column_stride = ids.stride(1),
            .id_type = ids.dtype()};
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    return formatted("--tokens {} --experts {} --top-k {} --type {}{}", problem.tokens,
                     problem.experts, problem.top_k, problem.logits.type,
                     flag_for("--bias", problem.bias.is_present()));
  }
};

}  // namespace
}  // namespace quantkernels::api::moe

QK_DEFINE_ENTRY_POINTS(route, moe::Route)
