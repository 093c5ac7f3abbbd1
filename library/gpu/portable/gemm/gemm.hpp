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
#include "gpu/common/gemm_nonlinear_epilogue.hpp"
#include "gpu/common/offset_check.hpp"
#include "gpu/common/split_k.hpp"
#include "gpu/portable/gemm/kernel.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

/// How an instance's operands are read and accumulated.
template <class Config, class Target = typename Config::Target, class A = typename Config::A,
          class B = typename Config::B>
class OperandTypes {
  using Element = Config::Instruction::Element;
  static constexpr bool on_matrix_units = Config::Instruction::has_matrix_unit;
  static constexpr bool is_weight_only = is_half<A> && is_quantized<B>;
  static constexpr bool is_widened = is_fp8<A> && is_half<Element>;

  using AnyFp8 = std::conditional_t<std::is_same_v<A, E4M3> || std::is_same_v<A, E5M2>,
                                    AnyOf<E4M3, E5M2>, AnyOf<E4M3Fnuz, E5M2Fnuz>>;
  /// NVIDIA's compiler would issue both formats' conversions, under predicates.
  using Weights =
      std::conditional_t<Target::is_amd || !on_matrix_units, AnyOf<E4M3, std::int8_t>, AnyOf<B>>;

  /// On AMD's larger 8-bit tiles, each accumulation mode has a kernel. Elsewhere one serves all
  /// scale modes: NVIDIA's FP8 accumulator needs promotion anyway, and the rest gain too little.
  static constexpr bool is_specialised =
      Target::is_amd && on_matrix_units && is_quantized<Element> && Config::rows > 64;
  /// The bound for int8 weights, like that of fp32, leaves no room for error that grows with K.
  static constexpr bool needs_promotion =
      scales_vary_along_k(Config::scale_mode) || is_weight_only || (is_fp8<A> && !is_specialised);
  static constexpr bool may_scale_columns = !is_specialised ||
                                            Config::scale_mode == GemmQuantScale::GROUPWISE ||
                                            is_e5m2<A> || is_e5m2<B>;

 public:
  using AInput = std::conditional_t<is_widened, AnyFp8, A>;
  using BInput =
      std::conditional_t<is_weight_only, Weights, std::conditional_t<is_widened, AnyFp8, B>>;
  static constexpr Accumulation accumulation = std::is_same_v<Element, float>
                                                   ? Accumulation::block_scaled
                                               : !needs_promotion  ? Accumulation::in_place
                                               : may_scale_columns ? Accumulation::fully_scaled
                                                                   : Accumulation::block_scaled;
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
    constexpr double start_time = 2;
    constexpr double reduction_time = 2;
    constexpr double dram_efficiency = 0.597;
    constexpr double l2_efficiency = 0.552;
    const DeviceModel& model = device.model;
    const double dram_rate = dram_efficiency * device.dram_rate();
    const double time_per_k = std::hypot(
        2.0 * Shape::rows * Shape::columns / flop_rate(model),
        (Shape::rows + Shape::columns) * sizeof(Element) / (l2_efficiency * model.l2_rate()));

    const auto [splits, k_per_split] = split(problem, device);
    const double grid_waves =
        std::ceil(tiles(problem) * splits / std::max(device.compute_units, 1));
    // Filling the stages and storing the tile take about as long as a few more k-blocks.
    const double products = grid_waves * (k_per_split + 3.0 * Shape::block_k) * time_per_k;
    const double rows = problem.typical_rows();
    const double operands =
        1.0 * problem.groups * problem.k * (rows * a_bytes + 1.0 * problem.n * b_bytes);
    const double partial_sums = 1.0 * splits * problem.groups * rows * problem.n * sizeof(Sum);
    // The two overlap, but not fully.
    const double multiplying = std::hypot(products, operands / dram_rate);
    const double reducing =
        defers_epilogue(problem, splits) ? reduction_time + partial_sums / dram_rate : 0;
    return model.launch_time + start_time + multiplying + reducing;
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    return partial_sums_bytes<Sum>(problem, split(problem, device).count);
  }

  /// Two limits on the partial sums, neither of which shrinks as a problem grows.
  static std::size_t max_workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    const int splits = most_splits(problem);
    const std::size_t unsplit = partial_sums_bytes<Sum>(problem, 1);
    if (splits == 1) return unsplit;
    const double by_size = 1.0 * splits * problem.groups * problem.m * problem.n;
    const double by_device =
        resident_blocks(device) * std::min(problem.m, Shape::rows) * Shape::columns;
    return std::max(unsplit, static_cast<std::size_t>(std::min(by_size, by_device)) * sizeof(Sum));
  }

  static void run(const Problem& problem, const Launch& call) {
    using Schedule = Shape::Schedule;
    const auto [splits, k_per_split] = split(problem, call.device);
    Parameters<Schedule> parameters{
        defers_epilogue(problem, splits) ? partial_sums_of<Sum>(problem, call) : problem,
        Schedule(problem, splits, k_per_split), 0};
    const Grid grid{.threads = Shape::threads,
                    .shared_bytes = sizeof(typename Shape::Shared),
                    .uses_pdl = true};
    launch_in_parts<Target, gemm_kernel<Shape>>(parameters.schedule.blocks(), grid, call,
                                                parameters);
    if (defers_epilogue(problem, splits)) run_deferred_epilogue<Target, Sum>(problem, splits, call);
    report_bad_groups<Target>(problem, call);
  }

 private:
  struct Split {
    int count;
    int k;
  };

  static double flop_rate(const DeviceModel& model) {
    constexpr bool has_matrix_unit = Shape::Instruction::has_matrix_unit;
    constexpr double matrix_efficiency = 0.9;
    constexpr double vector_efficiency = 0.493;
    // 16-bit FLOPs per cycle that the waves can feed from shared memory. Converting halves them.
    constexpr double feeding_limit = 2121;
    constexpr bool is_converted =
        Shape::BTile::widens || (is_fp8<Element> && Target::emulates_fp8_mma);
    const double vector_rate = vector_efficiency * model.vector_rate();
    if (std::is_same_v<Element, double>) return (has_matrix_unit ? 0.8 : 0.4) * vector_rate;
    if (std::is_same_v<Element, float>) return (has_matrix_unit ? 2 : 1) * vector_rate;
    const double fed = has_matrix_unit ? feeding_limit * model.clock : vector_rate;
    const double peak = has_matrix_unit ? matrix_efficiency * model.matrix_rate : vector_rate;
    return is_converted ? std::min(peak, fed / 2) : std::min(peak, fed) * 2 / sizeof(Element);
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
    const int k = round_up(ceil_div(problem.k, wanted), gemm_scale_block);
    return {ceil_div(problem.k, k), k};
  }
};

template <class Config, class Types = OperandTypes<Config>>
using Gemm = TiledGemm<
    typename Config::Target,
    TileShape<typename Config::Target, typename Types::AInput, typename Types::BInput,
              typename Config::Instruction, Types::accumulation, Config::rows, Config::columns,
              Config::depth, Config::waves_down, Config::waves_across, Config::stages>,
    sizeof(typename Config::A), sizeof(typename Config::B)>;

}  // namespace quantkernels::gpu::portable::gemm
