// Writing a GEMM's results through staging tiles in shared memory.
#pragma once

#include "formats/built_types.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/hopper/gemm/shape.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// A 16-bit out is rounded once, so with `accumulate` its staging tiles hold fp32.
QK_HOST_DEVICE inline DType staging_type(const GemmProblem& problem) {
  return problem.accumulate && problem.out_type != DType::int32 ? DType::fp32 : problem.out_type;
}

/// Calls `use(Element{})` with the staging tiles' type.
template <class Sum, class Use>
QK_DEVICE void with_staging_type(const GemmProblem& problem, Use use) {
  const DType type = staging_type(problem);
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

/// The first of a warp's rows in a staging tile.
QK_DEVICE int warp_row() { return thread_index() / warp_size % warpgroup_warps * warp_rows; }

/// The part of out that a staging tile covers.
struct OutWindow {
  void* first;
  std::int64_t row_stride;
  int row_end;  ///< Of the warp's rows.
  int columns;
  DType type;
  bool accumulate;
  bool takes_chunks;  ///< Whether rows are whole, aligned 16-byte vectors.
};

template <class Out, class Staging>
QK_DEVICE void store_elements(const OutWindow& window, Staging& staged) {
  using Element = typename Staging::Element;
#pragma unroll 1
  for (int index = warp_row() * staged.columns + lane_index();
       index < window.row_end * staged.columns; index += warp_size) {
    const int row = index / staged.columns;
    const int column = index % staged.columns;
    if (column >= window.columns) continue;
    Out& out = static_cast<Out*>(window.first)[row * window.row_stride + column];
    const Element value = staged.at(row, column);
    if constexpr (storage_bits<Element> == 16) {
      out = value;
    } else if constexpr (storage_bits<Out> == 16) {
      out = narrow<Out>(value + widen(out));
    } else {
      out = window.accumulate ? value + out : value;
    }
  }
}

template <class Staging>
QK_DEVICE void store_chunks(const OutWindow& window, Staging& staged) {
  using Element = typename Staging::Element;
  constexpr int row_chunks = Staging::row_bytes / sizeof(uint4);
  const int column = lane_index() % row_chunks * staged.columns / row_chunks;
  if (column >= window.columns) return;
#pragma unroll 1
  for (int row = warp_row() + lane_index() / row_chunks; row < window.row_end;
       row += warp_size / row_chunks) {
    Element& first = static_cast<Element*>(window.first)[row * window.row_stride + column];
    reinterpret_cast<uint4&>(first) = reinterpret_cast<const uint4&>(staged.at(row, column));
  }
}

/// For what TMA cannot do: a group's last rows, an unaligned out, adding to 16 bits.
template <class Staging>
__device__ __noinline__ void store_by_lanes(OutWindow window, Staging& staged) {
  using Element = typename Staging::Element;
  if constexpr (std::is_same_v<Element, float> && is_built<DType::fp16>) {
    if (window.type == DType::fp16) return store_elements<Fp16>(window, staged);
  }
  if constexpr (std::is_same_v<Element, float> && is_built<DType::bf16>) {
    if (window.type == DType::bf16) return store_elements<Bf16>(window, staged);
  }
  if (window.takes_chunks && !window.accumulate) return store_chunks(window, staged);
  store_elements<Element>(window, staged);
}

/// The place in out of each of a consumer's staging tiles.
template <class Shape, class Element>
class StagingPlaces {
 public:
  static constexpr int width = Shape::template StagingTile<Element>::columns;
  static constexpr int per_row_block = Shape::own_columns / width;
  static constexpr int count = Shape::row_blocks * per_row_block;

  QK_DEVICE StagingPlaces(const Parameters& parameters, const Work& work, int consumer) {
    const GemmProblem& problem = parameters.problem;
    first_ = {work.first_column + Shape::first_column(consumer),
              work.first_row + Shape::first_row(consumer),
              work.split * problem.groups + (problem.has_group_offsets ? 0 : work.group)};
    // TMA stops at the end of out, but not at the end of a group.
    suit_tma_ =
        parameters.has_out_map &&
        (work.row_end == problem.m || corner_of(count - 1).row + warpgroup_rows <= work.row_end);
  }

  QK_DEVICE bool suit_tma() const { return suit_tma_; }

  QK_DEVICE Corner corner_of(int staged) const {
    return {first_.column + staged % per_row_block * width,
            first_.row + staged / per_row_block * warpgroup_rows, first_.second};
  }

 private:
  Corner first_;
  bool suit_tma_;
};

/// The warp that stores the consumers' staging tiles by TMA, and waits for the stores.
template <class Shape>
class StagingSender {
 public:
  QK_DEVICE StagingSender(const Parameters& parameters, SharedStorage<Shape>& shared)
      : parameters_(parameters), shared_(shared), cursor_(shared.staging_pipeline) {
    if (parameters.has_out_map && is_elected()) prefetch(parameters.out);
  }

  QK_DEVICE void send(const Work& work) {
    last_stage_ = (last_stage_ + work.k_blocks) % Shape::stages;
    const DType type = staging_type(parameters_.problem);
    type == DType::fp32 || type == DType::int32 ? send_as<float>(work) : send_as<Bf16>(work);
  }

 private:
  template <class Element>
  QK_DEVICE void send_as(const Work& work) {
    using Places = StagingPlaces<Shape, Element>;
    // A lane for each consumer.
    const int consumer = lane_index() % Shape::consumers;
    const Places staging_tiles(parameters_, work, consumer);
    const bool sends = lane_index() < Shape::consumers && staging_tiles.suit_tma();
    const bool adds = storage_bits<Element> == 32 && parameters_.problem.accumulate;
#pragma unroll 1
    for (int index = 0; index < Places::count; ++index) {
      if (index % Shape::batch_tiles == 0) cursor_.wait_until_full();
      const auto& staged = shared_.template staged<Element>(consumer, index, last_stage_);
      const Corner corner = staging_tiles.corner_of(index);
      if (sends && corner.row < work.row_end) {
        adds ? tma_reduce_add(staged, parameters_.out, corner)
             : tma_store(staged, parameters_.out, corner);
      }
      tma_store_commit();
      const bool returns_stage =
          Shape::borrowed_tiles > 0 && index + 1 == Places::count - Shape::own_tiles;
      const bool ends_batch = (index + 1) % Shape::batch_tiles == 0;
      if (returns_stage || ends_batch) tma_store_wait<0>();
      if (returns_stage) {
        shared_.operand_pipeline.release_to(parameters_.schedule.cluster.blocks(), last_stage_,
                                            Shape::Consumers::warps);
      }
      if (ends_batch) cursor_.release();
    }
  }

  const Parameters& parameters_;
  SharedStorage<Shape>& shared_;
  Cursor<Shape::staging_batches> cursor_;
  int last_stage_ = Shape::stages - 1;
};

/// The consumer's side of the epilogue. Each warp fills 16 rows of every staging tile.
template <class Shape>
class StagingWriter {
 public:
  /// For an int32 out, its bits.
  using Results = Accumulator<Shape::own_columns>;

  QK_DEVICE StagingWriter(const Parameters& parameters, SharedStorage<Shape>& shared, int consumer)
      : parameters_(parameters),
        shared_(shared),
        cursor_(shared.staging_pipeline),
        consumer_(consumer) {}

  /// Calls `results_of` once for each row block. The last k-block was in `last_stage`.
  template <class Element, class ResultsOf>
  QK_DEVICE void store(const Work& work, int last_stage, ResultsOf results_of) {
    using Places = StagingPlaces<Shape, Element>;
    const Places staging_tiles(parameters_, work, consumer_);
    Results results;
    QK_UNROLL for (int index = 0; index < Places::count; ++index) {
      if (index % Places::per_row_block == 0) results = results_of(index / Places::per_row_block);
      if (index % Shape::batch_tiles == 0) cursor_.wait_until_empty();
      // The other warps' MMAs must be done with the stage.
      if (index == 0 && Shape::borrowed_tiles > 0) sync_consumers<Shape::consumers>();
      fill(shared_.template staged<Element>(consumer_, index, last_stage), results,
           index % Places::per_row_block * Places::width);
      if ((index + 1) % Shape::batch_tiles != 0) continue;
      if (!staging_tiles.suit_tma()) [[unlikely]] {
        __syncwarp();
#pragma unroll 1
        for (int staged = index + 1 - Shape::batch_tiles; staged <= index; ++staged) {
          store_by_lanes(window_at(staging_tiles.corner_of(staged), work.row_end),
                         shared_.template staged<Element>(consumer_, staged, last_stage));
        }
      }
      fence_async_proxy();
      cursor_.fill().arrive_as_warp();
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

  template <class Staging>
  QK_DEVICE static void fill(Staging& staged, Results& results, int first_column) {
    using Element = typename Staging::Element;
    const unsigned lane = lane_index();
    QK_UNROLL for (int column = 0; column < staged.columns; column += 16) {
      // Four pairs of adjacent columns: each row's from the first eight columns, then the next.
      const float* pairs = &results(0, (first_column + column) / 4);
      if constexpr (storage_bits<Element> == 16) {
        store_matrices(staged.address_of(warp_row() + lane % 16, column + lane / 16 * 8),
                       pack<Element>(pairs), pack<Element>(pairs + 2), pack<Element>(pairs + 4),
                       pack<Element>(pairs + 6));
      } else {
        QK_UNROLL for (int pair = 0; pair < 4; ++pair) {
          // Scalar stores, as a vector store would put each accumulator in its MMA result's bank.
          auto* first = reinterpret_cast<volatile float*>(&staged.at(
              warp_row() + lane / 4 + pair % 2 * 8, column + pair / 2 * 8 + lane % 4 * 2));
          first[0] = pairs[2 * pair];
          first[1] = pairs[2 * pair + 1];
        }
      }
    }
  }

  const Parameters& parameters_;
  SharedStorage<Shape>& shared_;
  Cursor<Shape::staging_batches> cursor_;
  int consumer_;
};

}  // namespace quantkernels::gpu::hopper::gemm
