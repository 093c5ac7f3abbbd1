// GEMM for any GPU, at any size, layout and alignment: on its matrix units, or by dot products.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/integers.hpp"
#include "gpu/arch/launch.hpp"
#include "gpu/arch/matrix.hpp"
#include "gpu/common/offset_check.hpp"
#include "gpu/common/split_k.hpp"
#include "gpu/portable/gemm/kernel.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

/// How an instance's operands are read, multiplied and summed. The generator's rules follow this.
template <class Config, bool on_matrix_units, class Target = typename Config::Target,
          class A = typename Config::A, class B = typename Config::B>
class GemmTypes {
  static constexpr bool is_weight_only = sizeof(A) > sizeof(B);
  static constexpr bool is_native = on_matrix_units && multiplies_fp8<Target, A>;
  /// FNUZ holds half of each E4M3 value. E5M2's infinities have no such place.
  static constexpr bool is_halved = on_matrix_units && multiplies_fp8<Target, E4M3Fnuz> &&
                                    std::is_same_v<A, E4M3> && std::is_same_v<B, E4M3>;
  static constexpr bool is_widened = is_fp8<A> && !is_native && !is_halved;

  using AnyFp8 = std::conditional_t<std::is_same_v<A, E4M3> || std::is_same_v<A, E5M2>,
                                    AnyOf<E4M3, E5M2>, AnyOf<E4M3Fnuz, E5M2Fnuz>>;
  /// NVIDIA's compiler would issue both formats' conversions, under predicates.
  using Weights = std::conditional_t<Target::name.starts_with("gfx") || !on_matrix_units,
                                     AnyOf<E4M3, std::int8_t>, AnyOf<B>>;
  /// gfx90a's products flush subnormals, which the smallest e5m2 values are in fp16.
  using WideFp8 = std::conditional_t<Target::name == "gfx90a", Bf16, Fp16>;

  /// On AMD's larger 8-bit tiles, each kind of summing has a kernel. Elsewhere one serves for all
  /// scales: NVIDIA's matrix units drop bits of a long FP8 sum, and the rest gain too little.
  static constexpr bool is_specialised = Target::name.starts_with("gfx") && on_matrix_units &&
                                         sizeof(A) == 1 && !is_widened && Config::rows > 64;
  /// The bound for int8 weights, like that of fp32, leaves no room for error that grows with K.
  static constexpr bool needs_blocks =
      scales_depth(Config::scale_mode) || is_weight_only || (is_fp8<A> && !is_specialised);
  static constexpr bool may_scale_columns = !is_specialised ||
                                            Config::scale_mode == GemmQuantScale::GROUPWISE ||
                                            is_e5m2<A> || is_e5m2<B>;

 public:
  using AInput = std::conditional_t<is_widened, AnyFp8, A>;
  using BInput =
      std::conditional_t<is_weight_only, Weights, std::conditional_t<is_widened, AnyFp8, B>>;
  using AElement =
      std::conditional_t<is_widened, WideFp8, std::conditional_t<is_halved, E4M3Fnuz, A>>;
  using BElement = std::conditional_t<is_native, B, AElement>;

  template <class Element>
  static constexpr GemmSumming summing = std::is_same_v<Element, float> ? GemmSumming::blocks
                                         : !needs_blocks                ? GemmSumming::in_place
                                         : may_scale_columns ? GemmSumming::blocks_with_columns
                                                             : GemmSumming::blocks;
};

/// The host's side of one kernel, which many instances share.
template <class Target, class Shape, int a_bytes, int b_bytes>
class TiledGemm {
  using Sum = Shape::Sum;
  using Element = Shape::Element;

 public:
  using Problem = GemmProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (std::is_same_v<Element, Tf32Word> && !problem.allow_tf32) {
      return refuse("allow_tf32 is not set, and this instance rounds a and b to tf32");
    }
    return {};
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    // An H100's, which stand in for those of other GPUs, per microsecond: of its memory, and from
    // the cache into one multiprocessor's tiles.
    constexpr double memory_bytes = 2e6;
    constexpr double tile_bytes = 7e4;
    constexpr double launch_microseconds = 4;
    constexpr double reduction_microseconds = 2;
    const double per_depth =
        std::hypot(2.0 * Shape::rows * Shape::columns / flops_per_microsecond(),
                   (Shape::rows + Shape::columns) * sizeof(Element) / tile_bytes);

