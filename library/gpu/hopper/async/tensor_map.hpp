// Describing a tensor to TMA, on the host.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <string>
#include <type_traits>

#include "base/integers.hpp"
#include "base/kernel.hpp"
#include "gpu/arch/vendor.hpp"

namespace quantkernels::gpu::hopper::inline async {

/// TMA needs a tensor's address and strides to be multiples of this many bytes.
inline constexpr int tma_alignment = 16;
inline constexpr std::int64_t tma_stride_limit = std::int64_t{1} << 40;

struct OuterAxis {
  std::int64_t size;
  std::int64_t stride;  ///< In elements. Ignored when the size is 1.
};

/// A tensor as TMA sees it: adjacent columns, under rows and two more axes.
struct TmaTensor {
  const char* name;
  void* data;
  int columns;
  std::array<OuterAxis, 3> outer;

  Refusal check(int element_bytes) const {
    if (!is_aligned(data, tma_alignment)) {
      return refuse("{} is not aligned to {} bytes, which TMA needs", name, tma_alignment);
    }
    for (const OuterAxis& axis : outer) {
      const std::int64_t bytes = axis.stride * element_bytes;
      if (axis.size > 1 &&
          (bytes == 0 || bytes >= tma_stride_limit || bytes % tma_alignment != 0)) {
        return refuse(
            "{} has a stride of {}, and TMA needs positive multiples of {}, below 2^40 bytes", name,
            axis.stride, tma_alignment / element_bytes);
      }
    }
    return {};
  }
};

/// Only additions, which are to 32-bit types, care for more than the size.
template <class Element>
inline constexpr CUtensorMapDataType tensor_map_type =
    storage_bits<Element> == 8       ? CU_TENSOR_MAP_DATA_TYPE_UINT8
    : storage_bits<Element> == 16    ? CU_TENSOR_MAP_DATA_TYPE_UINT16
    : std::is_same_v<Element, float> ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                                     : CU_TENSOR_MAP_DATA_TYPE_INT32;

/// Looked up through the runtime, so that the library does not link the driver.
template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr),
        "find a function of the driver");
  return reinterpret_cast<Function*>(function);
}

/// The encoder needs a context, which a thread lacks until its first real runtime call.
inline void ensure_context() {
  static auto* const get_current = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  if (get_current(&context) == CUDA_SUCCESS && context != nullptr) return;
  int device = 0;
  check(cudaGetDevice(&device), "find the current GPU");
  check(cudaSetDevice(device), "select the GPU");
}

/// A map for `Tile`'s copies. What lies outside the tensor reads as 0 and is not written.
/// A copy takes `rows` from each of `thirds` places along the last axis.
template <class Tile>
CUtensorMap make_tensor_map(const TmaTensor& tensor, unsigned rows = Tile::rows,
                            unsigned thirds = 1) {
  std::array<cuuint64_t, 4> sizes{static_cast<cuuint64_t>(tensor.columns)};
  std::array<cuuint64_t, 3> strides{};
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const auto [size, stride] = tensor.outer[axis];
    sizes[axis + 1] = size;
    strides[axis] = size > 1 ? stride * sizeof(typename Tile::Element) : tma_alignment;
  }
  const std::array<cuuint32_t, 4> box{Tile::panel_columns, rows, 1, thirds};
  const std::array<cuuint32_t, 4> steps{1, 1, 1, 1};

  static auto* const encode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  ensure_context();
  CUtensorMap map;
  const CUresult result =
      encode(&map, tensor_map_type<typename Tile::Element>, sizes.size(), tensor.data, sizes.data(),
             strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             Tile::row_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw Error(Status::device_error,
                "failed to describe a tensor to the GPU: driver error " + std::to_string(result));
  }
  return map;
}

}  // namespace quantkernels::gpu::hopper::inline async
