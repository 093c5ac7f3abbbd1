// Programmatic dependent launch (PDL): a kernel starts while the previous one drains.
#pragma once

#include <cstdint>

#include "gpu/arch/cache_hints.hpp"
#include "gpu/arch/launch.hpp"

namespace quantkernels::gpu::inline common {

/// `launch_in_parts` with PDL, for a kernel that has no dynamic shared memory.
template <class Target, auto kernel, class Parameters>
void launch_blocks(std::int64_t blocks, int threads, const Launch& call, Parameters& parameters) {
  launch_in_parts<Target, kernel>(blocks, {.threads = threads, .uses_pdl = true}, call, parameters);
}

/// Widens a non-negative number, without the cost of sign extension.
QK_DEVICE std::int64_t wide(int number) { return static_cast<unsigned>(number); }

/// Each kernel begins with this, before it touches global memory.
QK_DEVICE void pdl_wait_and_release() {
  wait_for_previous_kernel();
  let_next_kernel_start();
}

/// The same, but the first blocks call `prefetch_input` for their `block_bytes` of input before
/// they wait. That keeps memory busy while the previous kernel drains.
template <class PrefetchInput>
QK_DEVICE void pdl_wait_and_release(int block_bytes, const PrefetchInput& prefetch_input) {
  // Measured on an H100: more than this slows the previous kernel by as much as it saves.
  constexpr int bytes_per_multiprocessor = 64 * 1024;
  const std::int64_t early_bytes = wide(early_multiprocessors()) * bytes_per_multiprocessor;
  if (wide(block_index()) * block_bytes < early_bytes) prefetch_input();
  pdl_wait_and_release();
}

/// For a short kernel: the next one may launch before the previous one has ended.
QK_DEVICE void pdl_release_and_wait() {
  let_next_kernel_start();
  wait_for_previous_kernel();
}

}  // namespace quantkernels::gpu::inline common
