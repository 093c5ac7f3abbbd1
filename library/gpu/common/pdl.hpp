// Launching a kernel while the previous one drains, and the wait that keeps the two in order.
#pragma once

#include <cstdint>

#include "gpu/arch/cache_hints.hpp"
#include "gpu/arch/launch.hpp"

namespace quantkernels::gpu::inline common {

/// `launch_in_parts`, for a kernel that starts early and has no dynamic shared memory.
template <class Target, auto kernel, class Parameters>
void launch_blocks(std::int64_t blocks, int threads, const Launch& call, Parameters& parameters) {
  launch_in_parts<Target, kernel>(blocks, {.threads = threads, .starts_early = true}, call,
                                  parameters);
}

/// For a number that is not negative, which so widens for free.
QK_DEVICE std::int64_t wide(int number) { return static_cast<unsigned>(number); }

/// Each kernel begins with this, before it touches global memory.
QK_DEVICE void join_stream() {
  wait_for_previous_kernel();
  let_next_kernel_start();
}

/// The same, but the first blocks, which may have to wait, first have `prefetch_input` send for
/// their `block_bytes` of input. That keeps memory busy while the previous kernel drains.
template <class PrefetchInput>
QK_DEVICE void join_stream(int block_bytes, const PrefetchInput& prefetch_input) {
  // Measured on an H100: more than this slows the previous kernel by as much as it saves.
  constexpr int bytes_per_multiprocessor = 64 * 1024;
  const std::int64_t early_bytes = wide(early_multiprocessors()) * bytes_per_multiprocessor;
  if (wide(block_index()) * block_bytes < early_bytes) prefetch_input();
  join_stream();
}

/// For a short kernel, so that the one after it can start early too.
QK_DEVICE void join_stream_and_pass_on() {
  let_next_kernel_start();
  wait_for_previous_kernel();
}

}  // namespace quantkernels::gpu::inline common
