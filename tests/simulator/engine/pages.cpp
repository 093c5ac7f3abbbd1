#include "engine/pages.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <new>

#include "engine/sanitizer.hpp"

namespace simulator {
namespace {

constexpr std::size_t page_bytes = 4096;
constexpr std::size_t guard_bytes = 1 << 20;

unsigned char* map_between_guards(std::size_t bytes) {
  void* mapping = mmap(nullptr, bytes + 2 * guard_bytes, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  unsigned char* begin = static_cast<unsigned char*>(mapping) + guard_bytes;
  if (mprotect(begin, bytes, PROT_READ | PROT_WRITE) != 0) {
    munmap(mapping, bytes + 2 * guard_bytes);
    throw std::bad_alloc();
  }
  return begin;
}

}  // namespace

Pages::Pages(std::size_t bytes)
    : size_(round_up(std::min<std::size_t>(bytes, PTRDIFF_MAX), page_bytes)),
      begin_(map_between_guards(size_)) {}

Pages::~Pages() { munmap(begin_ - guard_bytes, size_ + 2 * guard_bytes); }

Gap::Gap(unsigned char* begin, unsigned char* end) : begin_(begin), end_(end) {
  std::fill(begin, end, poison);
  if constexpr (has_address_sanitizer) __asan_poison_memory_region(begin, end - begin);
}

bool Gap::close() const {
  if constexpr (has_address_sanitizer) __asan_unpoison_memory_region(begin_, end_ - begin_);
  return std::count(begin_, end_, poison) == end_ - begin_;
}

}  // namespace simulator
