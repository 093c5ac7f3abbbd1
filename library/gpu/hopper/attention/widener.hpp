// The warpgroup that fetches a KV cache's scales, and widens its codes to fp16, which is exact.
#pragma once

#include "gpu/arch/maximum.hpp"
#include "gpu/arch/widen.hpp"
#include "gpu/hopper/attention/copies.hpp"

namespace quantkernels::gpu::hopper::attention {

/// V's scales are applied in fp16, and so as multiples of a power of two: the unit. It follows the
/// tiles' largest scales, but only loosely, since each change rescales the output.
class ValueUnit {
 public:
  /// `largest` holds the exponent bits of a tile's largest finite scale.
  QK_DEVICE float follow(std::uint32_t largest) {
    const int exponent = static_cast<int>(largest >> 23U);
    // 448 × 2^7 still fits fp16. Far below an earlier unit, the output would overflow fp32.
    const bool fits = exponent - exponent_ == 5 || exponent - exponent_ == 6;
    if (!fits && exponent != 0) exponent_ = max(exponent - 6, max(highest_ - 60, 1));
    highest_ = max(highest_, exponent_);
    return __int_as_float(exponent_ << 23);
  }

 private:
  int exponent_ = 1;  ///< Biased, as in fp32
  int highest_ = 1;
};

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

  QK_DEVICE void widen(const Work& work, int key_tiles) {
    int first_key = work.first_key + (key_tiles - 1) * Shape::keys;
    // Scales that span the sequence are fetched once. Others come one tile ahead, and their page
    // two.
    const int key = has_fine_scales_ ? first_key + row() : work.live_keys.begin;
    Scales next = fetch_scales(work, key, fetch_page(work, key));
    std::uint32_t page = has_fine_scales_ ? fetch_page(work, key - Shape::keys) : 0;
    ValueUnit unit;
#pragma unroll 1
    for (int tile = key_tiles - 1; tile >= 0; --tile, first_key -= Shape::keys) {
      const Scales own = next;
      Scales of_tile = own;
      if (has_fine_scales_) {
        next = fetch_scales(work, first_key - Shape::keys + row(), page);
        page = fetch_page(work, first_key - 2 * Shape::keys + row());
        of_tile = {1, 1};
        if constexpr (Shape::widens_values)
          of_tile.value = unit.follow(largest_exponent(own.value));
      }
      prepare_keys(work, first_key, own.key, of_tile);
      if constexpr (Shape::widens_values) {
        widen_values(has_live_key(work, first_key + row(), 1), own.value, of_tile.value);
      }
    }
  }

 private:
  static constexpr int parts = warpgroup_size / Shape::keys;

  struct Scales {
    float key;
    float value;
  };

  QK_DEVICE static int thread() { return thread_index() % warpgroup_size; }
  QK_DEVICE static int row() { return thread() % Shape::keys; }

  QK_DEVICE std::uint32_t fetch_page(const Work& work, int key) const {
    if (!problem_.is_paged() || !has_live_key(work, key, 1)) return ~0U;
    return problem_.page_table.low_half(work.sequence.index,
                                        problem_.page_size.divide(key).quotient);
  }

  QK_DEVICE Scales fetch_scales(const Work& work, int key, std::uint32_t page) const {
    // A consumer reports a page that is out of range.
    const bool exists = problem_.is_paged() ? page < static_cast<unsigned>(problem_.pages)
                                            : has_live_key(work, key, 1);
    if (!exists) return {1, 0};
    const KeyPlace place = problem_.place_of(work.sequence, key, static_cast<int>(page));
    return {problem_.k_scale(work.sequence, place, work.kv_head),
            problem_.v_scale(work.sequence, place, work.kv_head)};
  }

  QK_DEVICE std::uint32_t largest_exponent(float scale) {
    constexpr std::uint32_t infinity = 0x7F800000;
    const std::uint32_t bits = __float_as_uint(scale) & infinity;
    const std::uint32_t of_warp = __reduce_max_sync(~0U, bits == infinity ? 0 : bits);
    if constexpr (Shape::keys == warp_size) return of_warp;
    Words<4>& by_warp = shared_.largest_value_scales[turn_ ^= 1];
    if (lane_index() == 0) by_warp.at[thread() / warp_size] = of_warp;
    sync_warpgroup();
    const Words<4> all = by_warp;
    return larger(larger(all.at[0], all.at[1]), larger(all.at[2], all.at[3]));
  }

  QK_DEVICE void prepare_keys(const Work& work, int first_key, float scale, Scales of_tile) {
    const int stage = keys_.wait_until_empty();
    if (thread() < Shape::keys) shared_.key_scales[stage].set(thread(), scale);
    if (thread() < Shape::consumers) {
      const KeyRange unmasked = work.blocks[thread()].unmasked;
      shared_.metadata[stage][thread()] = {of_tile.key, of_tile.value,
                                           holds_tile<Shape>(unmasked, first_key)};
    }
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
      const float ratio = scale * fast_reciprocal(unit);
      convert(to, from, [ratios = pack<Fp16>(ratio, ratio)](std::uint32_t pair) {
        asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(ratios));
        return pair;
      });
    } else {
      convert(to, from, [](std::uint32_t pair) { return pair; });
    }
    hand_over(arriving_values_, values_);
  }

  template <class To, class From, class Finish>
  QK_DEVICE static void convert(To& to, const From& from, Finish finish) {
    constexpr int columns = From::columns / parts;
    constexpr int batch = 4;  // Loads of 16 codes that are in flight together
    const int first_column = thread() / Shape::keys * columns;
    const std::uint32_t source = from.address_of(row(), first_column);
    const std::uint32_t target = to.address_of(row(), first_column);
    QK_UNROLL for (int first = 0; first < columns; first += 16 * batch) {
      Words<4> codes[batch];
      QK_UNROLL for (int i = 0; i < batch; ++i) {
        codes[i] = load_shared(From::further(source, first + 16 * i));
      }
      QK_UNROLL for (int i = 0; i < 2 * batch; ++i) {
        const std::uint32_t* words = &codes[i / 2].at[i % 2 * 2];
        Words<4> halves = widen_to_fp16<typename From::Element>(words[0], words[1]);
        QK_UNROLL for (std::uint32_t& pair : halves.at) pair = finish(pair);
        store_shared(To::further(target, first + 8 * i), halves);
      }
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
