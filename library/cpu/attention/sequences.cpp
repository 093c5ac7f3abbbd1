#include "cpu/attention/sequences.hpp"

#include <algorithm>

#include "base/messages.hpp"
#include "cpu/varlen.hpp"

namespace quantkernels::cpu::attention {
namespace {

/// What sets a sequence's number of queries or of keys, and what the messages call it.
struct Axis {
  char letter;
  const char* starts_name;
  Indices starts;
  const char* lengths_name;
  Indices lengths;
  const char* extent_name;  ///< What limits a length without `starts`.
  int tokens;
  int bound;
};

Axis query_axis(const AttentionProblem& problem) {
  return {.letter = 'q',
          .starts_name = "cu_seqlens_q",
          .starts = problem.cu_seqlens_q,
          .lengths_name = "q_lengths",
          .lengths = problem.q_lengths,
          .extent_name = "q's length",
          .tokens = problem.query_tokens,
          .bound = problem.queries};
}

Axis key_axis(const AttentionProblem& problem) {
  return {.letter = 'k',
          .starts_name = "cu_seqlens_k",
          .starts = problem.cu_seqlens_k,
          .lengths_name = "kv_lengths",
          .lengths = problem.kv_lengths,
          .extent_name = problem.is_paged() ? "page_table's width" : "k's length",
          .tokens = problem.key_tokens,
          .bound = problem.keys};
}

int checked_length(const Axis& axis, int index) {
  const bool is_varlen = axis.starts.is_present();
  const std::int64_t room =
      is_varlen ? check_starts(axis.starts_name, axis.starts, index, axis.tokens) : axis.bound;
  if (!axis.lengths.is_present()) {
    if (room <= axis.bound) return static_cast<int>(room);
    fail(Status::invalid, "{} gives sequence {} a length of {}, but max_seqlen_{} is {}; raise it",
         axis.starts_name, index, room, axis.letter, axis.bound);
  }

  const std::int64_t length = axis.lengths.at(index);
  const std::int64_t most = std::min<std::int64_t>(room, axis.bound);
  if (length >= 0 && length <= most) return static_cast<int>(length);
  fail(Status::invalid, "{}[{}] is {}; use 0 to {}, the most that {} and max_seqlen_{} allow",
       axis.lengths_name, index, length, most, is_varlen ? axis.starts_name : axis.extent_name,
       axis.letter);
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
  checked_length(query_axis(problem), index);
  const int keys = checked_length(key_axis(problem), index);
  check_padding(problem, index, keys);
  const Sequence sequence = problem.sequence(index);
  check_block_offset('q', problem.q_scales, index, sequence.queries);
  check_block_offset('k', problem.k_scales, index, keys);
  check_block_offset('v', problem.v_scales, index, keys);
  check_pages(problem, sequence);
  return sequence;
}

}  // namespace quantkernels::cpu::attention
