// A block's shared memory, which starts as poison and ends at a page that cannot be touched.
#pragma once

#include <cstddef>
#include <vector>

#include "engine/kernel.hpp"
#include "engine/pages.hpp"

namespace simulator {

/// How clang describes a thread_local under -femulated-tls.
struct SharedVariable {
  std::size_t bytes;
  std::size_t alignment;
};

class Lds {
 public:
  void open(std::size_t dynamic_bytes, std::size_t capacity);
  /// A variable gets its place when the block first uses it.
  void* address_of(const SharedVariable* variable);
  /// Says whether the bytes between the variables are untouched.
  bool close();

 private:
  struct Placed {
    const SharedVariable* variable;
    unsigned char* address;
    Gap gap;
  };

  Pages pages_{dynamic_lds_marker};
  std::vector<Placed> placed_;
  std::size_t dynamic_bytes_ = 0;
  std::size_t free_bytes_ = 0;
};

}  // namespace simulator
