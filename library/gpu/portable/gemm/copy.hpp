// The copies of a GEMM's operands and scales to shared memory, some k-blocks ahead of the MMAs.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "gpu/arch/window.hpp"
#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/portable/gemm/operand.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

/// Copies a panel whose rows are made of whole, aligned chunks, with zeros past its edges. In each
/// of a k-block's passes, a thread moves one chunk.
template <class Tile, int threads>
class ChunkCopy {
  using Panel = OperandPanel<typename Tile::Input>;
  static constexpr int input_bytes = sizeof(typename Tile::Input);
  static constexpr int row_chunks = Tile::row_input_chunks;
  static constexpr int rows_per_pass = threads / row_chunks;

 public:
  /// Otherwise the chunks wait in registers, one k-block ahead of shared memory.
  static constexpr bool is_async = has_async_copy && !Tile::widens;
  static constexpr int passes = ceil_div(Tile::rows, rows_per_pass);
  static_assert(threads % (2 * row_chunks) == 0);
  static_assert(passes == 1 || Tile::rows % rows_per_pass == 0);

  QK_DEVICE static bool takes(const Panel& panel) {
    // Offsets stay inside 2 GiB: half of that for the rows, and half for K.
    constexpr int most = (1 << 30) / input_bytes;
    return is_aligned(panel.corner, 16) && panel.k_stride == 1 &&
           panel.row_stride % Tile::input_chunk == 0 && panel.k % Tile::input_chunk == 0 &&
           static_cast<std::uint64_t>(panel.row_stride) < most / (passes * rows_per_pass) &&
           panel.k < most;
  }

  QK_DEVICE explicit ChunkCopy(const Panel& panel)
      : row_bytes_(row_stride_of(panel) * input_bytes),
        k_bytes_(panel.k * input_bytes),
        window_(panel.corner, (panel.rows - 1) * row_bytes_ + k_bytes_),
        type_(panel.type),
        next_byte_(own_chunk() * 16) {
    if constexpr (!is_async) {
      QK_UNROLL for (int pass = 0; pass < passes; ++pass) load(pass);
    }
  }

  /// Call it for each pass of each k-block, in order. Other threads see the chunks after the wait
  /// for their copy group and a barrier.
  QK_DEVICE void fill(Tile& tile, int first_pass = 0, int count = passes) {
    // A small tile has fewer chunks than the block has threads.
    const bool is_in_tile = rows_per_pass <= Tile::rows || own_row() < Tile::rows;
    QK_UNROLL for (int pass = first_pass; pass < first_pass + count; ++pass) {
      const int row = own_row() + pass * rows_per_pass;
      if constexpr (is_async) {
        const std::uint32_t from = offset(pass);
        if (is_in_tile) window_.copy_async(tile.at(row, own_chunk()), from);
      } else if (is_in_tile) {
        tile.store(row, own_chunk(), staged_[pass], type_);
      }
    }
    if constexpr (!is_async) {
      QK_UNROLL for (int pass = first_pass; pass < first_pass + count; ++pass) load(pass);
    }
  }

 private:
  /// Eight lanes store at once. Widened chunks are 32 bytes apart, so in long rows the eight take
  /// two rows, where they meet no bank twice.
  static constexpr bool pairs_rows = Tile::widens && row_chunks > 4;

  /// A lone row's stride may be 0. Then each row of the tile would read it again, which crowds a
  /// few lines of L2 and triples a decode's time.
  QK_DEVICE static std::uint32_t row_stride_of(const Panel& panel) {
    return panel.rows > 1 ? static_cast<std::uint32_t>(panel.row_stride) : panel.k;
  }

  QK_DEVICE static int own_row() {
    const int thread = thread_index();
    return pairs_rows ? thread / (2 * row_chunks) * 2 + thread / 4 % 2 : thread / row_chunks;
  }
  QK_DEVICE static int own_chunk() {
    const int thread = thread_index();
    return (pairs_rows ? thread / 8 * 4 + thread % 4 : thread) % row_chunks;
  }

  QK_DEVICE void load(int pass) {
    staged_[pass] = window_.load(offset(pass));
    keep_instruction_order();  // Waits count the loads, so each k-block must issue them alike.
  }

  /// Pass 0 begins the next k-block.
  QK_DEVICE std::uint32_t offset(int pass) {
    if (pass == 0) {
      first_offset_ = next_byte_ < k_bytes_ ? own_row() * row_bytes_ + next_byte_ : outside_window;
      next_byte_ += row_chunks * 16;
    }
    return first_offset_ + pass * rows_per_pass * row_bytes_;
  }

  std::uint32_t row_bytes_;
  std::uint32_t k_bytes_;
  GlobalWindow window_;
  DType type_;
  std::uint32_t next_byte_;  ///< Along this thread's row.
  std::uint32_t first_offset_ = 0;
  WholeChunk staged_[passes];
};

/// Loads the scales of one row of a tile, if they change along K. Any others count as 1.
class ScaleCopy {
 public:
  QK_DEVICE ScaleCopy(const MatrixScales& scales, GemmQuantScale mode, int group, int first_row,
                      int rows, int own_row)
      : scales_(scales), are_read_(scales_vary_along_k(mode) && scales.data != nullptr) {
    if (are_read_ && own_row < rows) {
      first_ = static_cast<const char*>(scales.data) +
               scales.index(group, first_row + own_row) * bytes_of_scale(scales.type);
    }
  }

  QK_DEVICE bool are_usual() const { return !are_read_ || scales_.are_usual(); }

  QK_DEVICE void start(unsigned k) { start(k >> scales_.k_shift, scales_.type); }
  /// Cheaper, if they `are_usual`.
  QK_DEVICE void start_usual(unsigned k) { start(k / gemm_scale_block, DType::fp32); }

  QK_DEVICE float finish() const { return staged_; }

 private:
  QK_DEVICE void start(unsigned block, DType type) {
    if (first_ != nullptr) staged_ = load_scale(first_, block * scales_.k_stride, type);
  }

  const MatrixScales& scales_;
  bool are_read_;
  const void* first_ = nullptr;
  float staged_ = 1;
};

}  // namespace quantkernels::gpu::portable::gemm
