// The calls that tell AddressSanitizer about memory and stacks that it cannot see for itself.
#pragma once

#include <cstddef>

// Declared here because their header comes only with the sanitizers' own package.
extern "C" {
void __asan_poison_memory_region(const volatile void* begin, std::size_t bytes);
void __asan_unpoison_memory_region(const volatile void* begin, std::size_t bytes);
void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, std::size_t bytes);
void __sanitizer_finish_switch_fiber(void* fake_stack, const void** bottom, std::size_t* bytes);
}

namespace simulator {

inline constexpr bool has_address_sanitizer = __has_feature(address_sanitizer);

}  // namespace simulator
