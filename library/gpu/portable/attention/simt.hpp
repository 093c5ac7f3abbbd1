// Attention by fp32 multiply-adds, for the types and sizes that no other GPU kernel takes.
#pragma once

#include <cstdint>

#include "gpu/portable/attention/host.hpp"
#include "gpu/portable/attention/keys.hpp"
#include "gpu/portable/attention/results.hpp"
#include "gpu/portable/attention/simt_tile.hpp"

namespace quantkernels::gpu::portable::attention {
namespace simt {

struct Shared {
  SharedSquare left, right;
  KeyRows<side, true> keys;
  QueryTile tile;
  std::uint32_t has_bad_page;
};

/// A block's rows, of which each thread has a few.
template <class Input, class Value, int value_size>
class Block {
 public:
  QK_DEVICE Block(const AttentionProblem& problem, Shared& shared)
      : problem_(problem), shared_(shared), tile_(shared.tile) {
    QK_UNROLL for (SoftmaxRow& row : softmax_) row = {lowest_float, 0};
  }

  QK_DEVICE void attend() {
    QK_UNROLL for (int i = 0; i < rows; ++i) {
      const auto [query, head] = own_row(i);
      scales_[i] = problem_.q_scale(tile_.sequence, query, head) * problem_.softmax_scale * log2_e;
      if (!problem_.restores_mean()) continue;
      const float part =
          problem_.mean_logit<Input>(tile_.sequence, query, head,
                                     thread_index() % ThreadTile::row_lanes, ThreadTile::row_lanes);
      means_[i] = ThreadTile::sum_across_row(part) * log2_e;
    }
#pragma unroll 1
    for (int first_key = tile_.keys.begin / side * side; first_key < tile_.keys.end;
         first_key += side) {
      look_up(first_key);
      ThreadTile logits = logits_of(scores(), first_key);
      update_softmax(logits);
      add_values(logits);
    }
  }

  QK_DEVICE void set_nan() {
    QK_UNROLL for (SoftmaxRow& row : softmax_) row.sum = __builtin_nanf("");
  }

  QK_DEVICE void store(const BlockParameters& parameters) {
    float factors[rows];
    QK_UNROLL for (int i = 0; i < rows; ++i) {
      factors[i] = finish_row(parameters, tile_, ThreadTile::first_row() + i, softmax_[i],
                              ThreadTile::first_column() == 0);
    }
    for_each_part([&](ThreadTile& part, int first_column) {
      for_each_logit(part, [&](float value, int i, int j) {
        shared_.left.at[ThreadTile::first_row() + i][ThreadTile::first_column() + j] =
            softmax_[i].sum == 0 ? 0 : value * factors[i];
      });
      block_barrier();
      store_columns<threads>(parameters, tile_, shared_.left, first_column);
      block_barrier();
    });
  }

 private:
  static constexpr int rows = ThreadTile::lane_rows;

  QK_DEVICE LogitRow own_row(int i) const { return tile_.row(ThreadTile::first_row() + i); }

  template <class Visit>
  QK_DEVICE void for_each_part(Visit visit) {
    QK_UNROLL for (int first = 0; first < value_size; first += side) {
      if (first < problem_.value_size) visit(output_[first / side], first);
    }
  }

  /// Keys outside the block's repeat the nearest.
  QK_DEVICE void look_up(int first_key) {
    if (const int own = thread_index(); own < side) {
      const int key = clamped(first_key + own, tile_.keys.begin, tile_.keys.end - 1);
      const KeyPlace place = problem_.place_of(tile_.sequence, key);
      shared_.keys.k_offsets[own] = offset_of(problem_.k, place, tile_.kv_head);
      shared_.keys.v_offsets[own] = offset_of(problem_.v, place, tile_.kv_head);
      shared_.keys.k_scales[own] = problem_.k_scale(tile_.sequence, place, tile_.kv_head);
      shared_.keys.v_scales[own] = problem_.v_scale(tile_.sequence, place, tile_.kv_head);
    }
    block_barrier();
  }

  QK_DEVICE ThreadTile scores() {
    ThreadTile sums;
#pragma unroll 1
    for (int first = 0; first < problem_.head_size; first += side) {
      const auto element = [&](const Input* row, int column) {
        return first + column < problem_.head_size ? static_cast<float>(row[first + column]) : 0.0F;
      };
      shared_.left.fill<true>([&](int row, int column) {
        const auto [query, head] = tile_.row(row);
        return element(
            AttentionProblem::query_row<const Input>(problem_.q, tile_.sequence, query, head),
            column);
      });
      shared_.right.fill<true>([&](int key, int column) {
        return element(static_cast<const Input*>(problem_.k.data) + shared_.keys.k_offsets[key],
                       column);
      });
      sums.add_product(shared_.left, shared_.right);
    }
    return sums;
  }

