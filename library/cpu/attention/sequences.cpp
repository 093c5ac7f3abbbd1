#include "cpu/attention/sequences.hpp"

#include <algorithm>

#include "base/messages.hpp"
#include "cpu/varlen.hpp"

namespace quantkernels::cpu::attention {
namespace {

void check_bound(char axis, int index, std::int64_t length, int bound) {
  if (length <= bound) return;
  fail(Status::invalid,
       "cu_seqlens_{0} gives sequence {1} a length of {2}, but max_seqlen_{0} is {3}; raise it",
       axis, index, length, bound);
}

void check_queries(const AttentionProblem& problem, int index) {
  const bool is_varlen = problem.cu_seqlens_q.is_present();
  const std::int64_t room =
      is_varlen ? check_starts("cu_seqlens_q", problem.cu_seqlens_q, index, problem.query_tokens)
                : problem.queries;
  if (!problem.q_lengths.is_present()) return check_bound('q', index, room, problem.queries);

  const std::int64_t length = problem.q_lengths.at(index);
  const std::int64_t most = std::min<std::int64_t>(room, problem.queries);
  if (length >= 0 && length <= most) return;
  fail(Status::invalid, "q_lengths[{}] is {}; use 0 to {}, the most that {} and max_seqlen_q allow",
       index, length, most, is_varlen ? "cu_seqlens_q" : "q's length");
}

/// Returns their number.
int check_keys(const AttentionProblem& problem, int index) {
  const bool is_varlen = problem.cu_seqlens_k.is_present();
  const std::int64_t room =
      is_varlen ? check_starts("cu_seqlens_k", problem.cu_seqlens_k, index, problem.key_tokens)
                : problem.keys;
  if (!problem.kv_lengths.is_present()) {
    check_bound('k', index, room, problem.keys);
    return static_cast<int>(room);
  }

  const std::int64_t length = problem.kv_lengths.at(index);
  const std::int64_t most = std::min<std::int64_t>(room, problem.keys);
  if (length >= 0 && length <= most) return static_cast<int>(length);
  fail(Status::invalid,
       "kv_lengths[{}] is {}; use 0 to {}, the most that {} and max_seqlen_k allow", index, length,
       most,
       is_varlen            ? "cu_seqlens_k"
       : problem.is_paged() ? "page_table's width"
                            : "k's length");
}

void check_padding(const AttentionProblem& problem, int index, int keys) {
  const std::int64_t padding =
      problem.left_padding.is_present() ? problem.left_padding.at(index) : 0;
  if (padding >= 0 && padding <= keys) return;
  fail(Status::invalid, "left_padding[{}] is {}; use 0 to {}, the sequence's keys", index, padding,
       keys);
}

void check_block_offset(char name, const HeadScales& scales, int index, int tokens) {
  if (!scales.block_offsets.is_present() || scales.first_row(index, 0, tokens) >= 0) return;
  fail(Status::invalid,
       "{0}.block_offsets[{1}] is {2}, but the sequence's {3} rows of scales must lie within the "
       "{4} of {0}.scales",
       name, index, scales.block_offsets.at(index), ((tokens - 1) >> scales.token_shift) + 1,
       scales.rows);
}

void check_pages(const AttentionProblem& problem, const Sequence& sequence) {
  if (sequence.queries == 0 || !problem.finds_bad_page(sequence, 0, 1)) return;
  int entry = problem.live_keys(sequence).begin / problem.key_tokens;
  while (problem.page_of(sequence, entry) >= 0) ++entry;
  fail(Status::invalid,
       "page_table[{}, {}] is {}, but the sequence has live keys there; use one of k's {} pages, "
       "counted from 0",
       sequence.index, entry, problem.page_table.at(sequence.index, entry), problem.pages);
}

}  // namespace

Sequence checked_sequence(const AttentionProblem& problem, int index) {
  check_queries(problem, index);
  const int keys = check_keys(problem, index);
  check_padding(problem, index, keys);
  const Sequence sequence = problem.sequence(index);
  check_block_offset('q', problem.q_scales, index, sequence.queries);
  check_block_offset('k', problem.k_scales, index, keys);
  check_block_offset('v', problem.v_scales, index, keys);
  check_pages(problem, sequence);
  return sequence;
}

}  // namespace quantkernels::cpu::attention
