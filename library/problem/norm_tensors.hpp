// A norm's tensors, seen as numbered rows of contiguous elements. Plain data, for kernel arguments.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::inline problem {

/// Where each row of one tensor starts. Axes that continue each other are merged, so most tensors
/// have no inner axes; the heads of a fused QKV tensor have one. An absent tensor's data is null.
struct RowTensor {
  static constexpr int max_inner_axes = QK_MAX_RANK - 2;

  struct Axis {
    std::int64_t size;
    std::int64_t stride;
  };

  void* data = nullptr;
  std::int64_t stride = 0;  ///< Of the outermost axis, in elements
  int inner_axes = 0;
  bool is_present = false;  ///< A plan's tensors have no data, so `check` and `cost` ask this.
  // NOLINTNEXTLINE(*-avoid-c-arrays): std::array's members are not device functions.
  Axis inner[max_inner_axes]{};  ///< Innermost first

  QK_HOST_DEVICE std::int64_t offset(std::int64_t row) const {
    std::int64_t within = 0;
    for (int axis = 0; axis < inner_axes; ++axis) {
      within += row % inner[axis].size * inner[axis].stride;
      row /= inner[axis].size;
    }
    return row * stride + within;
  }

  template <class T>
  QK_HOST_DEVICE T* row(std::int64_t index) const {
    return static_cast<T*>(data) + offset(index);
  }

  /// Whether every row starts at a multiple of `elements` elements. True of an absent tensor.
  bool is_aligned_to(int elements, int element_bytes) const {
    for (int axis = 0; axis < inner_axes; ++axis) {
      if (inner[axis].stride % elements != 0) return false;
    }
    return stride % elements == 0 &&
           is_aligned(data, static_cast<std::uintptr_t>(elements) * element_bytes);
  }
};

/// One value per column, without gaps. An absent vector's data is null.
struct ColumnVector {
  void* data = nullptr;
  bool is_present = false;
  bool is_fp32 = false;  ///< Otherwise it has the input's type.
};

}  // namespace quantkernels::inline problem
