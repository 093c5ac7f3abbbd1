// GEMM's k_order: a first kernel copies a with its columns in that order.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/integers.hpp"
#include "gpu/common/gemm_tiles.hpp"
#include "gpu/common/pdl.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::inline common {

struct ColumnGather {
  static constexpr int threads = 256;
  static constexpr int rows = 8;  ///< They share the load of an index.

  GemmProblem problem;
  Matrices copy;
  TileSchedule<rows, threads, false> schedule;
  IndexErrorFlag flag;
  std::int64_t first_block;  ///< This launch's.
};

template <class Target>
__global__ void __launch_bounds__(ColumnGather::threads)
    gather_columns_kernel(const ColumnGather gather) {
  constexpr std::uint16_t nan = 0x7FFF;  // In both 16-bit types
  const GemmProblem& problem = gather.problem;
  pdl_release_and_wait();
  const WorkTile tile = gather.schedule.tile(problem, gather.first_block + block_index());
  if (tile.rows <= 0 || thread_index() >= tile.columns) return;
  const int column = tile.first_column + thread_index();
  const std::int64_t source = problem.k_order.at(tile.group, column);
  const bool exists = source >= 0 && source < problem.k;
  if (!exists) gather.flag.raise(IndexError::k_order);

  std::uint16_t values[ColumnGather::rows];
  QK_UNROLL for (int row = 0; row < ColumnGather::rows; ++row) {
    values[row] = exists && row < tile.rows
                      ? *problem.a.at<std::uint16_t>(tile.group, tile.first_row + row,
                                                     static_cast<int>(source))
                      : nan;
  }
  QK_UNROLL for (int row = 0; row < ColumnGather::rows; ++row) {
    if (row < tile.rows)
      *gather.copy.at<std::uint16_t>(tile.group, tile.first_row + row, column) = values[row];
  }
}

/// Makes a kernel take k_order. The copy of a comes first in the workspace.
template <class Target, class Kernel>
class WithKOrder : public Kernel {
 public:
  static Refusal check(const GemmProblem& problem, const DeviceProperties& device) {
    return Kernel::check(problem.k_order.is_present() ? with_copy(problem, nullptr) : problem,
                         device);
  }

  static std::size_t workspace_bytes(const GemmProblem& problem, const DeviceProperties& device) {
    return copy_bytes(problem) + Kernel::workspace_bytes(problem, device);
  }

  static std::size_t max_workspace_bytes(const GemmProblem& problem,
                                         const DeviceProperties& device) {
    return copy_bytes(problem) + Kernel::max_workspace_bytes(problem, device);
  }

  static void run(const GemmProblem& problem, const Launch& call) {
    if (copy_bytes(problem) == 0) return Kernel::run(problem, call);
    const GemmProblem ordered = with_copy(problem, call.workspace);
    GemmProblem of_copy = problem;
    of_copy.n = problem.k;
    ColumnGather gather{of_copy, ordered.a, {of_copy, 1, problem.k}, call.index_error, 0};
    launch_blocks<Target, gather_columns_kernel<Target>>(gather.schedule.blocks(),
                                                         ColumnGather::threads, call, gather);
    Launch rest = call;
    rest.workspace = static_cast<std::byte*>(call.workspace) + copy_bytes(problem);
    rest.workspace_bytes -= copy_bytes(problem);
    Kernel::run(ordered, rest);
  }

 private:
  /// Each row of the copy is whole chunks of 16 bytes.
  static std::int64_t row_stride(const GemmProblem& problem) { return round_up(problem.k, 8); }

  static std::size_t copy_bytes(const GemmProblem& problem) {
    if (!problem.k_order.is_present()) return 0;
    const std::size_t matrices = problem.has_group_offsets ? 1 : problem.groups;
    return matrices * problem.m * row_stride(problem) * sizeof(std::uint16_t);
  }

  static GemmProblem with_copy(GemmProblem problem, void* copy) {
    const std::int64_t stride = row_stride(problem);
    problem.a = {copy, problem.has_group_offsets ? 0 : problem.m * stride, stride, 1};
    return problem;
  }
};

}  // namespace quantkernels::gpu::inline common
