// A consumer's query block, where its rows are packed. It gathers them itself.
#pragma once

#include "gpu/arch/widen.hpp"
#include "gpu/common/fit_to_fp16.hpp"
#include "gpu/hopper/attention/epilogue.hpp"
#include "gpu/hopper/attention/packed_finder.hpp"
#include "gpu/hopper/attention/transform.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Each work of the queue must pass through `begin` or `skip`.
template <class Shape, bool takes_modifiers, bool takes_key_scales = false>
class PackedQueries {
 public:
  static constexpr bool has_modifiers = takes_modifiers;
  static constexpr bool applies_key_scales = takes_key_scales;
  using Tile = typename Shape::QueryTile;
  using Scores = Accumulator<Shape::keys>;

  template <class Queue>
  QK_DEVICE PackedQueries(const PackedParameters<Shape>& parameters, Queue& queue, Tile& tile,
                          int block)
      : parameters_(parameters),
        problem_(parameters.problem),
        works_(queue.works),
        upcoming_(queue.pipeline),
        tile_(tile),
        block_(block) {}

  QK_DEVICE bool has_rows_in(const PackedWork& work) const {
    return block_ == 0 || block_ * warpgroup_rows < uniform(work.place.rows);
  }

  /// In place of `begin`, for a work in which the block has no rows.
  QK_DEVICE void skip() { upcoming_.skip(); }

  QK_DEVICE void begin(const PackedWork& work) {
    if (!is_fetched_) fetch();
    upcoming_.skip();
    work_ = &work;
    const float scale = problem_.softmax_scale * log2_e;
    wait_for_async_copies();
    scales_ = PerRow{scale, scale} * next_scales_ * convert();
    if (has_modifiers && problem_.softcap != 0) means_ = mean_logits();
    fence_async_proxy();
    sync_warpgroup();
  }

  /// After the work's last QKᵀ. The next work's rows then arrive during the epilogue.
  QK_DEVICE void fetch_next() {
    const PackedWork& next = works_[upcoming_.wait_until_full()];
    next_scales_ = {1, 1};
    is_fetched_ = uniform(next.length()) != 0 && has_rows_in(next);
    if (is_fetched_) fetch();
  }

  /// For a warpgroup that only writes results.
  QK_DEVICE void begin_without_queries(const PackedWork& work) { work_ = &work; }

  QK_DEVICE const Tile& tile() const { return tile_; }
  QK_DEVICE static void release() {}

  QK_DEVICE PerRow transform(Scores& scores, int tile, TileMetadata metadata) const {
    const PerRow scales = scales_ * PerRow{metadata.score_scale, metadata.score_scale};
    const bool is_special =
        metadata.is_ordinary == 0 | is_too_small(scales[0]) | is_too_small(scales[1]);
    const bool is_ordinary = !in_any_lane(is_special);
    if (!has_modifiers && is_ordinary) [[likely]]
      return scales;
    return transform_scores<Shape, has_modifiers>(scores, rows(), tile, scales, means_,
                                                  is_ordinary);
  }

  QK_DEVICE Epilogue<Shape> epilogue(int first_column = 0) const {
    const bool is_valid = work_->sequence.is_valid && !work_->has_bad_page[block_];
    return {rows(), mean_logits(), is_valid, first_column};
  }

  template <class Softmax>
  QK_DEVICE void store(const Epilogue<Shape>& epilogue, Softmax& softmax) const {
    if (uniform(work_->place.partitions) == 1) {
      epilogue.store(softmax);
    } else {
      epilogue.store_partial(softmax, parameters_.workspace, work_->place);
    }
  }

 private:
  /// A thread takes every fourth 16 bytes of its own two rows of the tile.
  static constexpr int chunk_size = 16 / sizeof(typename Shape::Input);
  static constexpr int row_chunks = Shape::head_size / chunk_size / 4;

  QK_DEVICE QueryRows<true> rows_of(const Work& work) const {
    return {problem_, work, work.blocks[block_], parameters_.plan.stream_k.group};
  }
  QK_DEVICE QueryRows<true> rows() const { return rows_of(*work_); }

