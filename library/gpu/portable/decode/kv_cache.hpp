// The pipeline that copies a partition of the KV cache, with its scales, to shared memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/arch/maximum.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/arch/streaming_copy.hpp"
#include "gpu/portable/decode/partitions.hpp"

namespace quantkernels::gpu::portable::decode {

/// No load is used in the iteration that issues it: a tile's page numbers come one iteration before
/// its addresses, and its scales reach shared memory one after them.
template <class Shape>
class KvCacheReader {
  using Cache = Shape::Cache;
  using Shared = Shape::Shared;
  using Stage = Shape::Stage;

 public:
  QK_DEVICE KvCacheReader(const Parameters& parameters, Shared& shared, const Partition& partition)
      : parameters_(parameters),
        problem_(parameters.problem),
        shared_(shared),
        partition_(partition) {
    // With many queries, a tile of rows does not go through every live page.
    if (partition.sequence.queries > max_decode_queries && Shape::wave() == 0) {
      is_bad_ = problem_.finds_bad_page(partition.sequence, Shape::lane(), Shape::wave_size);
    }
    look_up_page(0);
    for (int tile = 0; tile < Shape::tiles_ahead; ++tile) {
      locate(tile);
      request(tile);
    }
  }

  QK_DEVICE int tiles() const {
    return (partition_.keys.end - partition_.keys.begin + Shape::keys - 1) / Shape::keys;
  }

  /// The whole block calls it for each tile in turn. It ends the use of the one before.
  QK_DEVICE Stage& wait(int tile) {
    if constexpr (Shape::shared_stages == 1) block_barrier();
    locate(tile + Shape::tiles_ahead);
    wait_for_copy_groups<Shape::tiles_ahead - 1>();
    if (!parameters_.has_aligned_cache) {
      gather(tile);
    } else if constexpr (!has_async_copy) {
      for_each_chunk(tile, [&](int index, void* to, const Cache* /*from*/, bool /*exists*/) {
        store_words(to, staged_[index]);
      });
    }
    request(tile + Shape::tiles_ahead);
    return stage(tile);
  }

  QK_DEVICE const Shape::KeyScales& scales(int tile) const {
    return shared_.scales[Shape::has_scales ? slot(tile) : 0];
  }

  /// For the first wave to ask, once the tiles are done.
  QK_DEVICE bool found_bad_page() const {
    return largest_in_lanes<Shape::wave_size>(is_bad_ ? 1 : 0, Shape::wave_size) != 0;
  }

 private:
  static constexpr int tensors = Shape::is_mla ? 1 : 2;
  static constexpr int chunk_elements = 16 / sizeof(Cache);
  static constexpr int row_chunks = Shape::head_size / chunk_elements;
  static constexpr int row_threads =
      std::max(Shape::threads / Shape::keys, row_chunks % 16 == 0 ? 16 : std::min(row_chunks, 8));
  static constexpr int pass_rows = Shape::threads / row_threads;
  static constexpr int row_steps = ceil_div(row_chunks, row_threads);
  static constexpr int passes = Shape::keys / pass_rows;
  static constexpr int thread_chunks = passes * row_steps * tensors;

  QK_DEVICE static unsigned slot(unsigned tile) { return tile % (Shape::tiles_ahead + 1); }
  QK_DEVICE Stage& stage(unsigned tile) const {
    return shared_.stages[tile % Shape::shared_stages];
  }
  QK_DEVICE static bool finds_keys() { return thread_index() < Shape::keys; }
  QK_DEVICE int key_of(int tile) const {
    return partition_.keys.begin + tile * Shape::keys + thread_index();
  }
  QK_DEVICE int size_of_row(int tensor) const {
    return tensor == 0 ? problem_.head_size : problem_.value_size;
  }

  QK_DEVICE void request(int tile) {
    block_barrier();
    if (parameters_.has_aligned_cache && tile < tiles()) {
      [[maybe_unused]] const StreamingCopy copy(parameters_.reads_cache_once);
      for_each_chunk(tile, [&](int index, void* to, const Cache* from, bool exists) {
        if constexpr (has_async_copy) {
          copy.start(to, from, exists);
        } else {
          staged_[index] = exists ? load_once(from) : Words<4>{};
        }
      });
    }
    close_copy_group();
  }

