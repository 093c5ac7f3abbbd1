// How a warpgroup that widens a KV cache finds its keys and their scales.
#pragma once

#include "gpu/common/pdl.hpp"
#include "gpu/hopper/async/warp.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

struct CacheScales {
  float key;
  float value;
};

/// For scales that span the sequence.
QK_DEVICE CacheScales sequence_scales(const AttentionProblem& problem, const Work& work) {
  if (work.sequence.keys == 0) return {1, 0};
  return {problem.k_scales.at(work.sequence.k_scale_row, 0, work.kv_head),
          problem.v_scales.at(work.sequence.v_scale_row, 0, work.kv_head)};
}

/// Finds a work's keys. What it needs of the work it keeps in registers, since the MMAs leave
/// shared memory slow to answer.
class KeyLocator {
 public:
  QK_DEVICE KeyLocator(const AttentionProblem& problem, const Work& work)
      : problem_(problem),
        sequence_(uniform(work.sequence.index)),
        begin_(uniform(max(work.live_keys.begin, work.first_key))),
        count_(uniform(max(work.live_keys.end - begin_, 0))) {}

  QK_DEVICE bool is_live(int key) const { return static_cast<unsigned>(key - begin_) < count_; }

  /// Starts to load the key's page, which is 0 in a cache that has none. It does not wait.
  QK_DEVICE std::uint32_t page_of(int key) const {
    if (!is_live(key)) return ~0U;
    if (!problem_.is_paged()) return 0;
    return problem_.page_table.low_half(sequence_, problem_.page_size.divide(key).quotient);
  }

  /// A consumer reports a page that is out of range.
  QK_DEVICE bool exists(std::uint32_t page) const {
    return page < (problem_.is_paged() ? static_cast<unsigned>(problem_.pages) : 1U);
  }

  /// Within its page, or else its sequence.
  QK_DEVICE int token_of(int key) const {
    return problem_.is_paged() ? problem_.page_size.divide(key).remainder : key;
  }

 private:
  const AttentionProblem& problem_;
  int sequence_;
  int begin_;
  unsigned count_;
};

/// The scales of one operand, sequence and KV head.
class FineScales {
 public:
  QK_DEVICE FineScales(const AttentionProblem& problem, const HeadScales& scales, int scale_row,
                       int kv_head)
      : scales_(scales), first_(scales.address(problem.is_paged() ? 0 : scale_row, 0, kv_head)) {}

  /// 0 for a key that does not exist.
  QK_DEVICE float at(bool exists, std::uint32_t page, int token) const {
    const float* from = first_ + std::int64_t{page} * scales_.batch_stride +
                        wide(token >> scales_.token_shift) * scales_.block_stride;
    float scale = exists ? 1 : 0;
    if (exists && scales_.data != nullptr) scale = __ldg(from);
    return scale;
  }

 private:
  const HeadScales& scales_;
  const float* first_;
};

}  // namespace quantkernels::gpu::hopper::attention
