// The warpgroup that fetches a KV cache's scales, and widens its codes to fp16, which is exact.
#pragma once

#include "gpu/hopper/attention/copies.hpp"
#include "gpu/hopper/attention/key_locator.hpp"
#include "gpu/hopper/attention/widening.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A thread widens one key, or a part of it. Eight lanes then meet every bank.
template <class Shape>
class Widener {
 public:
  QK_DEVICE Widener(const AttentionProblem& problem, SharedStorage<Shape>& shared,
                    bool has_fine_scales)
      : problem_(problem),
        shared_(shared),
        has_fine_scales_(has_fine_scales),
        keys_(shared.key_pipeline),
        values_(shared.value_pipeline),
        arriving_keys_(shared.key_arrivals),
        arriving_values_(shared.value_arrivals) {}

  /// Fine scales are read one tile ahead, and their page two.
  QK_DEVICE void widen(const Work& work, int key_tiles) {
    const KeyLocator locator(problem_, work);
    const int kv_head = uniform(work.kv_head);
    const FineScales of_k(problem_, problem_.k_scales, uniform(work.sequence.k_scale_row), kv_head);
    const FineScales of_v(problem_, problem_.v_scales, uniform(work.sequence.v_scale_row), kv_head);
    const auto scales_of = [&](int key, std::uint32_t page) -> CacheScales {
      const int token = locator.token_of(key);
      return {of_k.at(locator.exists(page), page, token),
              of_v.at(locator.exists(page), page, token)};
    };
    const KeyRange unmasked = work.blocks[min(thread(), Shape::consumers - 1)].unmasked;
    int key = work.first_key + (key_tiles - 1) * Shape::keys + row();
    std::uint32_t page = has_fine_scales_ ? locator.page_of(key - Shape::keys) : 0;
    CacheScales next =
        has_fine_scales_ ? scales_of(key, locator.page_of(key)) : sequence_scales(problem_, work);
    ScaleUnit unit;
#pragma unroll 1
    for (int tile = key_tiles - 1; tile >= 0; --tile, key -= Shape::keys) {
      const CacheScales own = next;
      CacheScales of_tile = own;
      if (has_fine_scales_) {
        next = scales_of(key - Shape::keys, page);
        page = locator.page_of(key - 2 * Shape::keys);
        of_tile = {1, 1};
        if constexpr (Shape::widens_values) {
          of_tile.value = unit.update(ScaleUnit::exponent_of(own.value),
                                      shared_.largest_value_scales[turn_ ^= 1]);
        }
      }
      prepare_keys(has_fine_scales_ ? own.key : 1,
                   {of_tile.key, of_tile.value, holds_tile<Shape>(unmasked, key - row())});
      if constexpr (Shape::widens_values)
        widen_values(locator.is_live(key), own.value, of_tile.value);
    }
  }

 private:
  static constexpr int parts = warpgroup_size / Shape::keys;

  QK_DEVICE static int thread() { return thread_index() % warpgroup_size; }
  QK_DEVICE static int row() { return thread() % Shape::keys; }

  QK_DEVICE void prepare_keys(float scale, TileMetadata metadata) {
    const int stage = keys_.wait_until_empty();
    if (thread() < Shape::keys) shared_.key_scales[stage].set(thread(), scale);
    if (thread() < Shape::consumers) shared_.metadata[stage][thread()] = metadata;
    if constexpr (Shape::widens_keys) {
      convert(shared_.keys[stage], shared_.arriving_keys[arriving_keys_.wait_until_full()],
              [](std::uint32_t pair) { return pair; });
      hand_over(arriving_keys_, keys_);
    } else {
      keys_.fill().arrive_as_warp();
    }
  }

  /// A probability of 0 does not hide a NaN, so a value that is not live becomes 0.
  QK_DEVICE void widen_values(bool is_live, float scale, float unit) {
    auto& to = shared_.values[values_.wait_until_empty()];
    const auto& from = shared_.arriving_values[arriving_values_.wait_until_full()];
    if (!is_live) [[unlikely]] {
      convert(to, from, [](std::uint32_t /*pair*/) { return 0U; });
    } else if (has_fine_scales_) {
      convert(to, from, Fp16Scaler(scale, unit));
    } else {
      convert(to, from, [](std::uint32_t pair) { return pair; });
    }
    hand_over(arriving_values_, values_);
  }

  template <class To, class From, class Finish>
  QK_DEVICE static void convert(To& to, const From& from, Finish finish) {
    constexpr int columns = From::columns / parts;
    constexpr int loads = columns / 16;
    constexpr int ahead = 3;  // Loads of 16 codes that are in flight together
    const int first_column = thread() / Shape::keys * columns;
    const std::uint32_t source = from.address_of(row(), first_column);
    const std::uint32_t target = to.address_of(row(), first_column);
    Words<4> codes[loads];
    QK_UNROLL for (int i = -ahead; i < loads; ++i) {
      if (i + ahead < loads)
        codes[i + ahead] = load_shared(From::further(source, 16 * (i + ahead)));
      if (i >= 0) store_widened<typename From::Element, To>(target, 16 * i, codes[i], finish);
    }
  }

  QK_DEVICE static void hand_over(Cursor<Shape::arrival_stages>& from, Cursor<Shape::stages>& to) {
    fence_async_proxy();
    from.release();
    to.fill().arrive_as_warp();
  }

  const AttentionProblem& problem_;
  SharedStorage<Shape>& shared_;
  bool has_fine_scales_;
  Cursor<Shape::stages> keys_;
  Cursor<Shape::stages> values_;
  Maybe<Shape::widens_keys, Cursor<Shape::arrival_stages>> arriving_keys_;
  Maybe<Shape::widens_values, Cursor<Shape::arrival_stages>> arriving_values_;
  int turn_ = 0;
};

}  // namespace quantkernels::gpu::hopper::attention
