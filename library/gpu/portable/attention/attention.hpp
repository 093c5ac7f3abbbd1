// Attention for any GPU, with every option, size and alignment: on its matrix units, or by dot
// products.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "base/integers.hpp"
#include "gpu/arch/launch.hpp"
#include "gpu/arch/matrix.hpp"
#include "gpu/portable/attention/kernel.hpp"
#include "gpu/portable/attention/shape.hpp"
#include "planning/attention_cost.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::attention {

/// The deepest instruction of which `depth` takes a whole number.
template <class Target, class T, int depth>
using InstructionFor = std::conditional_t<depth % DeepInstruction<Target, T>::k == 0,
                                          DeepInstruction<Target, T>, MatrixInstruction<Target, T>>;

/// The instructions of an instance's two products. Bytes that are not multiplied as they are become
/// fp16, which holds them exactly, or bf16 to meet a Q of that type.
template <class Config, bool is_dl>
struct AttentionInstructions {
  using Target = Config::Target;
  using Input = Config::Input;
  using Value = Config::Value;
  using Widened = std::conditional_t<sizeof(Value) == 2, Value, Fp16>;
  template <class T>
  using Dot = DotInstruction<Target, T>;

  using ForLogits = Dot<std::conditional_t<sizeof(Input) == 2, Input, Fp16>>;
  using ForValues = Dot<Widened>;
};

template <class Config>
struct AttentionInstructions<Config, false> {
  using Target = Config::Target;
  using Input = Config::Input;
  using Value = Config::Value;
  /// sm_90 would widen FP8 anew for every product.
  static constexpr bool is_native = multiplies_fp8<Target, Input> && Target::name != "sm_90";

  using ForLogits =
      InstructionFor<Target, std::conditional_t<is_native || !is_fp8<Input>, Input, Fp16>,
                     Config::head_size>;
  using ForValues =
      InstructionFor<Target, std::conditional_t<is_native || sizeof(Value) == 2, Value, Fp16>,
                     Config::keys>;
};

template <class Config, bool is_dl = false>
class Attention {
  using Target = Config::Target;
  using Instructions = AttentionInstructions<Config, is_dl>;
  using Shape =
      AttentionShape<Target, typename Instructions::ForLogits, typename Instructions::ForValues,
                     Config::head_size, Config::value_size, Config::queries, Config::keys,
                     Config::waves, Config::stages, sizeof(KeyTypeOf<Config>),
                     sizeof(typename Config::Value)>;

 public:
  using Problem = AttentionProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (problem.head_size > Config::head_size) {
      return refuse("q has head size {}, and this instance takes at most {}", problem.head_size,
                    Config::head_size);
    }
    if (problem.value_size > Config::value_size) {
      return refuse("v has head size {}, and this instance takes at most {}", problem.value_size,
                    Config::value_size);
    }
    return {};
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    constexpr double launch_microseconds = 4;
    // Per multiprocessor of an H100.
    constexpr double flops_per_microsecond = is_dl ? 1e5 : 2.4e6;
    // Copying a tile of keys takes about as long as multiplying it by 32 more queries.
    constexpr double step_flops =
        2.0 * (Config::queries + 32) * Config::keys * (Config::head_size + Config::value_size);
    const auto [rounds, keys] = typical_rounds(problem, Config::queries, device.compute_units);
    // Loading the queries and storing the output take about as long as 64 more keys.
    const double steps = ceil_div(keys, Config::keys) + 64.0 / Config::keys;
    return launch_microseconds + rounds * steps * step_flops / flops_per_microsecond;
  }

  static void run(const Problem& problem, const Launch& call) {
    constexpr int chiplets = Target::name == "gfx942" || Target::name == "gfx950" ? 8 : 1;
    AttentionParameters parameters{
        .problem = problem,
        .schedule = {problem, Config::queries, chiplets},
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

template <class Config>
using DlAttention = Attention<Config, true>;

}  // namespace quantkernels::gpu::portable::attention