  QK_DEVICE ThreadTile logits_of(ThreadTile scores, int first_key) const {
    const float* key_scales = shared_.keys.k_scales + ThreadTile::first_column();
    for_each_logit(scores, [&](float& score, int i, int j) {
      score = __builtin_fmaf(score * key_scales[j], scales_[i], means_[i]);
    });
    const LogitTransform transform(problem_, tile_.sequence, first_key,
                                   [&](int i) { return own_row(i); });
    transform.template modify<Modifiers::exact>(scores);
    transform.mask(scores);
    return scores;
  }

  /// Turns the logits into probabilities.
  QK_DEVICE void update_softmax(ThreadTile& logits) {
    const auto larger = [](float a, float b) { return __builtin_fmaxf(a, b); };
    QK_UNROLL for (int i = 0; i < rows; ++i) {
      float max = softmax_[i].max;
      QK_UNROLL for (const float logit : logits.values[i]) max = larger(max, logit);
      max = ThreadTile::reduce(max, larger);
      float sum = 0;
      QK_UNROLL for (float& logit : logits.values[i]) sum += logit = fast_exp2(logit - max);
      decays_[i] = fast_exp2(softmax_[i].max - max);
      softmax_[i] = {max, softmax_[i].sum * decays_[i] + ThreadTile::sum_across_row(sum)};
    }
  }

  QK_DEVICE void add_values(ThreadTile& probabilities) {
    for_each_logit(probabilities, [&](float probability, int i, int j) {
      shared_.left.at[ThreadTile::first_column() + j][ThreadTile::first_row() + i] = probability;
    });
    for_each_part([&](ThreadTile& part, int first) {
      shared_.right.fill<false>([&](int key, int column) {
        if (first + column >= problem_.value_size) return 0.0F;
        const Value* row = static_cast<const Value*>(problem_.v.data) + shared_.keys.v_offsets[key];
        return static_cast<float>(row[first + column]) * shared_.keys.v_scales[key];
      });
      ThreadTile product;
      product.add_product(shared_.left, shared_.right);
      for_each_logit(part, [&](float& sum, int i, int j) {
        sum = __builtin_fmaf(sum, decays_[i], product(i, j));
      });
    });
  }

  const AttentionProblem& problem_;
  Shared& shared_;
  const QueryTile& tile_;
  float scales_[rows]{};
  float means_[rows]{};
  float decays_[rows]{};
  SoftmaxRow softmax_[rows];
  ThreadTile output_[value_size / side];
};

template <class Target, class Input, class Value, int value_size>
__global__ void __launch_bounds__(threads, 1) simt_kernel(const BlockParameters parameters) {
  run_block<side, side, Target::wave_size>(parameters, [&](const QueryTile& tile) QK_INLINED {
    auto& shared = shared_memory<Shared>();
    Block<Input, Value, value_size> block(parameters.problem, shared);
    if (!share_tile<threads>(shared, parameters, tile)) {
      block.set_nan();
    } else if (tile.keys.begin < tile.keys.end) {
      block.attend();
    }
    block.store(parameters);
  });
}

}  // namespace simt

template <class Config>
struct SimtAttention : Host<SimtAttention<Config>, Config> {
  static_assert(Config::queries == simt::side && Config::keys == simt::side);

  /// A wide output takes the registers of a second block.
  static constexpr int resident_blocks = Config::value_size <= 128 ? 2 : 1;

  static Tier tier(const AttentionProblem& /*problem*/) { return Tier::fallback; }

  static double key_time(const AttentionProblem& problem, const DeviceModel& model) {
    constexpr double efficiency = resident_blocks > 1 ? 0.25 : 0.15;
    const double flops = 2.0 * simt::side * (problem.head_size + problem.value_size);
    return flops / (efficiency * model.vector_rate());
  }

  static void run(const AttentionProblem& problem, const Launch& call) {
    constexpr auto kernel = simt::simt_kernel<typename Config::Target, typename Config::Input,
                                              typename Config::Value, Config::value_size>;
    SimtAttention::template launch_and_merge<kernel>(
        SimtAttention::block_parameters(problem, call),
        {.threads = simt::threads, .shared_bytes = sizeof(simt::Shared)}, call);
  }
};

}  // namespace quantkernels::gpu::portable::attention
