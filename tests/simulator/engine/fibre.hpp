// A stack and the place to resume it at, on x86-64. Inline, as switching is the simulator's hot
// path.
#pragma once

#include <cstddef>

#include "engine/pages.hpp"
#include "engine/sanitizer.hpp"

namespace simulator {

/// As constructed, it stands for the host thread's own stack.
class Fibre {
 public:
  /// Forgets what it was running. `entry` calls `arrive` first, and never returns.
  void start(const Pages& stack, std::size_t skipped_bytes, void (*entry)()) {
    if constexpr (has_address_sanitizer) {
      // The frames that the last run never returned from still have their red zones.
      if (place_.stack != nullptr) {
        __asan_unpoison_memory_region(place_.stack, stack.end() - place_.stack);
      }
      bottom_ = stack.begin();
      bytes_ = stack.size();
    }
    // Above the entry lies its return address, which stays null and so ends a backtrace.
    place_ = {stack.end() - skipped_bytes - sizeof(void*), nullptr, entry};
  }

  void arrive() {
    if constexpr (has_address_sanitizer) {
      __sanitizer_finish_switch_fiber(fake_stack_, &previous_->bottom_, &previous_->bytes_);
    }
  }

  /// A wave's stacks do not fit in the first cache together.
  void prefetch() const {
    for (int line = 0; line < 4; ++line) __builtin_prefetch(place_.stack + line * std::size_t{64});
  }

  /// Called on the running fibre. The compiler saves the registers that it needs.
  [[gnu::always_inline]] void switch_to(Fibre& next) {
    if constexpr (has_address_sanitizer) {
      next.previous_ = this;
      __sanitizer_start_switch_fiber(&fake_stack_, next.bottom_, next.bytes_);
    }
    Place* from = &place_;
    const Place* to = &next.place_;
    asm volatile(
        "lea 1f(%%rip), %%rax\n"
        "mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0)\n"
        "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1)\n"
        "1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
          "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
          "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
    arrive();
  }

 private:
  struct Place {
    unsigned char* stack;
    void* frame;
    void (*code)();
  };

  Place place_{};
  // For AddressSanitizer.
  const void* bottom_ = nullptr;
  std::size_t bytes_ = 0;
  void* fake_stack_ = nullptr;
  Fibre* previous_ = nullptr;
};

}  // namespace simulator
