// What the two directions of the norm share on the host: their refusals and their cost.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "gpu/portable/norm/tile.hpp"
#include "problem/norm.hpp"

namespace quantkernels::gpu::portable::norm {

/// Moves 16 bytes at a time, and so needs aligned rows.
template <class Config, bool rotates = false>
  requires(sizeof(typename Config::Input) <= 4)
using VectorTile = NormTile<Config, 16 / sizeof(typename Config::Input), rotates>;

/// Moves one element at a time, and takes any tensors.
template <class Config, bool rotates = false>
using GeneralTile = NormTile<Config, 1, rotates>;

/// The dynamic shared memory that leaves room for the kernels' own few words.
template <class Target>
inline constexpr int spare_shared_bytes = Target::shared_bytes - 2048;

struct NamedRows {
  const char* name;
  const RowTensor& tensor;
  int element_bytes = 0;  ///< If not those of the input
};

struct NamedVector {
  const char* name;
  const ColumnVector& vector;
};

/// The tile moves `rows` and `vectors` a vector at a time, and `others` an element at a time.
template <class Tile>
Refusal check_tensors(int width, std::initializer_list<NamedRows> rows,
                      std::initializer_list<NamedVector> vectors,
                      std::initializer_list<NamedRows> others) {
  constexpr int size = Tile::vector_size;
  if (width > Tile::max_width) {
    return refuse("the rows have {} elements, and this instance takes at most {}", width,
                  Tile::max_width);
  }
  if (size == 1) return {};
  if (width % size != 0) {
    return refuse("the rows have {} elements, and this instance takes multiples of {}", width,
                  size);
  }
  for (const auto& [name, tensor, element_bytes] : rows) {
    const int bytes = element_bytes != 0 ? element_bytes : sizeof(typename Tile::Input);
    if (!tensor.is_aligned_to(size, bytes))
      return refuse("{} has rows that are not aligned to {} bytes", name, size * bytes);
  }
  for (const auto& [name, vector] : vectors) {
    if (!is_aligned(vector.data, 16)) return refuse("{} is not aligned to 16 bytes", name);
  }
  for (const auto& list : {rows, others}) {
    for (const NamedRows& named : list) {
      if (!Tile::takes_inner_axes && named.tensor.inner_axes > 0)
        return refuse("{} has rows that are not evenly spaced", named.name);
    }
  }
  return {};
}

/// Tiles differ only in instructions: a thread pays for each chunk and value, present or not.
template <class Tile>
double rows_cost(const RowLayout& layout, const DeviceProperties& device, int bytes_per_element,
                 double effort = 1) {
  constexpr double dram_efficiency = 0.895;
  constexpr double unit_ipc = 75.8;  // Instructions per cycle
  constexpr double thread_ipc = 0.404;
  constexpr double overlap_penalty = 0.05;
  constexpr int per_chunk = 250;
  constexpr int per_value = (Tile::vector_size == 1 ? 30 : 15) * (Tile::holds_rows ? 1 : 2);
  const double instructions = effort * layout.chunks * (per_chunk + per_value * Tile::values);
  const auto rows = static_cast<double>(layout.row_count);
  const double moving =
      rows * layout.width * bytes_per_element / (dram_efficiency * device.dram_rate());
  const double issuing = rows * layout.row_threads.value() * instructions /
                         (device.compute_units * unit_ipc * device.model.clock);
  return device.model.launch_time + instructions / (thread_ipc * device.model.clock) +
         std::max(moving, issuing) + overlap_penalty * std::min(moving, issuing);
}

}  // namespace quantkernels::gpu::portable::norm
