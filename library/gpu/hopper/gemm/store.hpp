// Writing a GEMM's results through boxes in shared memory.
#pragma once

#include "formats/built_types.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/hopper/gemm/shape.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// A 16-bit out is rounded once, so with `accumulate` its boxes hold fp32.
QK_HOST_DEVICE inline DType box_type(const GemmProblem& problem) {
  return problem.accumulate && problem.out_type != DType::int32 ? DType::fp32 : problem.out_type;
}

/// Calls `use(Element{})` with the boxes' type.
template <class Sum, class Use>
QK_DEVICE void with_box_type(const GemmProblem& problem, Use use) {
  const DType type = box_type(problem);
  if constexpr (is_built<DType::bf16>) {
    if (type == DType::bf16) return use(Bf16{});
  }
  if constexpr (is_built<DType::fp16>) {
    if (type == DType::fp16) return use(Fp16{});
  }
  if constexpr (std::is_integral_v<Sum>) {
    if (type == DType::int32) return use(std::uint32_t{});
  }
  use(float{});
}

/// The first of a warp's rows in a box.
QK_DEVICE int warp_row() { return thread_index() / warp_size % warpgroup_warps * warp_rows; }

/// The part of out that a box covers.
struct OutWindow {
  void* first;
  std::int64_t row_stride;
  int row_end;  ///< Of the warp's rows.
  int columns;
  DType type;
  bool accumulate;
  bool takes_chunks;  ///< Whether runs of 16 bytes are aligned and whole.
};

template <class Out, class Box>
QK_DEVICE void store_elements(const OutWindow& window, Box& box) {
  using Element = typename Box::Element;
#pragma unroll 1
  for (int index = warp_row() * box.columns + lane_index(); index < window.row_end * box.columns;
       index += warp_size) {
    const int row = index / box.columns;
    const int column = index % box.columns;
    if (column >= window.columns) continue;
    Out& out = static_cast<Out*>(window.first)[row * window.row_stride + column];
    const Element value = box.at(row, column);
    if constexpr (sizeof(Element) == 2) {
      out = value;
    } else if constexpr (sizeof(Out) == 2) {
      out = narrow<Out>(value + widen(out));
    } else {
      out = window.accumulate ? value + out : value;
    }
  }
}

template <class Box>
QK_DEVICE void store_chunks(const OutWindow& window, Box& box) {
  using Element = typename Box::Element;
  constexpr int row_chunks = Box::row_bytes / sizeof(uint4);
  const int column = lane_index() % row_chunks * box.columns / row_chunks;
  if (column >= window.columns) return;
#pragma unroll 1
  for (int row = warp_row() + lane_index() / row_chunks; row < window.row_end;
       row += warp_size / row_chunks) {
    Element& first = static_cast<Element*>(window.first)[row * window.row_stride + column];
    reinterpret_cast<uint4&>(first) = reinterpret_cast<const uint4&>(box.at(row, column));
  }
}

/// For what the copy engine cannot do: a group's last rows, an unaligned out, adding to 16 bits.
template <class Box>
__device__ __noinline__ void store_by_lanes(OutWindow window, Box& box) {
  using Element = typename Box::Element;
  if constexpr (std::is_same_v<Element, float> && is_built<DType::fp16>) {
    if (window.type == DType::fp16) return store_elements<Fp16>(window, box);
  }
  if constexpr (std::is_same_v<Element, float> && is_built<DType::bf16>) {
    if (window.type == DType::bf16) return store_elements<Bf16>(window, box);
  }
  if (window.takes_chunks && !window.accumulate) return store_chunks(window, box);
  store_elements<Element>(window, box);
}

/// Where a consumer's results lie in out, cut into boxes of `Element`s.
template <class Shape, class Element>
class BoxPlaces {
 public:
  static constexpr int width = Shape::template OutBox<Element>::columns;
  static constexpr int per_strip = Shape::own_columns / width;
  static constexpr int count = Shape::strips * per_strip;

  QK_DEVICE BoxPlaces(const GemmParameters& parameters, const GemmWork& work, int consumer) {
    const GemmProblem& problem = parameters.problem;
    first_ = {work.first_column + Shape::first_column(consumer),
              work.first_row + Shape::first_row(consumer),
              work.split * problem.groups + (problem.has_group_offsets ? 0 : work.group)};
    // The copy engine stops at the end of out, but not at the end of a group.
    suit_engine_ =
        parameters.has_out_map &&
        (work.row_end == problem.m || corner_of(count - 1).row + warpgroup_rows <= work.row_end);
  }

  QK_DEVICE bool suit_engine() const { return suit_engine_; }

  QK_DEVICE Corner corner_of(int box) const {
    return {first_.column + box % per_strip * width, first_.row + box / per_strip * warpgroup_rows,
            first_.second};
  }

 private:
  Corner first_;
  bool suit_engine_;
};

/// A warp that hands the consumers' boxes to the copy engine, which holds it up until they leave.
template <class Shape>
class BoxSender {
 public:
  QK_DEVICE BoxSender(const GemmParameters& parameters, GemmShared<Shape>& shared)
      : parameters_(parameters), shared_(shared), ring_(shared.box_ring) {
    if (parameters.has_out_map && is_elected()) prefetch(parameters.out);
  }

  QK_DEVICE void send(const GemmWork& work) {
    last_slot_ = (last_slot_ + work.steps) % Shape::stages;
    const DType type = box_type(parameters_.problem);
    type == DType::fp32 || type == DType::int32 ? send_as<float>(work) : send_as<Bf16>(work);
  }