    const auto [splits, split_depth] = split(problem, device);
    const double rounds = std::ceil(tiles(problem) * splits / std::max(device.compute_units, 1));
    // Filling the stages and storing the tile take about as long as a few more steps.
    const double products = rounds * (split_depth + 3.0 * Shape::depth) * per_depth;
    const double rows = problem.typical_rows();
    const double operands =
        1.0 * problem.groups * problem.k * (rows * a_bytes + 1.0 * problem.n * b_bytes);
    const double partial_sums = 1.0 * splits * problem.groups * rows * problem.n * sizeof(Sum);
    // The two overlap, but not fully.
    const double multiplying = std::hypot(products, operands / memory_bytes);
    const double reducing = splits > 1 ? reduction_microseconds + partial_sums / memory_bytes : 0;
    return launch_microseconds + multiplying + reducing;
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    return partial_sums_bytes<Sum>(problem, split(problem, device).count);
  }

  /// Two limits on the partial sums, neither of which shrinks as a problem grows.
  static std::size_t max_workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    const int splits = most_splits(problem);
    if (splits == 1) return 0;
    const double by_size = 1.0 * splits * problem.groups * problem.m * problem.n;
    const double by_device =
        resident_blocks(device) * std::min(problem.m, Shape::rows) * Shape::columns;
    return static_cast<std::size_t>(std::min(by_size, by_device)) * sizeof(Sum);
  }

  static void run(const Problem& problem, const Launch& call) {
    using Schedule = Shape::Schedule;
    const auto [splits, split_depth] = split(problem, call.device);
    GemmParameters<Schedule> parameters{splits > 1 ? partial_sums_of<Sum>(problem, call) : problem,
                                        Schedule(problem, splits, split_depth), 0};
    const Grid grid{.threads = Shape::threads,
                    .shared_bytes = sizeof(typename Shape::Shared),
                    .starts_early = true};
    launch_in_parts<Target, gemm_kernel<Shape>>(parameters.schedule.blocks(), grid, call,
                                                parameters);
    if (splits > 1) reduce_splits<Target, Sum>(problem, splits, call);
    check_groups<Target>(problem, call);
  }

 private:
  struct Split {
    int count;
    int depth;
  };

  /// Of one multiprocessor of an H100.
  static constexpr double flops_per_microsecond() {
    constexpr bool has_matrix_unit = Shape::Instruction::has_matrix_unit;
    constexpr double of_16_bits = has_matrix_unit ? 4.2e6 : 2.5e5;
    if (sizeof(Element) == 8) return has_matrix_unit ? 2e5 : 1e5;
    if (std::is_same_v<Element, float>) return std::min(of_16_bits, 5e5);
    // sm_90 converts FP8 to fp16 for each product.
    const bool is_converted = Shape::BTile::widens || (is_fp8<Element> && Target::name == "sm_90");
    return is_converted ? of_16_bits / 2 : of_16_bits * 2 / sizeof(Element);
  }

  static double tiles(const Problem& problem) {
    return 1.0 * problem.groups * ceil_div(problem.typical_rows(), Shape::rows) *
           ceil_div(problem.n, Shape::columns);
  }

  static double resident_blocks(const DeviceProperties& device) {
    return 1.0 * Shape::resident_blocks * device.compute_units;
  }

  /// A split is at least two blocks of scales deep.
  static int most_splits(const Problem& problem) {
    if (problem.batch_invariant || problem.groups_differ()) return 1;
    return std::clamp(problem.k / (2 * gemm_scale_block), 1, 32);
  }

  /// As many as the device has room for at once.
  static Split split(const Problem& problem, const DeviceProperties& device) {
    const double room = resident_blocks(device) / std::max(tiles(problem), 1.0);
    const auto wanted = static_cast<int>(std::min<double>(room, most_splits(problem)));
    if (wanted <= 1) return {1, problem.k};
    const int depth = round_up(ceil_div(problem.k, wanted), gemm_scale_block);
    return {ceil_div(problem.k, depth), depth};
  }
};

template <class Config, class Types, class Instruction>
using GemmOver = TiledGemm<
    typename Config::Target,
    GemmShape<typename Config::Target, typename Types::AInput, typename Types::BInput, Instruction,
              Types::template summing<typename Instruction::Element>, Config::rows, Config::columns,
              Config::depth, Config::waves_down, Config::waves_across, Config::stages>,
    sizeof(typename Config::A), sizeof(typename Config::B)>;

template <class Config, class Types = GemmTypes<Config, true>>
using Gemm = GemmOver<
    Config, Types,
    DeepInstruction<typename Config::Target, typename Types::AElement, typename Types::BElement>>;

template <class Config>
using Tf32Gemm =
    GemmOver<Config, GemmTypes<Config, true>, MatrixInstruction<typename Config::Target, Tf32Word>>;

template <class Config, class Types = GemmTypes<Config, false>>
using DlGemm =
    GemmOver<Config, Types, DotProducts<typename Types::AElement, Config::Target::wave_size, true>>;

}  // namespace quantkernels::gpu::portable::gemm
