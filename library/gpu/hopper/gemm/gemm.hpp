// GEMM on Hopper: persistent blocks, TMA with multicast, wgmma, and split-K within a cluster.
#pragma once

#include "gpu/common/gemm_nonlinear_epilogue.hpp"
#include "gpu/common/offset_check.hpp"
#include "gpu/hopper/gemm/launch.hpp"

namespace quantkernels::gpu::hopper::gemm {

template <class Config>
constexpr Accumulation accumulation_of(bool is_fast) {
  if (Config::scale_mode == GemmQuantScale::GROUPWISE) return Accumulation::fully_scaled;
  if (Config::scale_mode == GemmQuantScale::BLOCKSCALE) return Accumulation::block_scaled;
  return is_fp8<typename Config::A> && !is_fast ? Accumulation::promoted : Accumulation::in_place;
}

/// The host's side of one kernel.
template <class Target, class Shape>
class TiledGemm {
 public:
  using Problem = GemmProblem;

  static Refusal check_layout(const Problem& problem) {
    if (problem.k == 0) return refuse("K is 0, and TMA needs at least one column");
    if (problem.has_k_offsets && !Shape::has_block_scales) {
      return refuse("k_offsets is given, and only block scales keep those to whole k-blocks");
    }
    if (problem.a.is_transposed() || problem.b.is_transposed()) {
      return refuse("{} is transposed, and this instance needs a stride of 1 along K",
                    problem.a.is_transposed() ? "a" : "b");
    }
    if (1.0 * ceil_div(problem.m, 64) * ceil_div(problem.n, 64) > 1 << 27) {
      return refuse("out has more than 2^27 tiles of 64 by 64; split the call");
    }
    const int rows = problem.batch_invariant ? problem.typical_rows() : problem.m;
    const Refusal for_a = tensor_of_a(problem, rows).check(sizeof(typename Shape::A));
    return for_a ? for_a : tensor_of_b(problem).check(sizeof(typename Shape::B));
  }

  /// Without split-K every tile adds in the same order, so the choice among them may depend on M.
  /// The choice between them and other kernels may not.
  static Tier tier(const Problem& problem) {
    return problem.batch_invariant ? Tier::preferred : Tier::ordinary;
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    if (problem.is_empty()) return 0;
    if (!defers(problem)) return plan_of(tile, problem, device).microseconds;
    return plan_of(tile, partial_sums_of<Sum>(problem, nullptr), device).microseconds +
           NonlinearEpilogue::microseconds(problem, device);
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& /*device*/) {
    return defers(problem) ? partial_sums_bytes<Sum>(problem, 1) : 0;
  }

  static std::size_t max_workspace_bytes(const Problem& problem,
                                         const DeviceProperties& /*device*/) {
    return partial_sums_bytes<Sum>(problem, 1);
  }

  static void run(const Problem& problem, const Launch& call) {
    const Problem own = defers(problem) ? partial_sums_of<Sum>(problem, call.workspace) : problem;
    launch<Target, Shape>(own, plan_of(tile, own, call.device), call);
    if (defers(problem)) run_nonlinear_epilogue<Target, Sum>(problem, 1, call);
    report_bad_groups<Target>(problem, call);
  }

 private:
  using Sum = typename Shape::Sum;
  static constexpr Tile tile = Shape::tile;

  /// Whether it writes bare sums to the workspace, for a second kernel to finish.
  static bool defers(const Problem& problem) {
    return problem.has_nonlinear_epilogue() && !tile.fuses(problem);
  }
};

/// For operands of one width.
template <class Config, Form form = Form::transposed, bool is_fast = false>
struct Gemm
    : TiledGemm<typename Config::Target,
                TileShape<typename Config::A, typename Config::B, form, Config::rows,
                          Config::columns, Config::step, accumulation_of<Config>(is_fast)>> {
  static Refusal check(const GemmProblem& problem, const DeviceProperties& /*device*/) {
    if (is_fast && !problem.fast_accumulate) {
      return refuse("fast_accumulate is off, and this instance keeps FP8 sums in 14 bits");
    }
    if (!problem.a_scales.are_usual() || !problem.b_scales.are_usual()) {
      return refuse(
          "{}'s scales are not fp32, or change within 128 of K, and this instance takes neither",
          problem.a_scales.are_usual() ? "b" : "a");
    }
    return Gemm::check_layout(problem);
  }

  static Tier tier(const GemmProblem& problem) {
    return is_fast ? Tier::ordinary : Gemm::TiledGemm::tier(problem);
  }
};

template <class Config>
using UprightGemm = Gemm<Config, Form::upright>;

/// For `fast_accumulate`.
template <class Config>
using FastGemm = Gemm<Config, Form::transposed, true>;

}  // namespace quantkernels::gpu::hopper::gemm
