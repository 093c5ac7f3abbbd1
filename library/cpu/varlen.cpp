#include "cpu/varlen.hpp"

#include "base/messages.hpp"

namespace quantkernels::cpu {

std::int64_t check_starts(const char* name, const Indices& starts, int index, int tokens) {
  std::int64_t least = 0;
  for (const int place : {index, index + 1}) {
    const std::int64_t start = starts.at(place);
    if (start < least || start > tokens) {
      fail(Status::invalid, "{}[{}] is {}; use {} to {}, the number of tokens", name, place, start,
           least, tokens);
    }
    least = start;
  }
  return least - starts.at(index);
}

}  // namespace quantkernels::cpu
