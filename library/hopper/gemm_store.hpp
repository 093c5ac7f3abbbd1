// Writing a warp's 16 rows of a GEMM's results, a box at a time, through shared memory.
#pragma once

#include "gpu/arch/convert.hpp"
#include "hopper/gemm_shape.hpp"
#include "problem/built_types.hpp"

namespace quantkernels::hopper {

/// A 16-bit out is rounded once, so with `accumulate` its boxes hold fp32.
QK_HOST_DEVICE inline DType box_type(const GemmProblem& problem) {
  return problem.accumulate && problem.out_type != DType::int32 ? DType::fp32 : problem.out_type;
}

/// The part of out that a box covers.
struct OutWindow {
  void* first;
  std::int64_t row_stride;
  int rows;
  int columns;
  DType type;
  bool accumulate;
  bool takes_chunks;  ///< Whether runs of 16 bytes are aligned and whole.
};

template <class Out, class Element>
QK_DEVICE void store_elements(const OutWindow& window, OutBox<Element>& box) {
#pragma unroll 1
  for (int index = lane_index(); index < window.rows * box.columns; index += warp_size) {
    const int row = index / box.columns;
    const int column = index % box.columns;
    if (column >= window.columns) continue;
    Out& out = static_cast<Out*>(window.first)[row * window.row_stride + column];
    const Element value = box.at(row, column);
    if constexpr (sizeof(Element) == 2) {
      out = value;
    } else if constexpr (sizeof(Out) == 2) {
      out = gpu::narrow<Out>(value + gpu::widen(out));
    } else {
      out = window.accumulate ? value + out : value;
    }
  }
}

template <class Element>
QK_DEVICE void store_chunks(const OutWindow& window, OutBox<Element>& box) {
  const int column = quad_lane() * box.columns / 4;
  if (column >= window.columns) return;
  for (int row = lane_index() / 4; row < window.rows; row += warp_size / 4) {
    Element& first = static_cast<Element*>(window.first)[row * window.row_stride + column];
    reinterpret_cast<uint4&>(first) = reinterpret_cast<const uint4&>(box.at(row, column));
  }
}

/// For what the copy engine cannot do: a group's last rows, an unaligned out, adding to 16 bits.
template <class Element>
__device__ __noinline__ void store_by_lanes(OutWindow window, OutBox<Element>& box) {
  if constexpr (std::is_same_v<Element, float> && is_built<DType::fp16>) {
    if (window.type == DType::fp16) return store_elements<Fp16>(window, box);
  }
  if constexpr (std::is_same_v<Element, float> && is_built<DType::bf16>) {
    if (window.type == DType::bf16) return store_elements<Bf16>(window, box);
  }
  if (window.takes_chunks && !window.accumulate) return store_chunks(window, box);
  store_elements<Element>(window, box);
}

template <class Shape>
class WarpStore {
 public:
  /// For an int32 out, its bits.
  using Results = Accumulator<Shape::own_columns>;

  /// The row and the column are those of the warpgroup's half within the tile.
  QK_DEVICE WarpStore(const GemmParameters& parameters, GemmShared<Shape>& shared, int warp,
                      int row, int column)
      : parameters_(parameters),
        boxes_(shared.boxes[warp]),
        row_(row + warp % warpgroup_warps * warp_rows),
        column_(column) {}

  QK_DEVICE void store(const GemmWork& work, Results (&strips)[Shape::strips]) {
    const DType type = box_type(parameters_.problem);
    if (type == DType::fp32) store_as<float>(work, strips);
    if constexpr (is_built<DType::fp16>) {
      if (type == DType::fp16) store_as<Fp16>(work, strips);
    }
    if constexpr (is_built<DType::bf16>) {
      if (type == DType::bf16) store_as<Bf16>(work, strips);
    }
    if constexpr (std::is_integral_v<typename Shape::Sum>) {
      if (type == DType::int32) store_as<std::uint32_t>(work, strips);
    }
  }

 private:
  /// They share one fence, which is slow.
  static constexpr int boxes_at_once = Shape::own_columns % 64 == 0 ? 2 : 1;

