// Features drawn together at random. --gtest_random_seed=N draws other combinations.
#include <algorithm>
#include <cmath>
#include <string>

#include "attention/each_feature.hpp"

namespace quantkernels::test {
namespace {

class Chooser : public reference::Random {
 public:
  using Random::Random;

  bool one_in(int chances) { return between(1, chances) == 1; }
  /// Often empty, tiny, or next to a tile's edge.
  std::int64_t length(std::int64_t most) {
    if (one_in(8)) return 0;
    if (one_in(4)) return std::min(most, 32 * between(1, 8) + between(-1, 1));
    return between(1, one_in(4) ? std::min<std::int64_t>(most, 4) : most);
  }
  std::vector<std::int64_t> lengths(std::int64_t count, std::int64_t most) {
    std::vector<std::int64_t> all(count);
    for (std::int64_t& one : all) one = length(most);
    return all;
  }
};

void choose_sequences(Chooser& choose, AttentionCase& problem) {
  const bool is_decode = choose.coin();
  const std::int64_t most_queries = is_decode ? choose.among<int>({1, 1, 4, 16}) : 170;
  const std::int64_t most_keys = is_decode ? 600 : 300;
  problem.batches = choose.between(1, is_decode ? 5 : 3);
  problem.queries = choose.between(1, most_queries);
  problem.keys = choose.between(1, most_keys);
  problem.kv_heads = choose.between(1, is_decode ? 3 : 2);
  problem.heads = problem.kv_heads * choose.between(1, is_decode ? 9 : 2);
  if (choose.coin()) problem.query_lengths = choose.lengths(problem.batches, most_queries);
  if (!choose.one_in(5)) {
    problem.key_lengths = choose.lengths(problem.batches, most_keys);
    if (choose.coin()) problem.page_size = choose.among<int>({1, 5, 16, 16, 32, 64, 128, 160, 256});
    problem.packs_keys = problem.page_size == 0 && choose.coin();
    if (choose.coin()) problem.spare_keys = choose.between(1, 70);
  }
  if (choose.coin()) problem.spare_tokens = choose.between(1, 9);
  if (choose.one_in(3)) problem.max_seqlen_q = choose.coin() ? 0 : most_queries;
  if (choose.one_in(3)) problem.max_seqlen_k = choose.coin() ? 0 : most_keys;
  if (choose.one_in(3)) problem.index_type = DType::int64;
  if (choose.one_in(5)) problem.spare_queries = choose.between(1, 70);
  problem.pads_queries = choose.one_in(5);
  if (!choose.one_in(4)) return;
  for (std::int64_t index = 0; index < problem.batches; ++index) {
    problem.left_padding.push_back(choose.between(0, problem.keys_of(index)));
  }
}

void choose_logits(Chooser& choose, AttentionCase& problem) {
  problem.mask = choose.among<Mask>({Mask::none, Mask::bottom_right, Mask::top_left});
  problem.is_top_left = problem.mask == Mask::none && choose.one_in(3);
  if (choose.one_in(3)) {
    const auto side = [&] { return choose.one_in(4) ? Window::unbounded : choose.length(200); };
    problem.window = {side(), side()};
  }
  if (choose.one_in(4)) problem.chunk_size = choose.length(200);
  if (choose.one_in(3)) {
    problem.softmax_scale = (0.5 + 2 * choose.fraction()) / std::sqrt(problem.head_size);
  }
  if (choose.one_in(4)) problem.softcap = choose.among<float>({1, 4, 30});
  if (choose.one_in(4)) {
    problem.bias_axes = choose.among<std::string>({"k", "qk", "hqk", "bqk", "bk", "bhqk", "bh"});
    problem.bias_type = choose.one_in(4) ? DType::boolean : choose.among(output_types());
    problem.bias_hides = choose.coin();
  }
  const auto by_head = [&] { return choose.coin() ? Scaling::head : Scaling::batch_and_head; };
  if (choose.one_in(4)) problem.alibi = by_head();
  if (choose.one_in(5)) problem.k_mean = by_head();
  problem.has_sinks = choose.one_in(4);
}

void choose_sizes(Chooser& choose, const AttentionSubject& subject, AttentionCase& problem) {
  if (!subject.is_pinned()) {
    problem.head_size = choose.among<int>({32, 64, 80, 96, 128, 192, 256});
    problem.value_size = choose.one_in(3) ? choose.among<int>({32, 64, 128}) : problem.head_size;
  }
  if (choose.one_in(5)) problem.head_size -= choose.between(1, 16);
  if (choose.one_in(5)) problem.value_size -= choose.between(1, 16);
  const bool may_be_latent = subject.may_be_latent() && problem.value_size <= problem.head_size;
  problem.is_latent |= may_be_latent && choose.one_in(8);
}

/// Whether the outputs are enough for the bound to hold.
bool is_measurable(const AttentionInputs& inputs) {
  const auto sees_a_key = [&](const reference::SequenceTokens& sequence, std::int64_t head,
                              std::int64_t query) {
    const reference::Tokens seen = inputs.visible_keys(sequence, query);
    for (std::int64_t key = seen.begin; key < seen.end; ++key) {
      if (inputs.bias_at({sequence.index, head, query, key}) != -INFINITY) return true;
    }
    return false;
  };
  std::int64_t rows = 0;
  for (std::int64_t index = 0; index < inputs.batches(); ++index) {
    const reference::SequenceTokens sequence = inputs.sequence(index);
    for (std::int64_t row = 0; row < sequence.queries.size() * inputs.heads(); ++row) {
      rows += sees_a_key(sequence, row % inputs.heads(), row / inputs.heads()) ? 1 : 0;
    }
  }
  return rows * inputs.value_size() >= reference::outputs_per_measure;
}

TEST_P(AttentionFeature, RandomCombinations) {
  const int wanted = subject().is_pinned() ? 8 : 30;
  const std::string name = testing::PrintToString(subject());
  Chooser choose(std::hash<std::string>{}(name) + GTEST_FLAG_GET(random_seed));
  for (int drawn = 0, checked = 0; drawn < 100 * wanted && checked < wanted; ++drawn) {
    AttentionCase problem = subject().complete({.seed = choose.bits()});
    choose_sequences(choose, problem);
    choose_sizes(choose, subject(), problem);
    choose_logits(choose, problem);

    const Scaling finest = choose.among(scalings(problem.page_size != 0));
    const auto no_finer = [&] {
      return choose.coin() ? finest : Scaling(choose.between(0, static_cast<int>(finest)));
    };
    problem.k_scaling = finest;
    problem.q_scaling = no_finer();
    problem.v_scaling = no_finer();
    problem.has_block_offsets = choose.one_in(3);
    problem.has_gapless_scales = problem.seed % 2 == 0;
    problem.out_type = choose.among(output_types());
    if (choose.one_in(5) && !byte_out_types().empty()) {
      problem.out_type = choose.among(byte_out_types());
      problem.out_scaling = choose.coin() ? Scaling::tensor : Scaling::head;
    }
    problem.has_lse = choose.coin();
    problem.batch_invariant = choose.one_in(4);
    problem.placement = Placement(choose.between(0, static_cast<int>(Placement::tight)));

    if (!takes(problem)) continue;
    const AttentionInputs inputs = subject().inputs(problem);
    if (!is_measurable(inputs)) continue;
    subject().check(problem, inputs);
    ++checked;
  }
}

}  // namespace
}  // namespace quantkernels::test
