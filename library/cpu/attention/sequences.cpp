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

void check_lengths(const AttentionProblem& problem, int index) {
  if (problem.cu_seqlens_q.is_present()) {
    check_bound('q', index,
                check_starts("cu_seqlens_q", problem.cu_seqlens_q, index, problem.query_tokens),
                problem.queries);
  }
  const bool is_varlen = problem.cu_seqlens_k.is_present();
  const std::int64_t room =
      is_varlen ? check_starts("cu_seqlens_k", problem.cu_seqlens_k, index, problem.key_tokens)
                : problem.keys;
  if (!problem.kv_lengths.is_present()) return check_bound('k', index, room, problem.keys);

  const std::int64_t length = problem.kv_lengths.at(index);
  const std::int64_t most = std::min<std::int64_t>(room, problem.keys);
  if (length >= 0 && length <= most) return;
  fail(Status::invalid,
       "kv_lengths[{}] is {}; use 0 to {}, the most that {} and max_seqlen_k allow", index, length,
       most,
       is_varlen            ? "cu_seqlens_k"
       : problem.is_paged() ? "page_table's width"
                            : "k's length");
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
  check_lengths(problem, index);
  const Sequence sequence = problem.sequence(index);
  check_block_offset('q', problem.q_scales, index, sequence.queries);
  if (problem.cu_seqlens_k.is_present()) {
    // A bad offset has already cleared `sequence.keys`.
    const Indices& starts = problem.cu_seqlens_k;
    const auto keys =
        static_cast<int>(problem.kv_lengths.is_present() ? problem.kv_lengths.at(index)
                                                         : starts.at(index + 1) - starts.at(index));
    check_block_offset('k', problem.k_scales, index, keys);
    check_block_offset('v', problem.v_scales, index, keys);
  }
  check_pages(problem, sequence);
  return sequence;
}

}  // namespace quantkernels::cpu::attention
