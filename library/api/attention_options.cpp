#include "api/attention_options.hpp"

#include "dispatch/messages.hpp"

namespace quantkernels::api {

std::string attention_profile_options(const AttentionProblem& problem) {
  const bool is_scaled = problem.scale_mode != AttentionQuantScale::NO_SCALE;
  return formatted(
      "--batch {} --queries {} --keys {} --heads {} --kv-heads {} --head-size {} "
      "--value-size {} --type {} --scale {} --out-type {}{}{}{}",
      problem.batches, problem.queries, problem.keys, problem.heads, problem.kv_heads,
      problem.head_size, problem.value_size, problem.input_type,
      is_scaled ? to_string(problem.scale_mode) : "no_scale", problem.out_type,
      problem.window_right == 0 ? " --causal" : "", problem.is_top_left ? " --top-left" : "",
      problem.lse.data != nullptr ? " --lse" : "");
}

}  // namespace quantkernels::api
