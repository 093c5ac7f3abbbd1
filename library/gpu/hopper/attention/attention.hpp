// Attention forward on Hopper: persistent blocks, TMA and wgmma.
#pragma once

#include "gpu/arch/launch.hpp"
#include "gpu/common/sequence_check.hpp"
#include "gpu/hopper/attention/consumer.hpp"
#include "gpu/hopper/attention/head_queries.hpp"
#include "gpu/hopper/attention/key_loader.hpp"
#include "gpu/hopper/attention/tensors.hpp"
#include "gpu/hopper/attention/value_loader.hpp"
#include "gpu/hopper/attention/work_finder.hpp"
#include "planning/attention_cost.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape>
__global__ __launch_bounds__(Shape::threads, 1) void attention_kernel(
    const __grid_constant__ Parameters parameters) {
  auto& shared = shared_storage<SharedStorage<Shape>>();
  const int warp = warp_index();
  if (warp == Shape::KeyWarp::first && is_elected()) {
    prefetch(parameters.q);
    prefetch(parameters.k);
    prefetch(parameters.v);
    shared.initialize();
  }
  block_barrier();
  wait_for_previous_kernel();
  let_next_kernel_start();

  if (warp < Shape::Consumers::first) {
    shrink_registers<Shape::producer_registers>();
    if (warp == Shape::KeyWarp::first) {
      Cursor queries(shared.query_pipeline);
      Cursor keys(shared.key_pipeline);
      WorkFinder<Shape>(parameters.problem, parameters.schedule)
          .publish_each(shared.queue, parameters.index_error, [&](const Work& work) {
            load_keys(parameters, shared, work, keys,
                      [&] { load_queries(parameters, shared, work, queries); });
          });
    } else if (warp == Shape::ValueWarp::first) {
      load_values(parameters, shared);
    } else if constexpr (Shape::is_fp8) {
      transpose_values(shared, warp - Shape::Converters::first);
    }
  } else {
    grow_registers<Shape::consumer_registers>();
    if (warp == Shape::Consumers::first) {
      report_bad_sequences<warp_size>(parameters.problem, parameters.index_error, block_index(),
                                      parameters.schedule.blocks());
    }
    const int index = warp / warpgroup_warps - 1;
    HeadQueries<Shape> queries(parameters, shared, index);
    Consumer consumer(parameters, shared, queries, index);
    shared.queue.for_each(
        [&](const Work& work, int key_tiles) { consumer.attend(work, key_tiles); });
  }
}

template <class Config, Form form = Form::plain>
class Attention {
 public:
  using Problem = AttentionProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (Shape::is_fast && !problem.fast_accumulate) {
      return refuse("fast_accumulate is off, and this instance keeps FP8 sums in 14 bits");
    }
    if (const Refusal refusal = problem.check_no_dropout()) return refusal;
    if (const Refusal refusal = problem.check_head_sizes(Shape::head_size, Shape::value_size)) {
      return refusal;
    }
    if (Schedule::most_tiles(problem, Shape::consumers) > 1 << 29) {
      return refuse("q has more than 2^29 tiles of {} queries; split the batch", Shape::queries);
    }
    if (const Refusal refusal = query_source(problem).check(sizeof(Input))) return refusal;
    if (const Refusal refusal = check_cache<Shape>(problem)) return refusal;
    if (const Refusal refusal = check_logits(problem)) return refusal;
    return check_out(problem);
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    const TypicalSizes sizes = problem.typical();
    const int queries = sizes.queries;
    const double group = 1.0 * problem.heads / std::max(problem.kv_heads, 1);
    const double waves = std::ceil(query_blocks_of(queries, group) / Shape::consumers) *
                         sizes.batches * problem.kv_heads / std::max(device.compute_units, 1);
    const int span =
        block_queries * static_cast<int>(std::ceil(Shape::consumers / std::max(group, 1.0)));
    const auto steps_up_to = [&](int end) {
      return ceil_div(typical_keys(problem, span, end), Shape::keys) + overhead_steps;
    };
    // The shortest tiles fill up the last wave.
    const double longest = steps_up_to(queries);
    const double shortest = steps_up_to(std::min(span, queries));
    const double steps = waves * (longest + shortest) / 2 + (std::ceil(waves) - waves) * shortest;
    // The schedule does not know the keys' lengths, and uneven ones leave some blocks behind.
    const bool is_uneven =
        problem.kv_lengths.is_present() && sizes.batches > 1 && !problem.batch_invariant;
    const double all_steps = std::max(steps, longest) + (is_uneven ? shortest / 4 : 0);
    return device.model.launch_time + start_time +
           beside_cache_reads(
               all_steps * step_flops / (matrix_efficiency * device.model.matrix_rate), problem,
               device);
  }

  static void run(const Problem& problem, const Launch& call) {
    const Parameters parameters{cache_parameters<Shape>(problem, call),
                                make_tensor_map<typename Shape::QueryTile>(query_source(problem)),
                                Schedule(problem, Shape::consumers, call.device.compute_units)};
    const Grid grid{.blocks = parameters.schedule.blocks(),
                    .threads = Shape::threads,
                    .shared_bytes = sizeof(SharedStorage<Shape>),
                    .uses_pdl = true};
    launch<typename Config::Target, attention_kernel<Shape>>(grid, call, parameters);
  }

 private:
  using Shape = TileShape<typename Config::Target, typename Config::Input, typename Config::Input,
                          AttentionTile{Config::head_size, Config::value_size, Config::queries,
                                        Config::keys, Config::stages, form}>;
  using Input = typename Shape::Input;
  static_assert(sizeof(SharedStorage<Shape>) <= Config::Target::shared_bytes,
                "the tiles must fit in shared memory");

  // One step is one tile of keys: its MMAs, and a softmax that partly hides behind them. A
  // third warpgroup hides more of it, and shares the keys. A score's costs are in 16-bit
  // multiply-adds.
  static constexpr double product_cost =
      (Shape::head_size + Shape::value_size) * sizeof(Input) / 2.0;
  static constexpr double softmax_cost = Shape::has_modifiers ? 200
                                         : !Shape::is_fp8     ? 50
                                         : Shape::is_fast     ? 72
                                                              : 80;
  static constexpr double step_flops =
      2.0 * Shape::queries * Shape::keys * (product_cost + softmax_cost);
  static constexpr double matrix_efficiency = Shape::consumers == 3 ? 0.897 : 0.822;
  static constexpr double overhead_steps = Shape::consumers == 3 ? 1.3 : 1.6;
  static constexpr double start_time = 6;

  static TmaTensor query_source(const Problem& problem) {
    return tma_source("q", problem.q, problem.cu_seqlens_q.is_present() ? 1 : problem.batches,
                      problem.query_tokens, problem.heads, problem.head_size);
  }

  static Refusal check_logits(const Problem& problem) {
    if constexpr (!Shape::has_modifiers) {
      if (problem.has_score_modifiers() || problem.q_scales.is_per_token()) {
        return refuse("this instance takes no soft cap, bias, ALiBi or scale per query");
      }
      if (problem.has_chunks) return refuse("this instance takes no chunk_size");
      if (problem.softmax_scale <= 0) {
        return refuse("softmax_scale is not positive, which this instance needs");
      }
    }
    return check_usual_modifiers(problem);
  }
};

template <class Config>
using ModifiedAttention = Attention<Config, Form::modifiers>;
template <class Config>
using FastAttention = Attention<Config, Form::fast>;

}  // namespace quantkernels::gpu::hopper::attention
