// Attention's backward pass on Hopper: persistent blocks, TMA and wgmma. It has no atomic sums, so
// its bits repeat.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gpu/common/backward_finish.hpp"
#include "gpu/hopper/attention_backward/consumer.hpp"
#include "gpu/hopper/attention_backward/producer.hpp"

namespace quantkernels::gpu::hopper::attention_backward {

template <class Shape>
__global__ __launch_bounds__(Shape::threads,
                             1) void pass_kernel(const __grid_constant__ Parameters parameters) {
  auto& shared = shared_storage<typename Shape::Shared>();
  const int warp = warp_index();
  if (warp == Shape::Loader::first && is_elected()) {
    shared.queue.pipeline.initialize();
    shared.kept.initialize();
    shared.streamed.initialize();
  }
  block_barrier();
  pdl_wait_and_release();

  if (warp < Shape::Consumers::first) {
    shrink_registers<Shape::producer_registers>();
    if (warp == Shape::Loader::first) Producer<Shape>(parameters, shared).run();
  } else {
    grow_registers<Shape::consumer_registers>();
    Consumer<Shape> consumer(parameters, shared, warp / warpgroup_warps - 1);
    shared.queue.for_each([&](const Work& work, int /*rows*/) QK_INLINED { consumer.run(work); });
  }
}

/// `Config::keys` and `queries` are the rows of a step, in the passes that stream them.
template <class Config>
class AttentionBackward {
 public:
  using Problem = AttentionBackwardProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    const AttentionProblem& forward = problem.forward;
    if (const Refusal why = forward.check_head_sizes(Config::head_size, Config::value_size))
      return why;
    if (const Refusal why = forward.check_no_dropout()) return why;
    if (forward.has_score_modifiers() || forward.has_chunks) {
      return refuse("this instance takes no soft cap, bias, ALiBi or chunk_size");
    }
    if (forward.softmax_scale <= 0) {
      return refuse("softmax_scale is not positive, which this instance needs");
    }
    if (forward.is_empty() || forward.keys == 0) return refuse("TMA needs some queries and keys");
    if (std::max(grid_of_queries(forward, kept_rows).blocks(),
                 grid_of_keys(forward, kept_rows).blocks()) > 1 << 30) {
      return refuse("q or k has more than 2^30 tiles; split the batch");
    }
    const auto [q, grad_out, k, v] = Sources(problem);
    for (const RaggedRows::Source& source : {q, grad_out, k, v}) {
      if (const Refusal why = source.check()) return why;
    }
    const auto has_vectors = [&](const HeadTensor& tensor, int size) {
      return tensor.has_aligned_vectors(forward.input_type, size, 8);
    };
    if (forward.out_type != forward.input_type || !has_vectors(forward.out, forward.value_size) ||
        !has_vectors(problem.grad_q, forward.head_size) ||
        !has_vectors(problem.grad_k, forward.head_size) ||
        !has_vectors(problem.grad_v, forward.value_size)) {
      return refuse(
          "out and the gradients need q's type here, and rows of aligned 16-byte vectors");
    }
    return {};
  }

  static Tier tier(const Problem& /*problem*/) { return Tier::preferred; }

  /// Instances differ only in how far they pad the heads.
  static double cost(const Problem& problem, const DeviceProperties& device) {
    return 3 * device.model.launch_time +
           problem.typical_flops(Config::head_size, Config::value_size) /
               (device.compute_units * device.model.matrix_rate);
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& /*device*/) {
    return problem.workspace_bytes() + most_passes * sizeof(int);
  }

  static void run(const Problem& problem, const Launch& call) {
    int* const tickets =
        reinterpret_cast<int*>(static_cast<std::byte*>(call.workspace) + problem.workspace_bytes());
    StatisticsParameters statistics{problem, call.workspace,
                                    grid_of_queries(problem.forward, StatisticsParameters::rows),
                                    tickets};
    launch_blocks<Target, statistics_kernel<Target, Element>>(statistics.grid.blocks(),
                                                              statistics.threads, call, statistics);
    run_pass<Pass::queries, Config::keys>(problem, call, tickets);
    if constexpr (Config::head_size + Config::value_size <= 320) {
      run_pass<Pass::keys_and_values, Config::queries>(problem, call, tickets);
    } else {  // The registers hold only one of these gradients.
      run_pass<Pass::keys, Config::queries>(problem, call, tickets);
      run_pass<Pass::values, Config::queries>(problem, call, tickets);
    }
    finish_backward<Target>(problem, call);
  }

 private:
  using Target = typename Config::Target;
  using Element = typename Config::Input;

  struct Sources {
    explicit Sources(const Problem& problem) {
      const AttentionProblem& of = problem.forward;
      const int q_batches = of.cu_seqlens_q.is_present() ? 1 : of.batches;
      const int k_batches = of.cu_seqlens_k.is_present() ? 1 : of.batches;
      q = {"q", of.q, q_batches, of.query_tokens, of.heads, of.head_size};
      grad_out = {"grad_out",      problem.grad_out, q_batches,
                  of.query_tokens, of.heads,         of.value_size};
      k = {"k", of.k, k_batches, of.key_tokens, of.kv_heads, of.head_size};
      v = {"v", of.v, k_batches, of.key_tokens, of.kv_heads, of.value_size};
    }

    RaggedRows::Source q, grad_out, k, v;
  };

  template <Pass pass, int step_rows>
  static void run_pass(const Problem& problem, const Launch& call, int* tickets) {
    using Shape =
        PassShape<Target, Element, Config::head_size, Config::value_size, step_rows, pass>;
    constexpr bool keeps_queries = Shape::keeps_queries;
    const AttentionProblem& forward = problem.forward;
    const auto [q, grad_out, k, v] = Sources(problem);
    const int units = call.device.compute_units;
    const int tiles = ceil_div(keeps_queries ? forward.queries : forward.keys, kept_rows);
    const Parameters parameters{
        RaggedRows::of<typename Shape::KeptHeads>(keeps_queries ? q : k),
        RaggedRows::of<typename Shape::KeptValues>(keeps_queries ? grad_out : v),
        RaggedRows::of<typename Shape::StreamedHeads>(keeps_queries ? k : q),
        RaggedRows::of<typename Shape::StreamedValues>(keeps_queries ? v : grad_out),
        problem,
        call.workspace,
        keeps_queries ? grid_of_queries(forward, kept_rows) : grid_of_keys(forward, kept_rows),
        tickets + static_cast<int>(pass),
        ceil_div(2 * units, tiles)};
    const Grid grid{
        .blocks = static_cast<int>(std::min<std::int64_t>(parameters.grid.blocks(), units)),
        .threads = Shape::threads,
        .shared_bytes = sizeof(typename Shape::Shared),
        .uses_pdl = true};
    launch<Target, pass_kernel<Shape>>(grid, call, parameters);
  }
};

}  // namespace quantkernels::gpu::hopper::attention_backward
