// How the scales that change along K reach the lanes that promote with them.
#pragma once

#include <type_traits>

#include "gpu/portable/gemm/shape.hpp"

namespace quantkernels::gpu::portable::gemm {

/// A thread copies the scales of one row and one column to shared memory, which holds those of an
/// even and an odd k-block.
template <class Shape>
class SharedScales {
 public:
  QK_DEVICE static int own_row() { return thread_index(); }
  QK_DEVICE static int own_column() { return thread_index(); }

  /// Others can read them after a barrier.
  QK_DEVICE void write(int parity, float a, float b) {
    if (own_row() < Shape::rows) of(parity).a[own_row()] = a;
    if (own_column() < Shape::columns) of(parity).b[own_column()] = b;
  }

  /// Rows and columns count from the wave's first.
  QK_DEVICE float a(int parity, int row) const { return of(parity).a[Shape::wave_row() + row]; }
  QK_DEVICE float b(int parity, int column) const {
    return (&of(parity).b[Shape::wave_column()])[column];
  }

 private:
  QK_DEVICE static auto& of(int parity) {
    return shared_memory<typename Shape::Shared>().operands.scales[parity];
  }
};

/// Lane i holds the scales of its wave's row and column i, for the latest k-block alone.
template <class Shape>
class ShuffledScales {
 public:
  QK_DEVICE static int own_row() { return Shape::wave_row() + lane(); }
  QK_DEVICE static int own_column() { return Shape::wave_column() + lane(); }

  QK_DEVICE void write(int /*parity*/, float a, float b) {
    a_ = a;
    b_ = b;
  }

  QK_DEVICE float a(int /*parity*/, int row) const { return shuffle_from(a_, row); }
  QK_DEVICE float b(int /*parity*/, int column) const { return shuffle_from(b_, column); }

 private:
  QK_DEVICE static int lane() { return lane_index<typename Shape::Instruction>(); }

  float a_ = 0;
  float b_ = 0;
};

template <class Shape>
using ScaleExchange =
    std::conditional_t<Shape::shuffles_scales, ShuffledScales<Shape>, SharedScales<Shape>>;

}  // namespace quantkernels::gpu::portable::gemm
