// Attention for any GPU, at any size and alignment: on its matrix units, or by dot products.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "gpu/arch/launch.hpp"
#include "gpu/arch/matrix.hpp"
#include "gpu/attention_kernel.hpp"
#include "numerics/integers.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu {

/// The type that an input is multiplied as. fp16 holds every e4m3 value exactly.
template <class Input>
using Multiplied = std::conditional_t<std::is_same_v<Input, E4M3>, Fp16, Input>;

template <class Config, class Instruction = MatrixInstruction<typename Config::Target,
                                                              Multiplied<typename Config::Input>>>
class Attention {
  using Shape = AttentionShape<typename Config::Target, typename Config::Input, Instruction,
                               Config::head_size, Config::queries, Config::keys, Config::waves>;

 public:
  using Problem = AttentionProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (!problem.is_plain()) return refuse("this instance takes only plain dense batches");
    if (problem.head_size > Config::head_size) {
      return refuse("q has head size {}, and this instance takes at most {}", problem.head_size,
                    Config::head_size);
    }
    if (problem.value_size > Config::head_size) {
      return refuse("v has head size {}, and this instance takes at most {}", problem.value_size,
                    Config::head_size);
    }
    return {};
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    constexpr double launch_microseconds = 4;
    // Per multiprocessor of an H100.
    constexpr double flops_per_microsecond = Instruction::has_matrix_unit ? 1.9e6 : 1e5;
    const double tiles = 1.0 * query_tiles(problem) * problem.heads * problem.batches;
    const double rounds = std::ceil(tiles / std::max(device.compute_units, 1));
    // A single round lasts as long as its longest tile.
    const int typical_keys =
        problem.key_end(rounds > 1 ? problem.queries / 2 : problem.queries - 1);
    // Loading the queries and storing the output take about as long as one more tile of keys.
    const double steps = ceil_div(typical_keys, Config::keys) + 1;
    constexpr double step_flops = 4.0 * Config::queries * Config::keys * Config::head_size;
    return launch_microseconds + rounds * steps * step_flops / flops_per_microsecond;
  }

  static void run(const Problem& problem, const Launch& call) {
    const std::int64_t tiles = std::int64_t{query_tiles(problem)} * problem.heads * problem.batches;
    for (std::int64_t first = 0; first < tiles; first += max_blocks) {
      const Grid grid{.blocks = static_cast<int>(std::min<std::int64_t>(tiles - first, max_blocks)),
                      .threads = Shape::threads,
                      .shared_bytes = sizeof(typename Shape::Shared)};
      launch<typename Config::Target, attention_kernel<Shape>>(grid, call,
                                                               AttentionParameters{problem, first});
    }
  }

 private:
  static int query_tiles(const Problem& problem) {
    return ceil_div(problem.queries, Config::queries);
  }
};

template <class Config>
using DlAttention =
    Attention<Config, DotInstruction<typename Config::Target, Multiplied<typename Config::Input>>>;

}  // namespace quantkernels::gpu
