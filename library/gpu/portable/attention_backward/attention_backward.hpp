// Attention's backward pass for any GPU, with every option, by MMAs or dot products.
#pragma once

#include <cstddef>

#include "gpu/arch/launch.hpp"
#include "gpu/portable/attention_backward/finish.hpp"
#include "gpu/portable/attention_backward/kernels.hpp"

namespace quantkernels::gpu::portable::attention_backward {

template <class Config>
class AttentionBackward {
 public:
  using Problem = AttentionBackwardProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    return problem.forward.check_head_sizes(Config::head_size, Config::value_size);
  }

  /// Instances differ only in how far they pad the heads.
  static double cost(const Problem& problem, const DeviceProperties& device) {
    const AttentionProblem& forward = problem.forward;
    const TypicalSizes sizes = forward.typical();
    const double pairs = 1.0 * sizes.batches * forward.heads * sizes.queries * sizes.keys;
    const double flops = (pairs + 1) * (8 * Config::head_size + 6 * Config::value_size);
    return 2 * device.model.launch_time +
           flops / (device.compute_units * device.model.vector_rate());
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& /*device*/) {
    return problem.workspace_bytes();
  }

  static void run(const Problem& problem, const Launch& call) {
    const AttentionProblem& forward = problem.forward;
    const BiasGradient& grad_bias = problem.grad_bias;
    const TileGrid of_queries(
        {forward.cu_seqlens_q, forward.query_tokens, forward.queries, Config::queries},
        grad_bias.joins_batches ? 1 : forward.batches, grad_bias.joins_heads ? 1 : forward.heads);
    const TileGrid of_keys({forward.cu_seqlens_k, forward.key_tokens, forward.keys, Config::keys},
                           forward.batches, forward.kv_heads);
    launch_tiles<queries_kernel<Shape<Config>>>({problem, call.workspace, of_queries}, call);
    launch_tiles<keys_kernel<Shape<Config>>>({problem, call.workspace, of_keys}, call);
    finish<Target>(problem, call);
  }

 private:
  using Target = Config::Target;

  template <auto kernel>
  static void launch_tiles(Parameters parameters, const Launch& call) {
    const Grid grid{.threads = Shape<Config>::threads,
                    .shared_bytes = sizeof(typename Shape<Config>::Shared)};
    launch_in_parts<Target, kernel>(parameters.grid.blocks(), grid, call, parameters);
  }
};

}  // namespace quantkernels::gpu::portable::attention_backward
