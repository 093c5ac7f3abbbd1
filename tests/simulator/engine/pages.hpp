// Memory between two regions that cannot be touched, so that a stray access stops the program.
#pragma once

#include <cstddef>

namespace simulator {

/// Repeated, it is a NaN in fp32, fp16, bf16 and OCP's FP8.
inline constexpr unsigned char poison = 0xFF;

/// Pages that are never used cost nothing.
class Pages {
 public:
  /// Throws std::bad_alloc.
  explicit Pages(std::size_t bytes);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  unsigned char* begin() const { return begin_; }
  unsigned char* end() const { return begin_ + size_; }
  std::size_t size() const { return size_; }

 private:
  std::size_t size_;
  unsigned char* begin_;
};

/// The bytes that alignment leaves unused. AddressSanitizer reports any access to them, and without
/// it a write still shows.
class Gap {
 public:
  Gap(unsigned char* begin, unsigned char* end);
  /// Makes them usable again, and says whether they are untouched.
  bool close() const;

 private:
  unsigned char* begin_;
  unsigned char* end_;
};

constexpr std::size_t round_up(std::size_t number, std::size_t multiple) {
  return (number + multiple - 1) / multiple * multiple;
}

}  // namespace simulator
