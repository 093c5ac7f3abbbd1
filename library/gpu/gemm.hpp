// GEMM for any GPU, at any size, layout and alignment: on its matrix units, or by dot products.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/arch/launch.hpp"
#include "gpu/arch/matrix.hpp"
#include "gpu/gemm_kernel.hpp"
#include "gpu/gemm_split.hpp"
#include "numerics/integers.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu {

/// How an instance's operands are read and multiplied.
template <class Config, class Target = typename Config::Target, class A = typename Config::A,
          class B = typename Config::B>
struct GemmTypes {
  static constexpr bool is_fp8 = sizeof(A) == 1 && !std::is_integral_v<A>;
  static constexpr bool is_weight_only = sizeof(A) > sizeof(B);
  using Fp8 = std::conditional_t<Target::name == "gfx942", AnyOf<E4M3Fnuz, E5M2Fnuz, E4M3, E5M2>,
                                 AnyOf<E4M3, E5M2>>;
  /// gfx90a's products flush subnormals, which the smallest e5m2 values are in fp16.
  using WideFp8 = std::conditional_t<Target::name == "gfx90a", Bf16, Fp16>;

  using AInput = std::conditional_t<is_fp8, Fp8, A>;
  using BInput = std::conditional_t<is_weight_only, AnyOf<E4M3, std::int8_t>, AInput>;
  using Element = std::conditional_t<is_fp8, WideFp8, A>;
  static constexpr bool has_blocks = is_fp8 || is_weight_only || scales_depth(Config::scale_mode);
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
    // An H100's, per microsecond: of its memory, and from the cache into one multiprocessor's
    // tiles.
    constexpr double memory_bytes = 2e6;
    constexpr double tile_bytes = 5e4;
    constexpr double launch_microseconds = 4;
    constexpr double reduction_microseconds = 2;
    constexpr double per_depth =
        std::max(2.0 * Shape::rows * Shape::columns / flops_per_microsecond(),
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
    const std::int64_t blocks = parameters.schedule.blocks();
    for (std::int64_t first = 0; first < blocks; first += max_blocks) {
      const Grid grid{
          .blocks = static_cast<int>(std::min<std::int64_t>(blocks - first, max_blocks)),
          .threads = Shape::threads,
          .shared_bytes = sizeof(typename Shape::Shared),
          .starts_early = true};
      parameters.first_block = first;
      launch<Target, gemm_kernel<Shape>>(grid, call, parameters);
    }
    if (splits > 1) reduce_splits<Target, Sum>(problem, splits, call);
  }

 private:
  struct Split {
    int count;
    int depth;
  };

  /// Of one multiprocessor of an H100.
  static constexpr double flops_per_microsecond() {
    constexpr double of_16_bits = Shape::Instruction::has_matrix_unit ? 3e6 : 2.5e5;
    if (sizeof(Element) == 8) return Shape::Instruction::has_matrix_unit ? 2e5 : 1e5;
    return std::is_same_v<Element, Tf32Word> ? of_16_bits / 2
           : sizeof(Element) == 4            ? std::min(of_16_bits, 5e5)
                                             : of_16_bits;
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
    if (problem.batch_invariant || problem.has_group_offsets || problem.has_row_counts) return 1;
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

/// fp32 is summed in blocks too: its bound leaves no room for error that grows with K.
template <class Config, class Instruction, class Types = GemmTypes<Config>>
using GemmOver = TiledGemm<
    typename Config::Target,
    GemmShape<typename Config::Target, typename Types::AInput, typename Types::BInput, Instruction,
              Types::has_blocks || std::is_same_v<typename Instruction::Element, float>,
              Config::rows, Config::columns, Config::depth, Config::waves_down,
              Config::waves_across, Config::stages>,
    sizeof(typename Config::A), sizeof(typename Config::B)>;

template <class Config>
using Gemm =
    GemmOver<Config,
             MatrixInstruction<typename Config::Target, typename GemmTypes<Config>::Element>>;

template <class Config>
using Tf32Gemm = GemmOver<Config, MatrixInstruction<typename Config::Target, Tf32Word>>;

template <class Config>
using DlGemm =
    GemmOver<Config, DotInstruction<typename Config::Target, typename GemmTypes<Config>::Element>>;

}  // namespace quantkernels::gpu
