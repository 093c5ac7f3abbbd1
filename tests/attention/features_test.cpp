// Each of attention's features by itself, in prefill and in decode.
#include <cstdint>
#include <tuple>

#include "attention/each_feature.hpp"

namespace quantkernels::test {
namespace {

/// A few keys then hold most of a row's weight, so that one key too many or too few shows.
void sharpen(AttentionCase& problem) { problem.q.spread = problem.k.spread = 2; }

AttentionCase speculative_decode() {
  return {.query_lengths = {1, 4, 0, 16, 2, 5},
          .key_lengths = {140, 4, 7, 131, 260, 3},
          .heads = 6,
          .kv_heads = 2,
          .page_size = 32,
          .spare_tokens = 3,
          .mask = Mask::bottom_right};
}

TEST_P(AttentionFeature, UsualCalls) {
  for (const Mask mask : {Mask::none, Mask::bottom_right, Mask::top_left}) {
    check_each(usual_calls(), [&](AttentionCase& problem) {
      problem.mask = mask;
      if (mask != Mask::none) sharpen(problem);
    });
  }
}

TEST_P(AttentionFeature, PackedBatches) {
  for (const std::int64_t queries : {3, 70}) {
    const std::vector<std::int64_t> uneven{queries, 0, 2, queries - 1};
    const std::int64_t heads = queries == 3 ? 6 : 1;
    check({.keys = 90, .query_lengths = uneven, .heads = heads, .spare_tokens = 5});
    check({.queries = queries, .key_lengths = {130, 0, 61}, .heads = heads, .packs_keys = true});
    check({.query_lengths = uneven,
           .key_lengths = {129, 130, 0, 77},
           .heads = heads,
           .packs_keys = true,
           .spare_keys = 9,
           .spare_tokens = 3,
           .mask = Mask::bottom_right});
  }
}

TEST_P(AttentionFeature, BoundsThatAreLooseOrMissing) {
  for (const std::int64_t bound : {0, 1000}) {
    check_each({packed_prefill(), paged_prefill(), paged_decode(), speculative_decode()},
               [&](AttentionCase& problem) {
                 problem.mask = Mask::bottom_right;
                 problem.max_seqlen_q = problem.max_seqlen_k = bound;
               });
  }
}

TEST_P(AttentionFeature, EmptySequencesAlone) {
  check({.batches = 0, .packs_queries = true, .packs_keys = true, .spare_tokens = 2});
  check({.query_lengths = {0, 0}, .key_lengths = {3, 0}, .packs_keys = true, .spare_tokens = 2});
  for (const std::int64_t queries : {1, 40}) {
    check({.queries = queries, .key_lengths = {0, 0}, .packs_keys = true, .has_sinks = true});
    check({.queries = queries, .key_lengths = {0, 0}, .page_size = 16, .spare_keys = 20});
    check({.queries = queries, .key_lengths = {0, 0}, .spare_keys = 20});
  }
}

TEST_P(AttentionFeature, DenseCacheWithLengths) {
  for (const std::int64_t queries : {2, 50}) {
    check({.queries = queries,
           .key_lengths = {131, 0, 257, 64},
           .heads = queries == 2 ? 8 : 1,
           .spare_keys = 40,
           .mask = Mask::bottom_right});
  }
}

TEST_P(AttentionFeature, PageSizes) {
  for (const std::int64_t page_size : {1, 3, 8, 48, 64, 128, 200, 256}) {
    check_each({paged_prefill(), paged_decode()}, [&](AttentionCase& problem) {
      problem.page_size = page_size;
      problem.mask = Mask::bottom_right;
      problem.index_type = page_size % 3 == 0 ? DType::int64 : DType::int32;
    });
  }
}

TEST_P(AttentionFeature, Placements) {
  using enum Placement;
  for (const Placement placement : {padded, heads_first, unaligned, tight}) {
    check_each({packed_prefill(), paged_prefill(), paged_decode()}, [&](AttentionCase& problem) {
      problem.kv_heads = 2;
      problem.placement = placement;
      problem.spare_keys = problem.spare_tokens = 0;
      problem.out_type = output_types().back();
    });
  }
}

TEST_P(AttentionFeature, Int64Indices) {
  check_each({packed_prefill(), paged_prefill(), speculative_decode()},
             [](AttentionCase& problem) { problem.index_type = DType::int64; });
}

TEST_P(AttentionFeature, AFewQueriesPerSequence) { check_each({speculative_decode()}, sharpen); }

TEST_P(AttentionFeature, PrefillAndDecodeInOneCall) {
  check({.query_lengths = {1, 90, 0, 16, 17, 1},
         .key_lengths = {200, 150, 20, 16, 140, 0},
         .heads = 4,
         .kv_heads = 2,
         .page_size = 16,
         .spare_tokens = 3,
         .mask = Mask::bottom_right});
}

TEST_P(AttentionFeature, GroupsOfAnySize) {
  for (const auto& [heads, kv_heads] : {std::pair{9, 9}, {14, 2}, {16, 1}, {40, 1}, {130, 1}}) {
    check({.queries = heads < 100 ? 2 : 1,
           .key_lengths = {70, 19},
           .heads = heads,
           .kv_heads = kv_heads,
           .page_size = 16,
           .mask = Mask::bottom_right});
  }
}

TEST_P(AttentionFeature, SmallerAndOddSizes) {
  const AttentionCase most = subject().complete({});
  for (const std::int64_t less : {16, 19}) {
    check_each({packed_prefill(), paged_decode()}, [&](AttentionCase& problem) {
      problem.is_latent = most.is_latent;
      problem.head_size = most.head_size - less;
      problem.value_size = (most.value_size != 0 ? most.value_size : most.head_size) - 2 * less;
      problem.placement = less == 16 ? Placement::tight : Placement::padded;
    });
  }
}

TEST_P(AttentionFeature, LatentShape) {
  if (!subject().may_be_latent()) skip("k and v have different types");
  for (const auto& [queries, heads, page_size] : {std::tuple{1, 16, 64}, {2, 40, 5}, {20, 2, 16}}) {
    check({.queries = queries,
           .key_lengths = {141, 30},
           .heads = heads,
           .head_size = 576,
           .value_size = 512,
           .is_latent = true,
           .page_size = page_size,
           .mask = Mask::bottom_right});
  }
}

TEST_P(AttentionFeature, TheLargestHeadSize) {
  check_each({packed_prefill(), paged_decode()}, [](AttentionCase& problem) {
    problem.head_size = 512;
    problem.mask = Mask::bottom_right;
  });
  check({.queries = 20, .keys = 40, .head_size = 257, .value_size = 30});
  check({.queries = 20, .keys = 40, .head_size = 32, .value_size = 300});
}

TEST_P(AttentionFeature, EveryScaling) {
  if (subject().scaling == Scaling::none) skip("these operands have no scales");
  for (const AttentionCase& usual : usual_calls()) {
    for (const Scaling scaling : scalings(usual.page_size != 0)) {
      check_each({usual}, [&](AttentionCase& problem) {
        problem.kv_heads = 2;
        problem.k_scaling = problem.v_scaling = scaling;
        problem.q_scaling = scaling;
        problem.v.size_octaves = 2;
      });
    }
  }
}

TEST_P(AttentionFeature, OtherLayoutsOfFineScales) {
  if (subject().scaling != Scaling::block) skip("these operands have no blocks");
  for (const std::int64_t queries : {4, 150}) {
    check({.query_lengths = {queries, 0, 9},
           .key_lengths = {129, 5, 270},
           .packs_keys = true,
           .spare_tokens = 100,
           .has_block_offsets = true});
    check({.query_lengths = {queries, 0, 9},
           .key_lengths = {129, 5, 70},
           .packs_keys = true,
           .q_scaling = Scaling::token,
           .k_scaling = Scaling::token,
           .v_scaling = Scaling::token,
           .has_gapless_scales = true});
    check({.query_lengths = {queries, 9}, .key_lengths = {450, 131}, .page_size = 300});
  }
}

TEST_P(AttentionFeature, Windows) {
  for (const auto& [window, mask] : {std::pair{Window{0, 0}, Mask::none},
                                     {{17, -1}, Mask::bottom_right},
                                     {{130, 5}, Mask::none},
                                     {{-1, 40}, Mask::none},
                                     {{64, -1}, Mask::none},
                                     {{33, 9}, Mask::top_left}}) {
    check_each(usual_calls(), [&](AttentionCase& problem) {
      problem.window = window;
      problem.mask = mask;
      sharpen(problem);
    });
  }
}

TEST_P(AttentionFeature, WindowsFromTheTopLeftAndWiderThanAnInt) {
  check_each(usual_calls(), [](AttentionCase& problem) {
    problem.window = {3, 70};
    problem.is_top_left = true;
  });
  check_each({dense_prefill(), dense_decode()},
             [](AttentionCase& problem) { problem.window = {1LL << 32, INT64_MAX}; });
}

TEST_P(AttentionFeature, Chunks) {
  for (const auto& [size, mask] : {std::pair{50L, Mask::bottom_right},
                                   {128L, Mask::none},
                                   {1L, Mask::top_left},
                                   {INT64_MAX, Mask::none}}) {
    check_each(usual_calls(), [&](AttentionCase& problem) {
      problem.chunk_size = size;
      problem.mask = mask;
      sharpen(problem);
    });
  }
}

// The padding holds NaN, and its pages do not exist.
TEST_P(AttentionFeature, LeftPadding) {
  for (const Mask mask : {Mask::none, Mask::bottom_right, Mask::top_left}) {
    check_each(usual_calls(), [&](AttentionCase& problem) {
      for (std::int64_t index = 0; index < problem.sequences(); ++index) {
        problem.left_padding.push_back(problem.keys_of(index) * (index == 1 ? 5 : 3) / 5);
      }
      problem.mask = mask;
      problem.chunk_size = mask == Mask::bottom_right ? 37 : 0;
      sharpen(problem);
    });
  }
}

TEST_P(AttentionFeature, UnusedQueries) {
  for (const bool is_dense : {true, false}) {
    check_each({packed_prefill(), paged_prefill(), speculative_decode()},
               [&](AttentionCase& problem) {
                 problem.pads_queries = is_dense;
                 problem.spare_queries = 70;
                 problem.mask = Mask::bottom_right;
               });
  }
}

TEST_P(AttentionFeature, SoftCap) {
  for (const float cap : {1.5F, 50.0F}) {
    check_each(usual_calls(), [&](AttentionCase& problem) {
      problem.softcap = cap;
      problem.mask = Mask::bottom_right;
      sharpen(problem);
    });
  }
}

TEST_P(AttentionFeature, Bias) {
  const std::vector<DType> types = output_types();
  std::size_t turn = 0;
  for (const char* axes : {"bhqk", "qk", "bk", "hq"}) {
    check_each(usual_calls(), [&](AttentionCase& problem) {
      problem.bias_axes = axes;
      problem.bias_type = types[turn % types.size()];
      problem.placement = ++turn % 4 == 0 ? Placement::heads_first : Placement::tight;
    });
  }
}

TEST_P(AttentionFeature, BiasThatHidesKeysAndWholeRows) {
  check_each(usual_calls(), [](AttentionCase& problem) {
    problem.bias_axes = "bhqk";
    problem.bias_hides = true;
  });
}

TEST_P(AttentionFeature, BooleanMask) {
  std::size_t turn = 0;
  for (const char* axes : {"bhqk", "bk"}) {
    check_each(usual_calls(), [&](AttentionCase& problem) {
      problem.bias_axes = axes;
      problem.bias_type = DType::boolean;
      problem.bias_hides = true;
      problem.placement = ++turn % 4 == 0 ? Placement::heads_first : Placement::tight;
    });
  }
}

// Models mask with it. A row that has nothing else is the mean of V.
TEST_P(AttentionFeature, BiasOfTheLowestFloat) {
  for (const auto& [type, lowest] :
       {std::pair{DType::fp32, -0x1.fffffep127F}, {DType::bf16, -0x1.fep127F}}) {
    for (AttentionCase problem : {dense_prefill(), dense_decode()}) {
      problem.bias_axes = "bhqk";
      problem.bias_type = type;
      problem.has_lse = false;
      if (!is_enabled(type) || !takes(problem)) continue;
      AttentionInputs inputs = subject().inputs(problem);
      const std::int64_t keys = inputs.bias.shape()[3];
      for (std::int64_t index = 0; index < inputs.bias.size(); ++index) {
        const std::int64_t row = index / keys;
        const bool is_early = index % keys < keys / 2;
        if (row % 2 == 0 || is_early == (row % 4 == 1)) inputs.bias.set(index, lowest);
      }
      subject().check(problem, inputs);
    }
  }
}

TEST_P(AttentionFeature, Alibi) {
  for (const Scaling slopes : {Scaling::head, Scaling::batch_and_head}) {
    check_each(usual_calls(), [&](AttentionCase& problem) {
      problem.alibi = slopes;
      problem.is_top_left = slopes == Scaling::head;
    });
  }
}

TEST_P(AttentionFeature, Sinks) {
  check_each(usual_calls(), [](AttentionCase& problem) {
    problem.has_sinks = true;
    problem.mask = Mask::bottom_right;
  });
}

// Each of the LSE, the sinks and the soft cap notices the mean, even without the others.
TEST_P(AttentionFeature, KeysWithTheirMeanRemoved) {
  for (const int noticer : {0, 1, 2, 3}) {
    check_each({packed_prefill(), paged_decode()}, [&](AttentionCase& problem) {
      problem.kv_heads = 2;
      problem.k_mean = noticer % 2 == 0 ? Scaling::head : Scaling::batch_and_head;
      problem.has_lse = noticer == 1;
      problem.has_sinks = noticer == 2;
      problem.softcap = noticer == 3 ? 2 : 0;
    });
  }
}

TEST_P(AttentionFeature, QuantisedOutput) {
  if (byte_out_types().empty()) skip("DTYPES has no 8-bit output");
  for (const DType out_type : byte_out_types()) {
    for (const Scaling scaling : {Scaling::tensor, Scaling::head}) {
      check_each({packed_prefill(), paged_decode()}, [&](AttentionCase& problem) {
        problem.out_type = out_type;
        problem.out_scaling = scaling;
        problem.placement = scaling == Scaling::head ? Placement::padded : Placement::tight;
      });
    }
    if (out_type == DType::int8) continue;  // It needs a scale.
    check({.queries = 16, .keys = 40, .out_type = out_type, .v = {.mean = 9, .spread = 9}});
  }
}

TEST_P(AttentionFeature, EveryLogitOptionAtOnce) {
  check_each(usual_calls(), [](AttentionCase& problem) {
    problem.window = {100, 20};
    problem.softmax_scale = 0.1F;
    problem.softcap = 5;
    problem.bias_axes = "hqk";
    problem.bias_hides = problem.has_sinks = true;
    problem.alibi = problem.k_mean = Scaling::batch_and_head;
    problem.placement = Placement::heads_first;
  });
}

}  // namespace
}  // namespace quantkernels::test
