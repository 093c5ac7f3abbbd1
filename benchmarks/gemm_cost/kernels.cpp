#define QK_TARGET_SM90
#include "kernels.hpp"

#include <array>
#include <cmath>

#include "generated/targets.hpp"
#include "generated/wgmma/all.hpp"
#include "gpu/hopper/gemm/launch.hpp"
#include "numerics/dropout.hpp"

namespace quantkernels::gpu::hopper::gemm {
namespace {

constexpr int blocks = 1024;
constexpr int threads = 256;

template <class T, Accumulation how, int rows, int columns, Form form = Form::transposed>
TimedKernel kernel() {
  using Shape = TileShape<T, T, form, rows, columns, form == Form::upright ? 32 : 8, how>;
  return {Shape::tile, &launch<targets::sm_90, Shape>};
}

template <class A, class B, Accumulation how, int rows, int columns>
TimedKernel mixed() {
  constexpr int step = rows <= 32 ? 8 : rows <= 160 ? 16 : 32;
  using Shape = TileShape<A, B, Form::transposed, rows, columns, step, how>;
  return {Shape::tile, &launch<targets::sm_90, Shape>};
}

template <class T>
__global__ void fill_kernel(T* data, std::size_t count) {
  for (std::size_t i = block_index() * threads + thread_index(); i < count;
       i += std::size_t{blocks} * threads) {
    const Philox bits = Philox::draw(i, 0, 1);
    const float bell = 0x1p-32F * (0.0F + bits.x + bits.y + bits.z + bits.w) - 2;
    if constexpr (std::is_same_v<T, float>) {
      data[i] = 0.01F + 0.001F * bell;
    } else {
      data[i] = narrow<T>(140 * bell);
    }
  }
}

__global__ void distance_kernel(const Bf16* got, const Bf16* wanted, std::size_t count,
                                double* squares) {
  double of_errors = 0;
  double of_values = 0;
  for (std::size_t i = block_index() * threads + thread_index(); i < count;
       i += std::size_t{blocks} * threads) {
    const double value = widen(wanted[i]);
    of_errors += (widen(got[i]) - value) * (widen(got[i]) - value);
    of_values += value * value;
  }
  if (of_errors != 0) atomicAdd(&squares[0], of_errors);
  if (of_values != 0) atomicAdd(&squares[1], of_values);
}

}  // namespace

std::span<const TimedKernel> timed_kernels() {
  using enum Accumulation;
  static const std::array kernels{
      kernel<Bf16, in_place, 128, 64>(),
      kernel<Bf16, in_place, 256, 128>(),
      kernel<Bf16, in_place, 176, 256>(),
      kernel<E4M3, promoted, 128, 64>(),
      kernel<E4M3, promoted, 208, 128>(),
      kernel<E4M3, promoted, 144, 256>(),
      kernel<E4M3, block_scaled, 128, 64>(),
      kernel<E4M3, block_scaled, 160, 128>(),
      kernel<E4M3, block_scaled, 112, 256>(),
      kernel<E4M3, block_scaled, 128, 256, Form::upright>(),
      kernel<E4M3, fully_scaled, 128, 64>(),
      kernel<E4M3, fully_scaled, 128, 128>(),
      kernel<E4M3, fully_scaled, 112, 256>(),
      kernel<Bf16, in_place, 128, 192>(),
      kernel<E4M3, promoted, 128, 192>(),
      kernel<E4M3, block_scaled, 64, 128, Form::upright>(),
      mixed<Bf16, Int4, promoted, 32, 64>(),
      mixed<Bf16, Int4, promoted, 64, 64>(),
      mixed<Bf16, Int4, promoted, 32, 256>(),
      mixed<Bf16, Int4, promoted, 160, 128>(),
      mixed<Bf16, Int4, folded, 32, 64>(),
      mixed<Bf16, Int4, folded, 64, 64>(),
      mixed<Bf16, Int4, folded, 64, 256>(),
      mixed<Bf16, Int4, folded, 256, 128>(),
      mixed<Bf16, E4M3, promoted, 32, 64>(),
      mixed<Bf16, E4M3, promoted, 64, 64>(),
      mixed<Bf16, E4M3, promoted, 32, 256>(),
      mixed<Bf16, E4M3, promoted, 160, 128>(),
      mixed<Bf16, E4M3, in_place, 224, 128>(),
      mixed<std::int8_t, Int4, promoted, 32, 64>(),
      mixed<std::int8_t, Int4, promoted, 64, 64>(),
      mixed<std::int8_t, Int4, promoted, 64, 256>(),
      mixed<std::int8_t, Int4, promoted, 192, 128>(),

  };
  return kernels;
}

void fill_randomly(void* data, std::size_t bytes, DType type) {
  with_built_type<float, Bf16, E4M3>(type, [&]<class T>() {
    fill_kernel<<<blocks, threads>>>(static_cast<T*>(data), bytes / sizeof(T));
  });
}

double relative_distance(const void* got, const void* wanted, std::size_t count) {
  static double* const sums = [] {
    double* memory = nullptr;
    check(cudaMalloc(&memory, 2 * sizeof(double)), "allocate");
    return memory;
  }();
  std::array<double, 2> squares{};
  check(cudaMemset(sums, 0, sizeof(squares)), "clear");
  distance_kernel<<<blocks, threads>>>(static_cast<const Bf16*>(got),
                                       static_cast<const Bf16*>(wanted), count, sums);
  check(cudaMemcpy(squares.data(), sums, sizeof(squares), cudaMemcpyDeviceToHost), "compare");
  return std::sqrt(squares[0] / squares[1]);
}

}  // namespace quantkernels::gpu::hopper::gemm
