// Attention for any GPU, with every option, size and alignment, by MMAs or dot products.
#pragma once

#include "base/integers.hpp"
#include "gpu/arch/launch.hpp"
#include "gpu/arch/matrix.hpp"
#include "gpu/portable/attention/kernel.hpp"
#include "gpu/portable/attention/shape.hpp"
#include "planning/attention_cost.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::attention {

template <class Config>
class Attention {
  using Target = Config::Target;
  using Shape =
      TileShape<Target, typename Config::ForLogits, typename Config::ForValues, Config::head_size,
                Config::value_size, Config::queries, Config::keys, Config::waves, Config::stages,
                is_quantized<KeyTypeOf<Config>>, is_quantized<typename Config::Value>>;
  static_assert(bits_of_type<KeyTypeOf<Config>> == 8 * Shape::key_bytes &&
                bits_of_type<typename Config::Value> == 8 * Shape::value_bytes);

 public:
  using Problem = AttentionProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    return problem.check_head_sizes(Config::head_size, Config::value_size);
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    constexpr double start_time = 7;
    constexpr double matrix_efficiency = 0.296;
    constexpr double vector_efficiency = 0.197;
    const DeviceModel& model = device.model;
    const double flop_rate = Shape::has_matrix_unit ? matrix_efficiency * model.matrix_rate
                                                    : vector_efficiency * model.vector_rate();
    // Copying a tile of keys takes about as long as multiplying it by 32 more queries.
    constexpr double step_flops =
        2.0 * (Config::queries + 32) * Config::keys * (Config::head_size + Config::value_size);
    const auto [grid_waves, keys] = typical_waves(problem, Config::queries, device.compute_units);
    // Loading the queries and storing the output take about as long as 64 more keys.
    const double steps = ceil_div(keys, Config::keys) + 64.0 / Config::keys;
    return model.launch_time + start_time + grid_waves * steps * step_flops / flop_rate;
  }

  static void run(const Problem& problem, const Launch& call) {
    Parameters parameters{
        .problem = problem,
        .schedule = {problem, Config::queries, Target::chiplets},
        .q = {problem.q, problem.head_size, problem.input_type},
        .k = {problem.k, problem.head_size, dtype_of<KeyTypeOf<Config>>},
        .v = {problem.v, problem.value_size, problem.value_type},
        .k_scales_vary = varies_within_tile(problem, problem.k_scales, Config::keys),
        .v_scales_vary = varies_within_tile(problem, problem.v_scales, Config::keys),
        .changes_logits = problem.has_score_modifiers() || problem.restores_mean(),
        .first_block = 0,
        .index_error = call.index_error};
    const Grid grid{.threads = Shape::threads, .shared_bytes = sizeof(typename Shape::Shared)};
    launch_in_parts<Target, attention_kernel<Shape>>(parameters.schedule.blocks(problem), grid,
                                                     call, parameters);
  }
};

}  // namespace quantkernels::gpu::portable::attention
