#include "engine/fibre.hpp"

#include "engine/sanitizer.hpp"

namespace simulator {
namespace {

constexpr int saved_registers = 6;

[[gnu::naked, gnu::noinline]] void switch_stacks(void** /*save*/, void* /*restore*/) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
      "mov %rsp, (%rdi)\n"
      "mov %rsi, %rsp\n"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
      "ret");
}

}  // namespace

void Fibre::start(const Pages& stack, std::size_t skipped_bytes, void (*entry)()) {
  if constexpr (has_address_sanitizer) {
    // The frames that the last run never returned from still have their red zones.
    if (auto* used = static_cast<unsigned char*>(stack_pointer_)) {
      __asan_unpoison_memory_region(used, stack.end() - used);
    }
    bottom_ = stack.begin();
    bytes_ = stack.size();
  }
  auto** top = reinterpret_cast<void**>(stack.end() - skipped_bytes);
  top[-1] = nullptr;  // Where `entry` would return to. It ends a backtrace.
  top[-2] = reinterpret_cast<void*>(entry);
  stack_pointer_ = static_cast<void*>(top - 2 - saved_registers);
}

void Fibre::arrive() {
  if constexpr (has_address_sanitizer) {
    __sanitizer_finish_switch_fiber(fake_stack_, &previous_->bottom_, &previous_->bytes_);
  }
}

void Fibre::switch_to(Fibre& next) {
  if constexpr (has_address_sanitizer) {
    next.previous_ = this;
    __sanitizer_start_switch_fiber(&fake_stack_, next.bottom_, next.bytes_);
  }
  switch_stacks(&stack_pointer_, next.stack_pointer_);
  arrive();
}

}  // namespace simulator
