// A small kernel that follows a call with offsets in device memory, which the host cannot refuse.
// The call's own kernels clamp them. If one was out of range, this makes the result NaN.
#pragma once

#include <array>
#include <cstdint>

#include "base/integers.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/common/nan.hpp"
#include "gpu/common/pdl.hpp"
#include "problem/gemm.hpp"
#include "problem/indices.hpp"

namespace quantkernels::gpu::inline common {

inline Indices int32_list(const std::int32_t* data) { return {data, 1, 0, DType::int32}; }

struct OffsetRules {
  Indices offsets;
  std::int64_t count;
  std::int64_t limit;  ///< Each lies from 0 to this.
  IndexError error;
  bool may_fall = false;
  std::int64_t step = 1;  ///< A power of two. Each is a multiple of it, or else `limit`.

  // Optionally, each sequence's first row of scales. Its blocks end before the next one's begin.
  const std::int32_t* first_blocks = nullptr;
  std::int64_t block = 1;
  std::int64_t block_rows = 0;

  QK_DEVICE bool are_broken_at(std::int64_t index) const {
    const std::int64_t offset = offsets.at(index);
    const std::int64_t least = index == 0 || may_fall ? 0 : offsets.at(index - 1);
    if (offset < least || offset > limit) return true;
    if ((offset & (step - 1)) != 0 && offset != limit) return true;
    if (first_blocks == nullptr || index == 0) return false;
    const std::int64_t first = first_blocks[index - 1];
    const std::int64_t end = first + ceil_div(offset - least, block);
    return first < 0 || end > block_rows || (index + 1 < count && end > first_blocks[index]);
  }
};

/// int32 sums have no NaN, and are left as they are.
struct MarkedResult {
  void* data;
  DType type;
  std::int64_t elements = type != DType::int32 ? 1 : 0;
  int rank = 0;
  std::array<std::int64_t, QK_MAX_RANK> sizes{};
  std::array<std::int64_t, QK_MAX_RANK> strides{};

  /// Innermost first.
  MarkedResult& add_axis(std::int64_t size, std::int64_t stride) {
    sizes[rank] = size;
    strides[rank++] = stride;
    elements *= size;
    return *this;
  }

  QK_DEVICE void mark(std::int64_t index) const {
    std::int64_t place = 0;
    QK_UNROLL for (int axis = 0; axis < QK_MAX_RANK; ++axis) {
      if (axis >= rank) break;
      place += index % sizes[axis] * strides[axis];
      index /= sizes[axis];
    }
    store_nan(data, place, type);
  }

  /// A thread's part of all the elements.
  QK_DEVICE void mark_share(int blocks, int threads) const {
#pragma unroll 1
    for (std::int64_t index = block_index() * threads + thread_index(); index < elements;
         index += std::int64_t{blocks} * threads) {
      mark(index);
    }
  }
};

struct OffsetCheck {
  static constexpr int threads = 256;
  static constexpr int blocks = 8;  ///< Each checks everything, and they share the marking.

  OffsetRules rules;
  MarkedResult result;
  IndexErrorFlag flag;
};

template <class Target>
__global__ void __launch_bounds__(OffsetCheck::threads)
    check_offsets_kernel(const OffsetCheck check) {
  pdl_release_and_wait();
  bool is_broken = false;
#pragma unroll 1
  for (std::int64_t index = thread_index(); index < check.rules.count; index += check.threads) {
    is_broken |= check.rules.are_broken_at(index);
  }
  if (largest_in_block<Target::wave_size>(is_broken ? 1 : 0, check.threads) == 0) return;
  if (thread_index() == 0) check.flag.raise(check.rules.error);
  check.result.mark_share(check.blocks, check.threads);
}

template <class Target>
void report_bad_offsets(const OffsetRules& rules, const MarkedResult& result, const Launch& call) {
  launch<Target, check_offsets_kernel<Target>>(
      {.blocks = OffsetCheck::blocks, .threads = OffsetCheck::threads, .uses_pdl = true}, call,
      OffsetCheck{rules, result, call.index_error});
}

/// For a grouped GEMM's offsets or row counts.
template <class Target>
void report_bad_groups(const GemmProblem& problem, const Launch& call) {
  if (!problem.groups_differ() && !problem.has_k_offsets) return;
  const bool has_counts = problem.has_row_counts;
  const OffsetRules rules{.offsets = problem.group_bounds,
                          .count = problem.groups + (has_counts ? 0 : 1),
                          .limit = problem.has_k_offsets ? problem.k : problem.m,
                          .error = IndexError::group,
                          .may_fall = has_counts,
                          .step = problem.has_k_offsets ? problem.k_offset_step() : 1};
  const int matrices = problem.has_group_offsets ? 1 : problem.groups;
  report_bad_offsets<Target>(rules,
                             MarkedResult{problem.out.data, problem.out_type}
                                 .add_axis(problem.out_columns(), 1)
                                 .add_axis(problem.m, problem.out.row_stride)
                                 .add_axis(matrices, problem.out.group_stride),
                             call);
  // int8 has no NaN, but its scales do.
  const MatrixScales& scales = problem.out_scales;
  if (scales.data == nullptr || problem.scales_given) return;
  report_bad_offsets<Target>(
      rules,
      MarkedResult{scales.data, DType::fp32}
          .add_axis(ceil_div(problem.out_columns(), gemm_scale_block), scales.k_stride)
          .add_axis(problem.m, scales.row_stride)
          .add_axis(matrices, scales.group_stride),
      call);
}

}  // namespace quantkernels::gpu::inline common
