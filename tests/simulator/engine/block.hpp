// Runs a block on the calling host thread, with a fibre for each of its threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "engine/kernel.hpp"

namespace simulator {

/// Of the waves between two barriers, and of the lanes between two of a wave's instructions.
enum class Order : std::uint8_t { ascending, descending, shuffled };

struct Dispatch {
  const Chip* chip;
  const Kernel* kernel;
  const void* parameters;
  unsigned blocks;
  unsigned threads;
  std::size_t dynamic_lds_bytes;
};

inline constexpr unsigned max_threads = 1024;

/// Gives what went wrong, or nothing.
std::string run_block(const Dispatch& dispatch, unsigned index, Order order);

/// Whether the caller is a kernel's thread.
bool is_in_kernel();

}  // namespace simulator
