// Attention's backward pass for any GPU, with every option, by MMAs or dot products.
#pragma once

#include <cstddef>

#include "gpu/arch/launch.hpp"
#include "gpu/common/backward_finish.hpp"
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
    const double flops = problem.typical_flops(Config::head_size, Config::value_size);
    return 2 * device.model.launch_time +
           flops / (device.compute_units * device.model.vector_rate());
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& /*device*/) {
    return problem.workspace_bytes();
  }

  static void run(const Problem& problem, const Launch& call) {
    const AttentionProblem& forward = problem.forward;
    const BiasGradient& grad_bias = problem.grad_bias;
    const auto of_queries =
        grid_of_queries(forward, Config::queries, grad_bias.joins_batches, grad_bias.joins_heads);
    const auto of_keys = grid_of_keys(forward, Config::keys);
    launch_tiles<queries_kernel<Shape<Config>>>({problem, call.workspace, of_queries}, call);
    launch_tiles<keys_kernel<Shape<Config>>>({problem, call.workspace, of_keys}, call);
    finish_backward<Target>(problem, call);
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
