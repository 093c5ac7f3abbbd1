// Attention forward on Hopper: persistent blocks, TMA and wgmma.
#pragma once

#include <array>
#include <numeric>

#include "gpu/arch/launch.hpp"
#include "gpu/common/sequence_check.hpp"
#include "gpu/hopper/async/tensor_map.hpp"
#include "gpu/hopper/attention/consumer.hpp"
#include "gpu/hopper/attention/key_loader.hpp"
#include "gpu/hopper/attention/value_loader.hpp"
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
      KeyLoader<Shape>(parameters, shared).run();
    } else if (warp == Shape::ValueWarp::first) {
      load_values(parameters, shared);
    } else if constexpr (Shape::is_fp8) {
      transpose_values(shared, warp - Shape::Transposers::first);
    }
  } else {
    grow_registers<Shape::consumer_registers>();
    if (warp == Shape::Consumers::first) {
      report_bad_sequences<warp_size>(parameters.problem, parameters.index_error, block_index(),
                                      parameters.schedule.blocks());
    }
    Consumer<Shape> consumer(parameters.problem, shared, warp / warpgroup_warps - 1);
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
    if (problem.head_size > Shape::head_size || problem.value_size > Shape::value_size) {
      return refuse("q and v have head sizes {} and {}, and this instance takes at most {} and {}",
                    problem.head_size, problem.value_size, Shape::head_size, Shape::value_size);
    }
    if (problem.key_tokens == 0 || (problem.is_paged() && problem.pages == 0)) {
      return refuse("k has no keys, and TMA needs at least one");
    }
    if (Schedule::most_tiles(problem, Shape::consumers) > 1 << 29) {
      return refuse("q has more than 2^29 tiles of {} queries; split the batch", Shape::queries);
    }
    for (const TmaTensor& source : sources(problem)) {
      if (const Refusal refusal = source.check(sizeof(Input))) return refusal;
    }
    if (const Refusal refusal = check_cache(problem)) return refusal;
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
    return device.model.launch_time + start_time +
           std::max(steps, longest) * step_flops / (matrix_efficiency * device.model.matrix_rate);
  }

  static void run(const Problem& problem, const Launch& call) {
    const auto [q, k, v] = sources(problem);
    const int keys = keys_per_copy(problem);
    const Parameters parameters{
        .q = make_tensor_map<typename Shape::QueryTile>(q),
        .k = make_tensor_map<typename Shape::KeyTile>(k, keys),
        .v = make_tensor_map<typename Shape::ArrivingTile>(v, keys),
        .problem = problem,
        .schedule = Schedule(problem, Shape::consumers, call.device.compute_units),
        .keys_per_copy = keys,
        .copies_per_tile = Shape::keys / keys,
        .index_error = call.index_error};
    const Grid grid{.blocks = parameters.schedule.blocks(),
                    .threads = Shape::threads,
                    .shared_bytes = sizeof(SharedStorage<Shape>),
                    .uses_pdl = true};
    launch<typename Config::Target, attention_kernel<Shape>>(grid, call, parameters);
  }

 private:
  using Shape = TileShape<typename Config::Target, typename Config::Input,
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
  static constexpr double start_time = 1;

  static int keys_per_copy(const Problem& problem) {
    return problem.is_paged() ? std::gcd(problem.key_tokens, Shape::keys) : Shape::keys;
  }

  static std::array<TmaTensor, 3> sources(const Problem& problem) {
    const int query_batches = problem.cu_seqlens_q.is_present() ? 1 : problem.batches;
    const int key_batches = problem.is_paged()                  ? problem.pages
                            : problem.cu_seqlens_k.is_present() ? 1
                                                                : problem.batches;
    const auto source = [](const char* name, const HeadTensor& tensor, int batches, int tokens,
                           int heads, int columns) {
      return TmaTensor{name,
                       tensor.data,
                       columns,
                       {{{tokens, tensor.token_stride},
                         {heads, tensor.head_stride},
                         {batches, tensor.batch_stride}}}};
    };
    return {source("q", problem.q, query_batches, problem.query_tokens, problem.heads,
                   problem.head_size),
            source("k", problem.k, key_batches, problem.key_tokens, problem.kv_heads,
                   problem.head_size),
            source("v", problem.v, key_batches, problem.key_tokens, problem.kv_heads,
                   problem.value_size)};
  }

  static Refusal check_cache(const Problem& problem) {
    const int keys = keys_per_copy(problem);
    if (keys * std::min(Shape::KeyTile::row_bytes, Shape::ArrivingTile::row_bytes) % 128 != 0) {
      return refuse("k has pages of {} keys, and this instance needs an even number",
                    problem.key_tokens);
    }
    for (const HeadScales& scales : {problem.k_scales, problem.v_scales}) {
      const bool differ_by_page = scales.batch_stride != 0 || scales.block_stride != 0;
      if (scales.is_per_token() || (keys < Shape::keys && differ_by_page)) {
        return refuse(
            "k's or v's scales change within {} keys, and this instance takes one for all",
            Shape::keys);
      }
    }
    return {};
  }

  static Refusal check_logits(const Problem& problem) {
    if constexpr (!Shape::has_modifiers) {
      if (problem.has_score_modifiers() || problem.q_scales.is_per_token()) {
        return refuse("this instance takes no soft cap, bias, ALiBi or scale per query");
      }
      if (problem.softmax_scale <= 0) {
        return refuse("softmax_scale is not positive, which this instance needs");
      }
    }
    return check_usual_modifiers(problem);
  }

  static Refusal check_out(const Problem& problem) {
    if (problem.out_type == DType::e4m3fnuz) {
      return refuse("out is e4m3fnuz, which this instance does not write");
    }
    const HeadTensor& out = problem.out;
    const int store_bytes = store_width * size_of(problem.out_type);
    if (!is_aligned(out.data, store_bytes)) {
      return refuse("out is not aligned to {} bytes, which this instance needs", store_bytes);
    }
    for (const std::int64_t step :
         {std::int64_t{problem.value_size}, out.token_stride, out.head_stride, out.batch_stride}) {
      if (step % store_width == 0) continue;
      return refuse("out has a head size or stride of {}, and this instance needs multiples of {}",
                    step, store_width);
    }
    return {};
  }
};

template <class Config>
using ModifiedAttention = Attention<Config, Form::modifiers>;
template <class Config>
using FastAttention = Attention<Config, Form::fast>;

}  // namespace quantkernels::gpu::hopper::attention
