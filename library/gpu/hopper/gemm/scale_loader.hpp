// The two warps that gather a GEMM's scales and bias into shared memory, whatever their layout.
#pragma once

#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/hopper/gemm/shared.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// Calls `visit(i, index)` for a lane's i-th index below `count`, which is at most `most`.
template <int most, class Visit>
QK_DEVICE void for_each_owned(int count, Visit visit) {
  QK_UNROLL for (int first = 0; first < most; first += warp_size) {
    if (first + lane_index() < count) visit(first / warp_size, first + lane_index());
  }
}

/// Up to `most` values for the epilogue. They wait in a warp's registers while the consumers still
/// use the last work's, as a short K would not hide their loads.
template <int most>
class Fetched {
 public:
  /// All are `otherwise` unless they `exist`.
  template <class Load>
  QK_DEVICE Fetched(int count, bool exist, float otherwise, Load load) : count_(count) {
    QK_UNROLL for (float& value : values_) value = otherwise;
    if (exist) for_each_owned<most>(count, [&](int i, int index) { values_[i] = load(index); });
  }

  QK_DEVICE void store(float* to) const {
    for_each_owned<most>(count_, [&](int i, int index) { to[index] = values_[i]; });
  }

 private:
  int count_;
  float values_[ceil_div(most, warp_size)];
};

/// Stands for the scales of an operand that has none.
static __device__ const float unit_scale = 1;

/// The warps take the k-blocks' scales in turn. Without those, the first takes the epilogue's
/// scales. The second takes the bias.
template <class Shape>
class ScaleLoader {
  static constexpr Tile tile = Shape::tile;
  static constexpr int b_scales = SharedLayout::b_scale_count(tile);

 public:
  QK_DEVICE ScaleLoader(const Parameters& parameters, Shared<Shape> shared, bool is_second)
      : problem_(parameters.problem),
        shared_(shared),
        rows_(round_up(parameters.schedule.tiling().rows, 16)),
        operands_(shared.operand_cursor()),
        epilogue_(shared.barriers().epilogue),
        is_second_(is_second) {}

  QK_DEVICE void load(const Work& work) {
    if constexpr (Shape::has_block_scales) {
      load_block_scales(work);
      // Waiting for the last work's epilogue would hold up the next one's scales.
      if (!is_second_ || problem_.bias_type == DType::none) return;
    }
    if (is_second_) {
      const auto biases = fetch_biases(work);
      epilogue_.wait_until_empty();
      biases.store(shared_.biases());
    } else if constexpr (!Shape::has_block_scales) {
      const Fetched<tile.rows> of_a(rows_, problem_.a_scales.data != nullptr, 1, [&](int index) {
        return *problem_.a_scales.address(work.group, a_row(work, index));
      });
      const Fetched<b_scales> of_b(b_scales, problem_.b_scales.data != nullptr, 1, [&](int index) {
        return *problem_.b_scales.address(work.group, b_row(work, index));
      });
      epilogue_.wait_until_empty();
      of_a.store(shared_.a_scales());
      of_b.store(shared_.b_scales());
    }
    epilogue_.fill().arrive();
  }

 private:
  /// The row at `index` in a tile. Those past the matrix repeat its last.
  QK_DEVICE int a_row(const Work& work, int index) const {
    return min(work.first_row + index, problem_.m - 1);
  }

  /// With a gate, strips of gates and of their up values alternate.
  QK_DEVICE int b_row(const Work& work, unsigned index) const {
    if (!tile.can_fuse() || !problem_.is_gated()) {
      return min(work.first_column + index, problem_.n - 1);
    }
    const int column =
        work.first_column / 2 + index / (2 * strip_size) * strip_size + index % strip_size;
    return problem_.first_b_row(min(column, problem_.n / 2 - 1), 1, index / strip_size % 2);
  }

  QK_DEVICE Fetched<tile.columns> fetch_biases(const Work& work) const {
    return {tile.columns, problem_.bias_type != DType::none, 0, [&](int index) {
              const int row = b_row(work, index);
              return std::is_integral_v<typename Shape::Sum> && problem_.out_type == DType::int32
                         ? __int_as_float(load_bias<std::int32_t>(problem_, work.group, row))
                         : load_bias(problem_, work.group, row);
            }};
  }

  /// A stage's scales are one list, b's and then a's. A small tile leaves about 100 cycles for each
  /// k-block, so the loop is compiled for each number of copies that a lane may have to make.
  template <int copies = ceil_div(b_scales + 16, warp_size)>
  QK_DEVICE void load_block_scales(const Work& work) {
    const int count = b_scales + rows_;
    if constexpr (copies * warp_size < b_scales + tile.rows) {
      if (count > copies * warp_size) return load_block_scales<copies + 1>(work);
    }
    const int lane = unhoisted_thread_index() % warp_size;
    const auto index_of = [&](int copy) {
      const int index = copy * warp_size + lane;
      return copy + 1 < copies ? index : min(index, count - 1);
    };
    const int skipped = is_second_ ? 1 : 0;
    const bool is_past_k = work.first_k_block * gemm_scale_block >= problem_.k;
    const float* from[copies];
    std::int64_t strides[copies];
    QK_UNROLL for (int copy = 0; copy < copies; ++copy) {
      const int index = index_of(copy);
      const bool is_of_b = copy * warp_size < b_scales && index < b_scales;
      const MatrixScales& scales = is_of_b ? problem_.b_scales : problem_.a_scales;
      const int row = is_of_b ? b_row(work, index * tile.scale_columns())
                              : a_row(work, row_of_a_scale(index - b_scales));
      from[copy] = scales.data == nullptr || is_past_k
                       ? &unit_scale
                       : scales.address(work.group, row, work.first_k_block + skipped);
      strides[copy] = 2 * scales.k_stride;
    }
#pragma unroll 1
    for (int k_block = 0; k_block < work.k_blocks; ++k_block) {
      if (k_block % 2 != skipped) {
        operands_.skip();
        continue;
      }
      float* const to = shared_.b_scales(operands_.wait_until_empty());
      QK_UNROLL for (int copy = 0; copy < copies; ++copy) copy_word(to[index_of(copy)], from[copy]);
      operands_.fill().arrive_after_words();
      QK_UNROLL for (int copy = 0; copy < copies; ++copy) from[copy] += strides[copy];
    }
  }

  /// In the transposed form, a thread finds four of its rows' block scales in one read.
  QK_DEVICE static int row_of_a_scale(unsigned index) {
    if (tile.is_upright()) return index;
    return index / 16 * 16 + index % 4 / 2 * 8 + index % 16 / 4 * 2 + index % 2;
  }

  const GemmProblem& problem_;
  Shared<Shape> shared_;
  int rows_;
  Cursor<max_stages, UsedStages> operands_;
  Cursor<1> epilogue_;
  bool is_second_;
};

}  // namespace quantkernels::gpu::hopper::gemm