  QK_DEVICE static int column_of(int chunk) { return (4 * chunk + quad_lane()) * chunk_size; }

  /// Calls `visit(row, chunk, address)` for each of the thread's.
  template <class Visit>
  QK_DEVICE void for_each_chunk(Visit visit) const {
    const int thread = unhoisted_thread_index();
    const std::uint32_t first = tile_.address_of(row_of_thread(0, thread), thread % 4 * chunk_size);
    QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
      QK_UNROLL for (int chunk = 0; chunk < row_chunks; ++chunk) {
        visit(row, chunk,
              Tile::further(first, 4 * chunk * chunk_size) + Tile::offset_of(8 * row, 0));
      }
    }
  }

  /// Of the upcoming work. It also checks its pages.
  QK_DEVICE void fetch() {
    PackedWork& work = works_[upcoming_.stage()];
    const QueryRows<true> rows = rows_of(work);
    const auto copy = [&]<class Element>(Element) {
      const auto* q = static_cast<const Element*>(problem_.q.data) + column_of(0);
      const Element* from[]{q + rows.offset_in(problem_.q, 0), q + rows.offset_in(problem_.q, 1)};
      for_each_chunk([&](int row, int chunk, std::uint32_t to) {
        copy_async<chunk_size * sizeof(Element)>(to, from[row] + 4 * chunk * chunk_size,
                                                 column_of(chunk) < problem_.head_size);
      });
    };
    sync_warpgroup();  // No warp reads the last work's tile any more.
    has_codes() ? copy(typename Shape::KeyCache{}) : copy(typename Shape::Input{});
    if constexpr (is_quantized<typename Shape::KeyCache>) next_scales_ = rows.query_scales();
    if (problem_.finds_bad_page(work.sequence, work.checked_keys,
                                unhoisted_thread_index() % warpgroup_size, warpgroup_size)) {
      parameters_.index_error.raise(IndexError::page);
      work.has_bad_page[block_] = true;
    }
  }

  /// Whether Q has the type of a cache that is widened.
  QK_DEVICE bool has_codes() const {
    return Shape::widens_keys && problem_.input_type == dtype_of<typename Shape::KeyCache>;
  }

  /// To fp16, in place. Returns what the rows must be multiplied by.
  QK_DEVICE PerRow convert() const {
    PerRow units{1, 1};
    if constexpr (Shape::widens_keys) {
      if (problem_.input_type == DType::fp16) return units;
      Words<4> chunks[thread_rows][row_chunks];
      for_each_chunk(
          [&](int row, int chunk, std::uint32_t from) { chunks[row][chunk] = load_shared(from); });
      if (has_codes()) {
        for_each_chunk([&](int row, int chunk, std::uint32_t /*address*/) {
          Words<4>& words = chunks[row][chunk];
          words = widen_to_fp16<typename Shape::KeyCache>(words.at[0], words.at[1]);
        });
      } else {
        units = per_row([&](int row) { return fit_to_fp16<warp_size>(chunks[row], 4); });
      }
      for_each_chunk(
          [&](int row, int chunk, std::uint32_t to) { store_shared(to, chunks[row][chunk]); });
    }
    return units;
  }

  QK_DEVICE PerRow mean_logits() const {
    if constexpr (Shape::widens_keys) {
      if (problem_.input_type == DType::bf16) return rows().template mean_logits<Bf16>();
      if (problem_.input_type == DType::fp16) return rows().template mean_logits<Fp16>();
    }
    return rows().template mean_logits<typename Shape::KeyCache>();
  }

  const PackedParameters<Shape>& parameters_;
  const AttentionProblem& problem_;
  PackedWork* works_;
  Cursor<Shape::work_stages> upcoming_;
  Tile& tile_;
  int block_;
  bool is_fetched_ = false;  ///< Whether the upcoming work's rows are on their way
  PerRow next_scales_{1, 1};

  // The current work's.
  const PackedWork* work_ = nullptr;
  PerRow scales_{};  ///< Q's × the softmax scale × log2(e)
  PerRow means_{};   ///< For a soft cap
};

}  // namespace quantkernels::gpu::hopper::attention
