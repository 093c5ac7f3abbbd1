// One stretch of a device's memory that holds all of a call's tensors, so that a test knows which
// addresses are safe and sees every byte that changes.
#pragma once

#include <cstddef>
#include <vector>

#include "quantkernels/device.hpp"

namespace quantkernels::test {

/// Wide enough for any product of two of a tensor's numbers.
using Wide = __int128;
using Bytes = std::vector<unsigned char>;

class Arena {
 public:
  explicit Arena(Context context, std::size_t capacity = std::size_t{1} << 24U);

  const Context& context() const { return context_; }

  /// Forgets what was taken.
  void clear() { image_.clear(); }
  /// Memory between guards, or null if there is no room. It starts as noise that is a positive
  /// number of moderate size in every floating-point format.
  void* take(Wide bytes);

  /// Whether the bytes lie within what was taken, guards included.
  bool holds(const void* data, Wide bytes) const;
  std::size_t offset_of(const void* data) const;

  /// What `upload` puts on the device.
  Bytes& image() { return image_; }
  const Bytes& image() const { return image_; }
  void upload() const;
  Bytes download() const;

 private:
  Context context_;
  Buffer memory_;
  Bytes image_;
};

}  // namespace quantkernels::test
