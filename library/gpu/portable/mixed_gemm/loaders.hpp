// A block's copies of operands, scales and zero points to a stage of shared memory.
#pragma once

#include <cstdint>

#include "gpu/arch/widen_weights.hpp"
#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/common/one_of.hpp"
#include "gpu/portable/mixed_gemm/panels.hpp"
#include "gpu/portable/mixed_gemm/shape.hpp"

namespace quantkernels::gpu::portable::mixed_gemm {

/// One thread's scales or zero points, of one of `Types`: those of one row, for one wave's part of
/// each k-block. They wait in registers as stored, since converting them would wait for the load.
template <class Shape, class Stage, int tile_rows, class... Types>
class TableCopy {
 public:
  QK_DEVICE TableCopy(const MatrixScales& source, const WorkTile& tile, int first_row, int rows)
      : source_(source) {
    const int first_k = tile.k_begin + own_depth() * wave_k;
    if (!is_active() || own_row() >= rows || source.data == nullptr) return;
    k_left_ = tile.k_end - first_k;
    next_ = source.index(tile.group, first_row + own_row(), first_k >> source.k_shift);
    if constexpr (has_async_copy) {
      with_type([&]<class T>(T) { load<Bits<T>>(k_left_); });
    } else {
      load_by_size();
    }
  }

  /// Entries past the operand's edges are those of the value `absent`.
  template <class Table, class Convert>
  QK_DEVICE void fill(Table& table, float absent, Convert convert) {
    if (!is_active()) return;
    with_type([&]<class T>(T) {
      QK_UNROLL for (int step = 0; step < Stage::steps; ++step) {
        const float value = widen(detail::bit_cast<T>(static_cast<Bits<T>>(staged_[step])));
        table[own_depth()][step][own_row()] = convert(exists(step, k_left_) ? value : absent);
      }
      k_left_ -= Shape::block_k;
      next_ += offset_of(Shape::block_k);
      if constexpr (has_async_copy) load<Bits<T>>(k_left_);
    });
  }

  /// Follows `fill` on AMD. Its compiler would wait for loads in a branch on the type, to merge
  /// their registers. So each size takes its turn, and all but one load nothing.
  QK_DEVICE void load_by_size() {
    if constexpr (sizeof...(Types) == 1) {
      (load<Bits<Types>>(k_left_), ...);
    } else {
      const int bytes = bytes_of_scale(source_.type);
      load<std::uint32_t>(bytes == 4 ? k_left_ : 0);
      load<std::uint16_t>(bytes == 2 ? k_left_ : 0);
      load<std::uint8_t>(bytes == 1 ? k_left_ : 0);
    }
  }

 private:
  template <class T>
  using Bits = gemm::OperandPanel<T>::Bits;

  QK_DEVICE static bool is_active() {
    return tile_rows * Shape::waves_deep == Shape::threads ||
           thread_index() < tile_rows * Shape::waves_deep;
  }
  QK_DEVICE static int own_row() { return thread_index() % tile_rows; }
  QK_DEVICE static int own_depth() { return thread_index() / tile_rows; }
  QK_DEVICE static bool exists(int step, int k_left) { return step * Stage::scale_k < k_left; }
  QK_DEVICE std::int64_t offset_of(int k) const {
    return (k >> source_.k_shift) * source_.k_stride;
  }

  template <class Use>
  QK_DEVICE void with_type(Use use) const {
    OneOf<Types...>::with(source_.type, use);
  }

  template <class Word>
  QK_DEVICE void load(int k_left) {
    const auto* first = static_cast<const Word*>(source_.data) + next_;
    QK_UNROLL for (int step = 0; step < Stage::steps; ++step) {
      if (exists(step, k_left)) staged_[step] = first[offset_of(step * Stage::scale_k)];
    }
  }

  const MatrixScales& source_;
  std::int64_t next_ = 0;
  int k_left_ = 0;
  std::uint32_t staged_[Stage::steps]{};
};

/// Fills stages with successive k-blocks. Other threads see one after the wait for its copy group
/// and a barrier.
template <class Shape, class Stage, template <class, int> class Copy>
class StageLoader {
 public:
  QK_DEVICE StageLoader(const GemmProblem& problem, const WorkTile& tile,
                        const Panels<Shape>& panels)
      : b_(panels.b),
        a_(panels.a),
        b_scales_(problem.b_scales, tile, tile.first_column, tile.columns),
        b_zero_points_(problem.b_zero_points, tile, tile.first_column, tile.columns),
        a_scales_(problem.a_scales, tile, tile.first_row, tile.rows),
        tensor_scale_(problem.b_tensor_scales.data == nullptr
                          ? 1.0F
                          : *problem.b_tensor_scales.address(tile.group, 0)) {}

  QK_DEVICE void fill(Stage& stage) {
    if constexpr (has_async_copy) {
      fill_operands(stage);
      fill_tables(stage);
    } else {
      // AMD's compiler cannot count loads across the tables' branches. Unless they all come after
      // one wait, it waits there for those that have just begun.
      wait_for_staged_loads();
      fill_tables(stage);
      b_scales_.load_by_size();
      if constexpr (Shape::scales_a) a_scales_.load_by_size();
      if constexpr (Shape::has_zero_points) b_zero_points_.load_by_size();
      fill_operands(stage);
    }
  }

 private:
  QK_DEVICE void fill_operands(Stage& stage) {
    b_.fill(stage.b);
    a_.fill(stage.a);
  }

  QK_DEVICE void fill_tables(Stage& stage) {
    b_scales_.fill(stage.b_scales, 1, [&](float scale) { return scale * tensor_scale_; });
    if constexpr (Shape::scales_a)
      a_scales_.fill(stage.a_scales, 1, [](float scale) { return scale; });
    if constexpr (Shape::has_zero_points) {
      b_zero_points_.fill(stage.b_offsets, 0, [](float zero_point) {
        return WeightWidener<typename Shape::Weight, typename Shape::Element>::offset_for(
            zero_point);
      });
    }
  }

  template <int rows>
  using ScaleCopy = TableCopy<Shape, Stage, rows, float, Bf16, Fp16, E8M0, E4M3>;

  Copy<decltype(Stage::b), Shape::threads> b_;
  Copy<decltype(Stage::a), Shape::threads> a_;
  ScaleCopy<Shape::columns> b_scales_;
  TableCopy<Shape, Stage, Shape::columns, std::int8_t> b_zero_points_;
  ScaleCopy<Shape::rows> a_scales_;
  float tensor_scale_;
};

}  // namespace quantkernels::gpu::portable::mixed_gemm
