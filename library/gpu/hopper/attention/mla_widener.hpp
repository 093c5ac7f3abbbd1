// The warpgroup that loads an 8-bit MLA cache and widens it to fp16. Shared memory has no room for
// the codes, so the next tile waits in registers.
#pragma once

#include "gpu/hopper/attention/mla_shape.hpp"
#include "gpu/hopper/attention/packed_finder.hpp"
#include "gpu/hopper/attention/widening.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A quad has two keys of each tile, and a thread every fourth 16 codes of them.
template <class Shape>
class MlaWidener {
 public:
  QK_DEVICE MlaWidener(const PackedParameters<Shape>& parameters, MlaStorage<Shape>& shared)
      : problem_(parameters.problem),
        has_fine_scales_(parameters.has_fine_scales),
        shared_(shared),
        cache_(shared.cache_pipeline) {}

  QK_DEVICE void widen(const Work& work, int key_tiles) {
    const KeyLocator locator(problem_, work);
    const FineScales fine(problem_, problem_.k_scales, uniform(work.sequence.k_scale_row),
                          uniform(work.kv_head));
    const auto* first =
        problem_.k.row<const Code>(problem_.is_paged() ? 0 : uniform(work.sequence.index),
                                   uniform(work.sequence.key_offset), uniform(work.kv_head));
    CacheScales of_tile = has_fine_scales_ ? CacheScales{} : sequence_scales(problem_, work);
    ScaleUnit unit;
    int key = work.first_key + (key_tiles - 1) * Shape::keys + thread_index() / 4;
    std::uint32_t pages[]{locator.page_of(key), locator.page_of(key + key_step)};
    Row rows[own_keys];
    float scales[own_keys];
    // Finds the rows and scales of the tile to be loaded, and reads the pages of the one after it.
    const auto advance = [&] {
      for_each_key([&](int own, int offset) {
        const bool exists = locator.exists(pages[own]);
        const int token = locator.token_of(key + offset);
        rows[own] = {first + std::int64_t{pages[own]} * problem_.k.batch_stride +
                         wide(token) * problem_.k.token_stride + 16 * quad_lane(),
                     exists ? problem_.head_size - 16 * quad_lane() : 0};
        scales[own] = fine.at(has_fine_scales_ && exists, pages[own], token);
      });
      key -= Shape::keys;
      for_each_key([&](int own, int offset) { pages[own] = locator.page_of(key + offset); });
    };
    advance();
    Codes codes[]{load(rows[0]), load(rows[1])};
#pragma unroll 1
    for (int tile = key_tiles - 1;; --tile) {
      Fp16Scaler scalers[]{{1, 1}, {1, 1}};
      if (has_fine_scales_) {
        of_tile.key = of_tile.value = unit.update(
            larger(ScaleUnit::exponent_of(scales[0]), ScaleUnit::exponent_of(scales[1])),
            shared_.largest_scales[turn_ ^= 1]);
        for_each_key([&](int own, int /*offset*/) { scalers[own] = {scales[own], of_tile.key}; });
      }
      const int stage = cache_.wait_until_empty();
      if (thread_index() == 0) shared_.scales[stage] = of_tile;
      // Each key's registers are filled again while the other's are stored. The branches keep the
      // assembler from loading sooner, for which it has no registers.
      store(shared_.cache[stage], 0, codes[0], scalers[0]);
      if (tile > 0) {
        advance();
        codes[0] = load(rows[0]);
      }
      store(shared_.cache[stage], key_step, codes[1], scalers[1]);
      cache_.fill().arrive_as_warp();
      if (tile == 0) return;
      codes[1] = load(rows[1]);
    }
  }

 private:
  using Code = typename Shape::KeyCache;
  using Tile = typename Shape::KeyTile;
  static constexpr int own_keys = 2;
  static constexpr int key_step = Shape::keys / own_keys;
  static constexpr int chunks = Shape::head_size / 64;
  static_assert(Shape::keys == own_keys * warpgroup_size / 4);

  /// `visit(which, its offset from the quad's first)`
  template <class Visit>
  QK_DEVICE static void for_each_key(Visit visit) {
    QK_UNROLL for (int own = 0; own < own_keys; ++own) visit(own, own * key_step);
  }

  /// A thread's place in a key.
  struct Row {
    const Code* first;
    int columns_left;
  };

  struct Codes {
    Words<4> at[chunks];
  };

  /// A probability of 0 does not hide a NaN, so a key that is not live becomes 0.
  QK_DEVICE static Codes load(Row row) {
    Codes codes;
    QK_UNROLL for (int chunk = 0; chunk < chunks; ++chunk) {
      codes.at[chunk] = load_if<false>(64 * chunk < row.columns_left, row.first + 64 * chunk);
    }
    return codes;
  }

  QK_DEVICE static void store(Tile& tile, int offset, const Codes& codes, Fp16Scaler scaler) {
    const int thread = unhoisted_thread_index();
    const std::uint32_t first = tile.address_of(thread / 4 + offset, thread % 4 * 16);
    QK_UNROLL for (int chunk = 0; chunk < chunks; ++chunk) {
      store_widened<Code, Tile>(first, 64 * chunk, codes.at[chunk], scaler);
    }
  }

  const AttentionProblem& problem_;
  bool has_fine_scales_;
  MlaStorage<Shape>& shared_;
  Cursor<Shape::stages> cache_;
  int turn_ = 0;
};

}  // namespace quantkernels::gpu::hopper::attention
