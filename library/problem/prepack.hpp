// A validated call of prepack.
#pragma once

#include <cstdint>

#include "base/divisor.hpp"
#include "base/kernel.hpp"
#include "formats/interleaved.hpp"

namespace quantkernels::inline problem {

/// Each chunk of 16 bytes is reordered within itself, so the output may be the input.
struct PrepackProblem {
  static constexpr const char* operation = "prepack";

  struct Codes {
    std::uint8_t* data;
    std::int64_t group_stride;  ///< In bytes
    std::int64_t row_stride;
  };

  DType type;
  bool interleaves;  ///< Or else it restores the plain layout.
  std::int64_t chunks;
  Divisor row_chunks;
  Divisor rows;  ///< Of a group
  Codes input, output;

  /// Chunks are numbered through all the rows.
  QK_HOST_DEVICE std::uint8_t* address(const Codes& codes, std::int64_t chunk) const {
    const auto [all_rows, column] = row_chunks.divide(chunk);
    const auto [group, row] = rows.divide(all_rows);
    return codes.data + group * codes.group_stride + row * codes.row_stride +
           column * Interleaved::chunk_bytes;
  }

  QK_HOST_DEVICE Interleaved::Chunk reordered(const Interleaved::Chunk& chunk) const {
    return interleaves ? Interleaved::from_plain(chunk) : Interleaved::to_plain(chunk);
  }

  InstanceKey key() const { return InstanceKey({type}); }
  bool is_empty() const { return chunks == 0; }
};

}  // namespace quantkernels::inline problem
