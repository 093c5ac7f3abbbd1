// A small matrix of real numbers, whose type is chosen at run time.
#pragma once

#include <cstdint>

#include "formats/chosen_type.hpp"

namespace quantkernels::inline problem {

struct RealTable {
  void* data;
  std::int64_t stride;
  std::int64_t column_stride;
  DType type;  ///< fp32, fp16 or bf16, or `none`

  QK_HOST_DEVICE bool is_present() const { return type != DType::none; }

  template <class T>
  QK_HOST_DEVICE T* address(std::int64_t row, int column = 0) const {
    return static_cast<T*>(data) + row * stride + column * column_stride;
  }

  QK_HOST_DEVICE float at(std::int64_t row, int column) const {
    float value = 0;
    with_built_type<float, Fp16, Bf16>(
        type, [&]<class T>() { value = static_cast<float>(*address<T>(row, column)); });
    return value;
  }

  QK_HOST_DEVICE void set(std::int64_t row, int column, float value) const {
    with_built_type<float, Fp16, Bf16>(
        type, [&]<class T>() { *address<T>(row, column) = round_to<T>(value); });
  }
};

}  // namespace quantkernels::inline problem