  template <class Element>
  QK_DEVICE void store_as(const GemmWork& work, Results (&strips)[Shape::strips]) {
    const GemmProblem& problem = parameters_.problem;
    const int group = work.split * problem.groups + (problem.has_group_offsets ? 0 : work.group);
    QK_UNROLL
    for (int strip = 0; strip < Shape::strips; ++strip) {
      const int row = work.first_row + row_ + strip * warpgroup_rows;
      if (row >= work.row_end) break;
      // The copy engine stops at the end of out, but not at the end of a group.
      const bool uses_engine =
          parameters_.has_out_map && (row + warp_rows <= work.row_end || work.row_end == problem.m);
      QK_UNROLL
      for (int column = 0; column < Shape::own_columns;
           column += boxes_at_once * OutBox<Element>::columns) {
        store_boxes<Element>(strips[strip], column,
                             {work.first_column + column_ + column, row, group}, work.row_end,
                             uses_engine);
      }
    }
  }

  template <class Element>
  QK_DEVICE void store_boxes(Results& results, int first_column, Corner corner, int row_end,
                             bool uses_engine) {
    constexpr int width = OutBox<Element>::columns;
    OutBox<Element>* boxes[boxes_at_once];
    finish_stores<Shape::boxes_per_warp - boxes_at_once>();
    __syncwarp();
    QK_UNROLL
    for (int index = 0; index < boxes_at_once; ++index) {
      boxes[index] = &next_box<Element>();
      fill(*boxes[index], results, first_column + index * width);
    }
    fence_async_proxy();
    __syncwarp();
    const auto for_each_box = [&](auto visit) {
      QK_UNROLL
      for (int index = 0; index < boxes_at_once; ++index) {
        visit(*boxes[index], Corner{corner.column + index * width, corner.row, corner.second});
      }
    };
    if (!uses_engine) [[unlikely]] {
      for_each_box([&](auto& box, Corner at) { store_by_lanes(window_at(at, row_end), box); });
      finish_stores<0>();  // These boxes took turns in the ring, but none among the stores.
    } else if (is_elected()) {
      for_each_box([&](auto& box, Corner at) {
        box.store(parameters_.out, at, parameters_.problem.accumulate);
      });
    }
  }

  QK_DEVICE OutWindow window_at(Corner corner, int row_end) const {
    const GemmProblem& problem = parameters_.problem;
    const Matrices& out = problem.out;
    const int element_bytes =
        problem.out_type == DType::fp16 || problem.out_type == DType::bf16 ? 2 : 4;
    const std::int64_t offset =
        corner.second * out.group_stride + corner.row * out.row_stride + corner.column;
    return {.first = static_cast<char*>(out.data) + offset * element_bytes,
            .row_stride = out.row_stride,
            .rows = min(row_end - corner.row, warp_rows),
            .columns = problem.n - corner.column,
            .type = problem.out_type,
            .accumulate = problem.accumulate,
            .takes_chunks = parameters_.has_out_map};
  }

  template <class Element>
  QK_DEVICE OutBox<Element>& next_box() {
    slot_ = slot_ + 1 == Shape::boxes_per_warp ? 0 : slot_ + 1;
    return reinterpret_cast<OutBox<Element>&>(boxes_[slot_]);
  }

  template <class Element>
  QK_DEVICE static void fill(OutBox<Element>& box, Results& results, int first_column) {
    const unsigned lane = lane_index();
    QK_UNROLL
    for (int column = 0; column < box.columns; column += 16) {
      // Four pairs of adjacent columns: each row's from the first eight columns, then the next.
      const float* pairs = &results.at(0, (first_column + column) / 4);
      if constexpr (sizeof(Element) == 2) {
        store_matrices(box.address_of(lane % 16, column + lane / 16 * 8), gpu::pack<Element>(pairs),
                       gpu::pack<Element>(pairs + 2), gpu::pack<Element>(pairs + 4),
                       gpu::pack<Element>(pairs + 6));
      } else {
        QK_UNROLL
        for (int pair = 0; pair < 4; ++pair) {
          Element& first = box.at(lane / 4 + pair % 2 * 8, pair / 2 * 8 + lane % 4 * 2);
          reinterpret_cast<float2&>(first) = {pairs[2 * pair], pairs[2 * pair + 1]};
        }
      }
    }
  }

  const GemmParameters& parameters_;
  OutBox<float>* boxes_;
  int row_;
  int column_;
  int slot_ = 0;
};

}  // namespace quantkernels::hopper
