// A stack and the registers to resume it with. Switching takes a few nanoseconds, on x86-64.
#pragma once

#include <cstddef>

#include "engine/pages.hpp"

namespace simulator {

/// As constructed, it stands for the host thread's own stack.
class Fibre {
 public:
  /// Forgets what it was running. `entry` calls `arrive` first, and never returns.
  void start(const Pages& stack, std::size_t skipped_bytes, void (*entry)());
  void arrive();

  /// Called on the running fibre.
  void switch_to(Fibre& next);

 private:
  void* stack_pointer_ = nullptr;
  // For AddressSanitizer.
  const void* bottom_ = nullptr;
  std::size_t bytes_ = 0;
  void* fake_stack_ = nullptr;
  Fibre* previous_ = nullptr;
};

}  // namespace simulator
