// Shares tokens among threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/integers.hpp"
#include "cpu/threads.hpp"

namespace quantkernels::cpu::moe {

template <class Body>
void for_each_token(std::int64_t tokens, int threads, const Body& body) {
  constexpr std::int64_t per_item = 16;
  parallel_for(ceil_div(tokens, per_item), threads, [&](std::int64_t item, int /*worker*/) {
    const std::int64_t end = std::min((item + 1) * per_item, tokens);
    for (std::int64_t token = item * per_item; token < end; ++token) body(token);
  });
}

}  // namespace quantkernels::cpu::moe
