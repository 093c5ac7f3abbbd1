// A swizzle of a grid's blocks, for L2. Plain C++, so that host tests can include it.
#pragma once

#include <cstdint>

namespace quantkernels::gpu::inline common {

/// gfx942 and gfx950 send blocks round-robin to eight chiplets, each with its own L2. This
/// renumbers them so that the 32 or so on one chiplet are neighbours, and share their operands. It
/// works within short spans, so that idle blocks stay spread over the chiplets.
constexpr std::int64_t in_chiplet_order(std::int64_t block, std::int64_t blocks) {
  constexpr int chiplets = 8;
  constexpr int longest_span = 32 * chiplets;
  const auto place = static_cast<int>(block % longest_span);
  const std::int64_t first = block - place;
  const int span = blocks - first < longest_span ? static_cast<int>(blocks - first) : longest_span;
  const int chiplet = place % chiplets;
  const int with_one_more = span % chiplets;
  return first + (chiplet * (span / chiplets) +
                  (chiplet < with_one_more ? chiplet : with_one_more) + place / chiplets);
}

}  // namespace quantkernels::gpu::inline common
