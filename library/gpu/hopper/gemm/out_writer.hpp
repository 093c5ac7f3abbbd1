// Writing a consumer's results to out: by TMA where it can, and otherwise by its threads.
#pragma once

#include "formats/chosen_type.hpp"
#include "gpu/hopper/gemm/staging.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// The part of out that a consumer's results cover. It may be empty.
struct OutWindow {
  int group;  ///< As out counts them
  int first_row;
  int rows;
  int first_column;
  int columns;
};

template <class Shape>
class OutWriter {
  static constexpr bool is_upright = Shape::tile.is_upright();
  static constexpr int own_size = Shape::strips * strip_size;

 public:
  QK_DEVICE OutWriter(const Parameters& parameters, Shared<Shape> shared, int consumer)
      : parameters_(parameters),
        problem_(parameters.problem),
        shared_(shared),
        consumer_(consumer) {}

  /// For the consumer's part of some of a work's rows.
  QK_DEVICE OutWindow window_of(const Work& work, IndexRange rows) const {
    const int group = problem_.has_group_offsets ? 0 : work.group;
    const int skipped = consumer_ * own_size;
    const int shift = is_gated() ? 1 : 0;
    if constexpr (is_upright) {
      const int columns =
          min(problem_.n - work.first_column, parameters_.schedule.tiling().columns);
      return {group, work.first_row + skipped, clamped(work.rows - skipped, 0, own_size),
              work.first_column >> shift, columns >> shift};
    } else {
      const int first = work.first_column + skipped;
      return {group, work.first_row + rows.begin, rows.size(), first >> shift,
              min(problem_.n - first, own_size) >> shift};
    }
  }

  /// Until nothing reads the consumer's staging memory: neither a store nor, where it takes the
  /// stages' place, an MMA.
  QK_DEVICE void wait_for_staging() const {
    wait_for_stores();
    parameters_.layout.is_last_work ? sync_consumers<Shape::consumers>() : sync_warpgroup();
  }

  QK_DEVICE static void wait_for_stores() { tma_store_wait<0>(); }

  /// Stores each `result_of(strip, i, j)`; for an int32 out, that is its bits. It follows
  /// `wait_for_staging`.
  template <class Element, class ResultOf>
  QK_DEVICE void write(const OutWindow& window, ResultOf result_of) const {
    const Staging<Shape, Element> staging(parameters_.layout, shared_.staging(consumer_));
    const int size = is_upright ? window.columns : window.rows;
#pragma unroll 1
    for (int begin = 0; begin < size;) {
      const int end = min(begin + parameters_.layout.staged_size, size);
      staging.fill(begin, end, is_gated() ? 1 : Shape::strips, result_of);
      fence_async_proxy();
      sync_warpgroup();
      OutWindow part = window;
      (is_upright ? part.first_column : part.first_row) += begin;
      (is_upright ? part.columns : part.rows) = end - begin;
      store(staging, part);
      begin = end;
      if (begin < size) wait_for_stores(), sync_warpgroup();
    }
  }

 private:
  QK_DEVICE bool is_gated() const { return Shape::tile.can_fuse() && problem_.is_gated(); }

  /// The warps take the panels in turn. TMA takes 8 rows at a time and whole panels, and stops at
  /// the edges of out but not at those of a group or a tile.
  template <class Element>
  QK_DEVICE void store(const Staging<Shape, Element>& staging, const OutWindow& part) const {
    using Panel = typename Staging<Shape, Element>::Panel;
    const int whole = parameters_.out_rows;
    const int rows = !parameters_.has_out_map                   ? 0
                     : part.first_row + part.rows == problem_.m ? whole
                                                                : part.rows / 8 * 8;
    const bool cuts_panel = is_upright && part.first_column + part.columns < problem_.out_columns();
    const int columns = cuts_panel ? part.columns / Panel::columns * Panel::columns : part.columns;
#pragma unroll 1
    for (int column = warp_ * Panel::columns; column < columns;
         column += warpgroup_warps * Panel::columns) {
      if (!is_elected()) continue;
      const std::uint32_t from = shared_address(&staging.panel(column / Panel::columns));
      const CUtensorMap& map =
          rows == whole ? parameters_.out_maps.whole : parameters_.out_maps.eight_rows;
#pragma unroll 1
      for (int row = 0; row < rows; row += rows == whole ? whole : 8) {
        const Corner corner{part.first_column + column, part.first_row + row, part.group};
        sizeof(Element) == 4 && problem_.accumulate
            ? tma_reduce_add(from + row * Panel::row_bytes, map, corner)
            : tma_store(from + row * Panel::row_bytes, map, corner);
      }
      tma_store_commit();
    }
    if (rows < part.rows || columns < part.columns) [[unlikely]] {
      store_by_threads(staging, part, rows, columns);
    }
  }

  /// All but the first `rows` by `columns`: a group's last rows, an unaligned out, adding to 16
  /// bits.
  template <class Element>
  QK_DEVICE void store_by_threads(const Staging<Shape, Element>& staging, const OutWindow& part,
                                  int rows, int columns) const {
    const auto for_each_run = [&]<class Out, int length = 1>(auto store) {
      // Each warp takes 32 bytes of four rows at a time, or 128 in vectors.
      const int thread = unhoisted_thread_index() % warpgroup_size;
#pragma unroll 1
      for (int row = thread / 8; row < part.rows; row += warpgroup_size / 8) {
        Out* const out =
            problem_.out.at<Out>(part.group, part.first_row + row, 0) + part.first_column;
#pragma unroll 1
        for (int column = (row < rows ? columns : 0) + thread % 8 * length; column < part.columns;
             column += 8 * length) {
          store(out[column], staging.at(row, column));
        }
      }
    };
    if (parameters_.has_out_map && !problem_.accumulate) {
      for_each_run.template operator()<Element, sizeof(uint4) / sizeof(Element)>(
          [](Element& out, Element& first) {
            reinterpret_cast<uint4&>(out) = reinterpret_cast<uint4&>(first);
          });
    } else if (storage_bits<Element> < 32 || !problem_.accumulate) {
      for_each_run.template operator()<Element>([](Element& out, Element value) { out = value; });
    } else if constexpr (storage_bits<Element> == 32) {
      if (problem_.out_type == DType::int32) {
        for_each_run.template operator()<unsigned>(
            [](unsigned& out, float bits) { out += __float_as_uint(bits); });
      } else if (problem_.out_type == DType::fp32) {
        for_each_run.template operator()<float>([](float& out, float value) { out += value; });
      }
      with_built_type<Fp16, Bf16>(problem_.out_type, [&]<class Out>() {
        for_each_run.template operator()<Out>(
            [](Out& out, float value) { out = narrow<Out>(value + widen(out)); });
      });
    }
  }

  const Parameters& parameters_;
  const GemmProblem& problem_;
  Shared<Shape> shared_;
  int consumer_;
  int warp_ = warp_index() % warpgroup_warps;
};

}  // namespace quantkernels::gpu::hopper::gemm