 private:
  template <class Element>
  QK_DEVICE void send_as(const GemmWork& work) {
    using Boxes = BoxPlaces<Shape, Element>;
    // A lane for each consumer.
    const int consumer = lane_index() % Shape::consumers;
    const Boxes boxes(parameters_, work, consumer);
    const bool sends = lane_index() < Shape::consumers && boxes.suit_engine();
    const bool adds = sizeof(Element) == 4 && parameters_.problem.accumulate;
#pragma unroll 1
    for (int index = 0; index < Boxes::count; ++index) {
      if (index % Shape::batch_boxes == 0) ring_.wait_until_filled();
      const auto& box = shared_.template box<Element>(consumer, index, last_slot_);
      const Corner corner = boxes.corner_of(index);
      if (sends && corner.row < work.row_end) {
        adds ? box.add_to(parameters_.out, corner) : box.store(parameters_.out, corner);
      }
      close_stores();
      const bool returns_stage =
          Shape::borrowed_boxes > 0 && index + 1 == Boxes::count - Shape::own_boxes;
      const bool ends_batch = (index + 1) % Shape::batch_boxes == 0;
      if (returns_stage || ends_batch) finish_stores<0>();
      if (returns_stage) {
        shared_.step_ring.release_to(parameters_.schedule.cluster.blocks(), last_slot_,
                                     Shape::consumer_warps);
      }
      if (ends_batch) ring_.release();
    }
  }

  const GemmParameters& parameters_;
  GemmShared<Shape>& shared_;
  RingCursor<Shape::box_batches> ring_;
  int last_slot_ = Shape::stages - 1;
};

/// A consumer's side. Each warp fills 16 rows of every box.
template <class Shape>
class BoxFiller {
 public:
  /// For an int32 out, its bits.
  using Results = Accumulator<Shape::own_columns>;

  QK_DEVICE BoxFiller(const GemmParameters& parameters, GemmShared<Shape>& shared, int consumer)
      : parameters_(parameters), shared_(shared), ring_(shared.box_ring), consumer_(consumer) {}

  /// `results_of(strip)` is asked once for each. The work's last step was in `last_slot`.
  template <class Element, class ResultsOf>
  QK_DEVICE void store(const GemmWork& work, int last_slot, ResultsOf results_of) {
    using Boxes = BoxPlaces<Shape, Element>;
    const Boxes boxes(parameters_, work, consumer_);
    Results results;
    QK_UNROLL
    for (int index = 0; index < Boxes::count; ++index) {
      if (index % Boxes::per_strip == 0) results = results_of(index / Boxes::per_strip);
      if (index % Shape::batch_boxes == 0) ring_.wait_until_empty();
      // The other warps' products must be done with the stage.
      if (index == 0 && Shape::borrowed_boxes > 0) barrier_of<Shape::consumers>();
      fill(shared_.template box<Element>(consumer_, index, last_slot), results,
           index % Boxes::per_strip * Boxes::width);
      if ((index + 1) % Shape::batch_boxes != 0) continue;
      if (!boxes.suit_engine()) [[unlikely]] {
        __syncwarp();
#pragma unroll 1
        for (int box = index + 1 - Shape::batch_boxes; box <= index; ++box) {
          store_by_lanes(window_at(boxes.corner_of(box), work.row_end),
                         shared_.template box<Element>(consumer_, box, last_slot));
        }
      }
      fence_async_proxy();
      ring_.fill().arrive_as_warp();
    }
  }

 private:
  QK_DEVICE OutWindow window_at(Corner corner, int row_end) const {
    const GemmProblem& problem = parameters_.problem;
    const Matrices& out = problem.out;
    const int element_bytes =
        problem.out_type == DType::fp16 || problem.out_type == DType::bf16 ? 2 : 4;
    const std::int64_t offset =
        corner.second * out.group_stride + corner.row * out.row_stride + corner.column;
    return {.first = static_cast<char*>(out.data) + offset * element_bytes,
            .row_stride = out.row_stride,
            .row_end = min(row_end - corner.row, warp_row() + warp_rows),
            .columns = problem.n - corner.column,
            .type = problem.out_type,
            .accumulate = problem.accumulate,
            .takes_chunks = parameters_.has_out_map};
  }

  template <class Box>
  QK_DEVICE static void fill(Box& box, Results& results, int first_column) {
    using Element = typename Box::Element;
    const unsigned lane = lane_index();
    QK_UNROLL
    for (int column = 0; column < box.columns; column += 16) {
      // Four pairs of adjacent columns: each row's from the first eight columns, then the next.
      const float* pairs = &results.at(0, (first_column + column) / 4);
      if constexpr (sizeof(Element) == 2) {
        store_matrices(box.address_of(warp_row() + lane % 16, column + lane / 16 * 8),
                       pack<Element>(pairs), pack<Element>(pairs + 2), pack<Element>(pairs + 4),
                       pack<Element>(pairs + 6));
      } else {
        QK_UNROLL
        for (int pair = 0; pair < 4; ++pair) {
          // One at a time, as a pair would tie each sum to the register bank of its product.
          auto* first = reinterpret_cast<volatile float*>(
              &box.at(warp_row() + lane / 4 + pair % 2 * 8, column + pair / 2 * 8 + lane % 4 * 2));
          first[0] = pairs[2 * pair];
          first[1] = pairs[2 * pair + 1];
        }
      }
    }
  }

  const GemmParameters& parameters_;
  GemmShared<Shape>& shared_;
  RingCursor<Shape::box_batches> ring_;
  int consumer_;
};

}  // namespace quantkernels::gpu::hopper::gemm
