// A consumer's query block, where its rows are packed. It gathers them itself.
#pragma once

#include "gpu/arch/widen.hpp"
#include "gpu/common/fit_to_fp16.hpp"
#include "gpu/hopper/attention/epilogue.hpp"
#include "gpu/hopper/attention/packed_finder.hpp"
#include "gpu/hopper/attention/transform.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape, bool takes_modifiers>
class PackedQueries {
 public:
  static constexpr bool has_modifiers = takes_modifiers;
  using Tile = typename Shape::QueryTile;
  using Scores = Accumulator<Shape::keys>;

  QK_DEVICE PackedQueries(const PackedParameters<Shape>& parameters, Tile& tile, int block)
      : parameters_(parameters), problem_(parameters.problem), tile_(tile), block_(block) {}

  QK_DEVICE void begin(const PackedWork& work) {
    work_ = &work;
    sync_warpgroup();  // No warp reads the last work's tile any more.
    const float scale = problem_.softmax_scale * log2_e;
    scales_ = PerRow{scale, scale} * load();
    if constexpr (is_quantized<typename Shape::KeyCache>) scales_ = scales_ * rows().query_scales();
    if (has_modifiers && problem_.softcap != 0) means_ = mean_logits();
    const bool finds_bad_page = problem_.finds_bad_page(
        work.sequence, work.checked_keys, thread_index() % warpgroup_size, warpgroup_size);
    if (finds_bad_page) parameters_.index_error.raise(IndexError::page);
    wait_for_async_copies();
    fence_async_proxy();
    is_valid_ = !sync_warpgroup(finds_bad_page) && work.sequence.is_valid;
  }

  /// For a warpgroup that only writes results.
  QK_DEVICE void begin_without_queries(const PackedWork& work) { work_ = &work; }

  QK_DEVICE const Tile& tile() const { return tile_; }
  QK_DEVICE static void release() {}
  QK_DEVICE bool is_valid() const { return is_valid_; }

  QK_DEVICE bool has_fine_scales() const { return parameters_.has_fine_scales; }

  QK_DEVICE PerRow transform(Scores& scores, int tile, TileMetadata metadata) const {
    const PerRow scales = scales_ * PerRow{metadata.score_scale, metadata.score_scale};
    const bool is_special =
        metadata.is_ordinary == 0 | is_too_small(scales[0]) | is_too_small(scales[1]);
    return transform_scores<Shape, has_modifiers>(scores, rows(), tile, scales, means_,
                                                  !in_any_lane(is_special));
  }

  QK_DEVICE Epilogue<Shape> epilogue(int first_column = 0) const {
    return {rows(), mean_logits(), is_valid_, first_column};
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

  QK_DEVICE QueryRows<true> rows() const {
    return {problem_, *work_, work_->blocks[block_], parameters_.schedule.group};
  }

  QK_DEVICE static int column_of(int chunk) { return (4 * chunk + quad_lane()) * chunk_size; }

  QK_DEVICE std::uint32_t address_of(int row, int chunk, int thread) const {
    const std::uint32_t first =
        tile_.address_of(row_of_thread(row, thread), thread % 4 * chunk_size);
    return Tile::further(first, 4 * chunk * chunk_size);
  }

  template <class Element>
  QK_DEVICE const Element* source(int row) const {
    return static_cast<const Element*>(problem_.q.data) + rows().offset_in(problem_.q, row);
  }

  /// Returns what the tile's rows must be multiplied by.
  QK_DEVICE PerRow load() {
    const int thread = unhoisted_thread_index();
    if constexpr (Shape::widens_keys) {
      if (problem_.input_type != DType::fp16) return load_as_fp16(thread);
    }
    QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
      const auto* from = source<typename Shape::Input>(row);
      QK_UNROLL for (int chunk = 0; chunk < row_chunks; ++chunk) {
        const int column = column_of(chunk);
        copy_16_bytes_async(__cvta_shared_to_generic(address_of(row, chunk, thread)), from + column,
                            column < problem_.head_size);
      }
    }
    return {1, 1};
  }

  QK_DEVICE PerRow load_as_fp16(int thread) {
    Words<4> chunks[thread_rows][row_chunks];
    PerRow units{1, 1};
    if (problem_.input_type == DType::bf16) {
      for_each_chunk([&](int row, int chunk, bool exists) {
        chunks[row][chunk] = load_if<false>(exists, source<Bf16>(row) + column_of(chunk));
      });
      units = per_row([&](int row) { return fit_to_fp16<warp_size>(chunks[row], 4); });
    } else {
      using Cache = typename Shape::KeyCache;
      for_each_chunk([&](int row, int chunk, bool exists) {
        const auto* from = reinterpret_cast<const Words<2>*>(source<Cache>(row) + column_of(chunk));
        const Words<2> codes = exists ? *from : Words<2>{};
        chunks[row][chunk] = widen_to_fp16<Cache>(codes.at[0], codes.at[1]);
      });
    }
    for_each_chunk([&](int row, int chunk, bool /*exists*/) {
      store_shared(address_of(row, chunk, thread), chunks[row][chunk]);
    });
    return units;
  }

  template <class Visit>
  QK_DEVICE void for_each_chunk(Visit visit) const {
    QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
      QK_UNROLL for (int chunk = 0; chunk < row_chunks; ++chunk) {
        visit(row, chunk, column_of(chunk) < problem_.head_size);
      }
    }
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
  Tile& tile_;
  int block_;

  // The current work's.
  const PackedWork* work_ = nullptr;
  PerRow scales_{};  ///< Q's × the softmax scale × log2(e)
  PerRow means_{};   ///< For a soft cap
  bool is_valid_ = true;
};

}  // namespace quantkernels::gpu::hopper::attention
