// Checks on the memory that a call is about to touch. A plan skips them, as it may have none.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <optional>

#include "api/tensors.hpp"

namespace quantkernels::api {

/// The tensors that a call reads and writes. Absent and empty ones are ignored.
class MemoryUse {
 public:
  void reads(std::initializer_list<Argument> arguments) { add(arguments, false); }
  void writes(std::initializer_list<Argument> arguments) { add(arguments, true); }

  /// Refuses null data, and an output that shares a byte with itself or with another tensor.
  void check() const;

 private:
  struct Use {
    Argument argument;
    bool is_written;
  };

  void add(std::initializer_list<Argument> arguments, bool is_written);

  std::array<std::optional<Use>, 32> uses_;
  std::size_t count_ = 0;
};

}  // namespace quantkernels::api
