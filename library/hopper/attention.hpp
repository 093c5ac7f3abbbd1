// Attention forward on Hopper: persistent blocks, TMA and wgmma.
#pragma once

#include <array>

#include "gpu/arch/launch.hpp"
#include "hopper/attention_consumer.hpp"
#include "hopper/attention_producer.hpp"
#include "hopper/tensor_map.hpp"

namespace quantkernels::hopper {

template <class Shape>
__global__ __launch_bounds__(Shape::threads, 1) void attention_kernel(
    const __grid_constant__ AttentionParameters parameters) {
  auto& shared = shared_storage<AttentionShared<Shape>>();
  const int warp = warp_index();
  if (warp == 0 && is_elected()) {
    prefetch(parameters.q);
    prefetch(parameters.k);
    prefetch(parameters.v);
    shared.initialize();
  }
  gpu::block_barrier();
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  if (warp < warpgroup_warps) {
    shrink_registers<Shape::producer_registers>();
    produce(parameters, shared, warp);
  } else {
    grow_registers<Shape::consumer_registers>();
    AttentionConsumer<Shape> consumer(parameters.problem, shared, warp / warpgroup_warps - 1);
    parameters.schedule.for_each<Shape>(parameters.problem,
                                        [&](const AttentionWork& work) { consumer.attend(work); });
  }
}

template <class Config>
class Attention {
 public:
  using Problem = AttentionProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (!problem.is_plain()) return refuse("this instance takes only plain dense batches");
    if (std::max(problem.head_size, problem.value_size) > Shape::head_size) {
      return refuse("q and v have head sizes {} and {}, and this instance takes at most {}",
                    problem.head_size, problem.value_size, Shape::head_size);
    }
    if (problem.keys == 0) return refuse("k has no keys, and TMA needs at least one");
    if (problem.softmax_scale <= 0) {
      return refuse("softmax_scale is not positive, which this instance needs");
    }
    if (AttentionSchedule::tile_count(problem, Shape::queries) > 1 << 30) {
      return refuse("q has more than 2^30 tiles of {} queries; split the batch", Shape::queries);
    }
    for (const TmaTensor& source : sources(problem)) {
      if (const Refusal refusal = source.check(sizeof(Input))) return refusal;
    }
    return check_out(problem);
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    const double tiles = AttentionSchedule::tile_count(problem, Shape::queries);
    const int middle_query = std::min((problem.queries + Shape::queries) / 2, problem.queries) - 1;
    const int typical_query = tiles > device.compute_units ? middle_query : problem.queries - 1;
    const double steps = problem.key_end(typical_query) / double{Shape::keys} + overhead_steps;
    return launch_microseconds +
           std::ceil(tiles / device.compute_units) * steps * step_microseconds;
  }

  static void run(const Problem& problem, const Launch& call) {
    const auto [q, k, v] = sources(problem);
    const AttentionParameters parameters{
        .q = make_tensor_map<typename Shape::QueryTile>(q),
        .k = make_tensor_map<typename Shape::KeyTile>(k),
        .v = make_tensor_map<typename Shape::KeyTile>(v),
        .problem = problem,
        .schedule = AttentionSchedule(problem, Shape::queries, call.device.compute_units)};
    const gpu::Grid grid{.blocks = parameters.schedule.blocks(),
                         .threads = Shape::threads,
                         .shared_bytes = sizeof(AttentionShared<Shape>),
                         .starts_early = true};
    gpu::launch<typename Config::Target, attention_kernel<Shape>>(grid, call, parameters);
  }

 private:
  using Shape = AttentionShape<Config>;
  using Input = typename Shape::Input;
  static_assert(sizeof(AttentionShared<Shape>) <= Config::Target::shared_bytes);

  // One step is one tile of keys: its products, and a softmax that partly hides behind them.
  static constexpr double step_microseconds =
      Shape::queries * Shape::keys * (Shape::head_size * sizeof(Input) + 80) * 0.3e-6;
  static constexpr double overhead_steps = 1.2;
  static constexpr double launch_microseconds = 3;

  static std::array<TmaTensor, 3> sources(const Problem& problem) {
    const auto source = [&](const char* name, const HeadTensor& tensor, int tokens, int heads,
                            int columns) {
      return TmaTensor{name,
                       tensor.data,
                       columns,
                       {{{tokens, tensor.token_stride},
                         {heads, tensor.head_stride},
                         {problem.batches, tensor.batch_stride}}}};
    };
    return {source("q", problem.q, problem.queries, problem.heads, problem.head_size),
            source("k", problem.k, problem.keys, problem.kv_heads, problem.head_size),
            source("v", problem.v, problem.keys, problem.kv_heads, problem.value_size)};
  }

  static Refusal check_out(const Problem& problem) {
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

}  // namespace quantkernels::hopper