  /// Reads the entry by halves, since even widening an int32 would wait for it.
  QK_DEVICE void look_up_page(int tile) {
    if (!problem_.is_paged() || !finds_keys() || key_of(tile) >= partition_.keys.end) return;
    const Indices& table = problem_.page_table;
    const auto [entry, token] = problem_.page_size.divide(key_of(tile));
    const bool is_wide = table.type == DType::int64;
    const std::int64_t index =
        partition_.sequence.index * table.stride + entry * table.column_stride;
    const auto* words = static_cast<const std::uint32_t*>(table.data) + (is_wide ? 2 : 1) * index;
    page_ = words[0];
    if (is_wide) page_high_half_ = words[1];
    token_ = token;
  }

  QK_DEVICE void locate(int tile) {
    if (!finds_keys()) return;
    const Sequence& sequence = partition_.sequence;
    const int kv_head = partition_.place.kv_head;
    bool is_live = key_of(tile) < partition_.keys.end;
    KeyPlace place{sequence.index, sequence.key_offset + key_of(tile)};
    if (problem_.is_paged()) {
      const bool exists = page_high_half_ == 0 && page_ < static_cast<unsigned>(problem_.pages);
      is_bad_ |= is_live && !exists;
      is_live &= exists;
      place = {static_cast<int>(page_), token_};
    }
    typename Shape::KeyAddresses addresses{};
    if (is_live) {
      addresses = {problem_.k.row<const Cache>(place.batch, place.token, kv_head),
                   problem_.v.row<const Cache>(place.batch, place.token, kv_head)};
    }
    shared_.addresses[slot(tile)][thread_index()] = addresses;

    if (Shape::has_scales && parameters_.has_fine_scales) {
      auto& scales = shared_.scales[slot(tile + Shape::tiles_ahead)];
      scales.k[thread_index()] = k_scale_;
      scales.v[thread_index()] = v_scale_;
      k_scale_ = is_live ? problem_.k_scale(sequence, place, kv_head) : 0.0F;
      v_scale_ = is_live ? problem_.v_scale(sequence, place, kv_head) : 0.0F;
    }
    look_up_page(tile + 1);
  }

  template <class Copy>
  QK_DEVICE void for_each_chunk(int tile, Copy copy) {
    const int first_column = thread_index() % row_threads * chunk_elements;
    const int first_row = thread_index() / row_threads;
    // Reading shared memory between asynchronous copies would hold each of them up.
    typename Shape::KeyAddresses of_pass[passes];
    QK_UNROLL for (int pass = 0; pass < passes; ++pass) {
      of_pass[pass] = shared_.addresses[slot(tile)][first_row + pass * pass_rows];
    }
    int index = 0;
    QK_UNROLL for (int pass = 0; pass < passes; ++pass) {
      const auto addresses = of_pass[pass];
      QK_UNROLL for (int tensor = 0; tensor < tensors; ++tensor) {
        QK_UNROLL for (int step = 0; step < row_steps; ++step, ++index) {
          const int column = first_column + step * row_threads * chunk_elements;
          if (row_chunks % row_threads != 0 && column >= Shape::head_size) continue;
          copy(index,
               &stage(tile).tiles[tensor].at(first_row, column / Shape::widening, pass * pass_rows),
               (tensor == 0 ? addresses.k : addresses.v) + column,
               addresses.k != nullptr && column < size_of_row(tensor));
        }
      }
    }
  }

  /// For any size and alignment.
  QK_DEVICE void gather(int tile) {
#pragma unroll 4
    for (int at = unhoisted_thread_index(); at < tensors * Shape::keys * Shape::head_size;
         at += Shape::threads) {
      const int column = at % Shape::head_size;
      const int row = at / Shape::head_size % Shape::keys;
      const int tensor = at / Shape::head_size / Shape::keys;
      const auto& addresses = shared_.addresses[slot(tile)][row];
      const Cache* from = tensor == 0 ? addresses.k : addresses.v;
      auto& pair = stage(tile).tiles[tensor].at(row, column / Shape::widening);
      using Bits = std::conditional_t<bits_of_type<Cache> == 8, std::uint8_t, std::uint16_t>;
      const auto* bits = as_global(reinterpret_cast<const Bits*>(from));
      reinterpret_cast<Bits*>(&pair)[column % Shape::widening] =
          from != nullptr && column < size_of_row(tensor) ? bits[column] : Bits{};
    }
  }

  const Parameters& parameters_;
  const AttentionProblem& problem_;
  Shared& shared_;
  const Partition& partition_;
  std::uint32_t page_ = 0;
  std::uint32_t page_high_half_ = 0;
  int token_ = 0;
  float k_scale_ = 0;
  float v_scale_ = 0;
  bool is_bad_ = false;
  Words<4> staged_[has_async_copy ? 1 : thread_chunks]{};
};

}  // namespace quantkernels::gpu::portable::decode
