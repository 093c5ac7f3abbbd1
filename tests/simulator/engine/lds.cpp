#include "engine/lds.hpp"

#include <algorithm>

namespace simulator {

void Lds::open(std::size_t dynamic_bytes, std::size_t capacity) {
  dynamic_bytes_ = dynamic_bytes;
  free_bytes_ = capacity - dynamic_bytes;
}

void* Lds::address_of(const SharedVariable* variable) {
  for (const Placed& placed : placed_) {
    if (placed.variable == variable) return placed.address;
  }
  std::size_t bytes = dynamic_bytes_;
  if (variable->bytes != dynamic_lds_marker) {
    bytes = variable->bytes;
    if (bytes > free_bytes_) fault("the kernel's shared variables do not fit in LDS");
    free_bytes_ -= bytes;
  }
  constexpr std::size_t least_gap = 64;
  unsigned char* end = placed_.empty() ? pages_.end() : placed_.back().address;
  unsigned char* address = end - round_up(bytes + (placed_.empty() ? 0 : least_gap), 16);
  address -= reinterpret_cast<std::size_t>(address) % variable->alignment;
  std::fill_n(address, bytes, poison);
  placed_.push_back({variable, address, Gap(address + bytes, end)});
  return address;
}

bool Lds::close() {
  bool is_untouched = true;
  for (const Placed& placed : placed_) is_untouched &= placed.gap.close();
  placed_.clear();
  return is_untouched;
}

}  // namespace simulator
