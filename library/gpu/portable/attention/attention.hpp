// Attention for any GPU, with every option, size and alignment, by MMAs or dot products.
#pragma once

#include <algorithm>
#include <type_traits>

#include "gpu/arch/matrix.hpp"
#include "gpu/portable/attention/host.hpp"
#include "gpu/portable/attention/kernel.hpp"
#include "gpu/portable/attention/shape.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::attention {

template <class Config>
class Attention : public Host<Attention<Config>, Config> {
  using Target = Config::Target;
  using Shape = TileShape<Target, typename Config::ForLogits, typename Config::ForValues,
                          Config::head_size, Config::value_size, Config::queries, Config::keys,
                          Config::waves, Config::stages, is_quantized<KeyTypeOf<Config>>,
                          is_quantized<typename Config::Value>, has_dropout<Config>>;
  static_assert(bits_of_type<KeyTypeOf<Config>> == 8 * Shape::key_bytes &&
                bits_of_type<typename Config::Value> == 8 * Shape::value_bytes);
  static constexpr int shared_bytes = sizeof(typename Shape::Shared);

 public:
  /// A compute unit has the registers for eight of these waves.
  static constexpr int resident_blocks =
      std::min(8 / Config::waves, Target::shared_bytes / shared_bytes);

  static Refusal check(const AttentionProblem& problem, const DeviceProperties& device) {
    const Refusal refusal = Host<Attention, Config>::check(problem, device);
    return refusal || !Shape::is_plain ? refusal : check_plain(problem);
  }

  /// The decode kernel, which needs K and V of one type, balances uneven lengths at any batch size.
  /// An instance with dropout is for the problems that no other takes.
  static Tier tier(const AttentionProblem& problem) {
    const bool is_for_decode = std::is_same_v<KeyTypeOf<Config>, typename Config::Value> &&
                               problem.queries <= max_decode_queries && problem.has_key_lengths();
    return is_for_decode || Shape::drops ? Tier::fallback : Tier::ordinary;
  }

  static double key_time(const AttentionProblem& /*problem*/, const DeviceModel& model) {
    constexpr double matrix_efficiency = 0.296;
    constexpr double vector_efficiency = 0.197;
    const double flop_rate = Shape::has_matrix_unit ? matrix_efficiency * model.matrix_rate
                                                    : vector_efficiency * model.vector_rate();
    // Copying a key takes about as long as multiplying it by 32 more rows.
    return 2.0 * (Config::queries + 32) * (Config::head_size + Config::value_size) / flop_rate;
  }

  static void run(const AttentionProblem& problem, const Launch& call) {
    const Parameters parameters(Attention::block_parameters(problem, call),
                                dtype_of<KeyTypeOf<Config>>, Config::keys);
    Attention::template launch_and_merge<attention_kernel<Shape>>(
        parameters,
        {.threads = Shape::threads, .shared_bytes = Shape::ping_pongs ? 0 : shared_bytes}, call);
  }

 private:
  static Refusal check_plain(const AttentionProblem& problem) {
    if (problem.has_score_modifiers() || problem.k_mean.is_present) {
      return refuse("this instance takes no bias, ALiBi, softcap or k_mean");
    }
    if (varies_within_tile(problem, problem.k_scales, Config::keys) ||
        varies_within_tile(problem, problem.v_scales, Config::keys)) {
      return refuse("scales change within a tile of {} keys, which this instance does not take",
                    +Config::keys);
    }
    return {};
  }
};

}  // namespace quantkernels::gpu::portable::attention
