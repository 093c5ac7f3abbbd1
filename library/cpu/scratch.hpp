// Memory that a kernel needs only while it runs.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "base/integers.hpp"

namespace quantkernels::cpu {

inline constexpr std::size_t cache_line_bytes = 64;

/// Cuts uninitialised arrays, each on cache lines of its own, from a stretch of memory.
/// Given no memory, it only adds up their sizes.
class Arena {
 public:
  explicit Arena(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(std::size_t count) {
    void* array = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(count * sizeof(T), cache_line_bytes);
    return static_cast<T*>(array);
  }

  std::size_t used() const { return used_; }

 private:
  std::byte* memory_;
  std::size_t used_ = 0;
};

/// One allocation for all workers, made before they start so that the caller sees it fail.
class Scratch {
 public:
  Scratch(int workers, std::size_t bytes_each)
      : bytes_each_(bytes_each),
        memory_(static_cast<std::byte*>(::operator new(workers * bytes_each, alignment))) {}

  Arena arena(int worker) const { return Arena(memory_.get() + worker * bytes_each_); }

 private:
  static constexpr std::align_val_t alignment{cache_line_bytes};
  struct Release {
    void operator()(std::byte* memory) const { ::operator delete(memory, alignment); }
  };

  std::size_t bytes_each_;
  std::unique_ptr<std::byte, Release> memory_;
};

}  // namespace quantkernels::cpu
