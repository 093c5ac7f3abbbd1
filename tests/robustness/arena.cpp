#include "robustness/arena.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

// Keeps the allocation's alignment, and leaves room for a tensor to grow or move a little.
constexpr std::size_t guard_bytes = 1024;

const Bytes& noise() {
  static const Bytes bytes = [] {
    reference::Random random(1);
    Bytes drawn(65521);  // A prime, so that no two rows of a tensor are alike.
    for (unsigned char& byte : drawn) byte = random.between(0x3C, 0x3F);
    return drawn;
  }();
  return bytes;
}

}  // namespace

Arena::Arena(Context context, std::size_t capacity)
    : context_(std::move(context)), memory_(context_.device, capacity) {}

void* Arena::take(Wide bytes) {
  const std::size_t start = std::max(image_.size(), guard_bytes);
  const Wide end = start + (bytes + guard_bytes - 1) / guard_bytes * guard_bytes + guard_bytes;
  if (bytes < 0 || end > memory_.size()) return nullptr;
  while (image_.size() < end) {
    const std::size_t from = image_.size() % noise().size();
    const std::size_t count = std::min<Wide>(noise().size() - from, end - image_.size());
    image_.insert(image_.end(), noise().data() + from, noise().data() + from + count);
  }
  return static_cast<unsigned char*>(memory_.data()) + start;
}

std::size_t Arena::offset_of(const void* data) const {
  return reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(memory_.data());
}

bool Arena::holds(const void* data, Wide bytes) const {
  return offset_of(data) + bytes <= image_.size();
}

void Arena::upload() const { copy(memory_.data(), image_.data(), image_.size(), context_); }

Bytes Arena::download() const {
  Bytes bytes(image_.size());
  copy(bytes.data(), memory_.data(), bytes.size(), context_);
  return bytes;
}

}  // namespace quantkernels::test
