// Computes a GEMM's tiles. Only the routines that read an operand know its format, so the instances
// of a row share the rest.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include "cpu/gemm/four_bit_panels.hpp"
#include "cpu/gemm/k_order.hpp"
#include "cpu/gemm/nonlinear_epilogue.hpp"
#include "cpu/gemm/output.hpp"
#include "cpu/gemm/panel_scales.hpp"
#include "cpu/gemm/schedule.hpp"
#include "cpu/gemm/stream.hpp"
#include "cpu/matmul/panels.hpp"
#include "problem/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

template <class Word, class Sum>
struct GemmReaders {
  ReadRuns<Word> a = nullptr;
  ReadRuns<Word> streamed_a = nullptr;
  ReadRuns<Word> b = nullptr;  ///< Or `four_bit_b`
  void (*four_bit_b)(const GemmProblem&, const Window&, int height, int panel_columns,
                     Word*) = nullptr;
  void (*stream)(const StreamedProduct<Word, Sum>&) = nullptr;
};

/// Computes one tile of out.
template <class Engine, class Sum>
class Worker {
 public:
  using Word = typename Engine::Word;
  using Readers = GemmReaders<Word, Sum>;

  static void run(const GemmProblem& problem, Readers readers, TileShape limit, int threads) {
    // With few rows of a there is room for wide tiles. A transposed b streams faster in long rows,
    // and each tile reorders a for a 4-bit b or a `k_order`.
    const bool prefers_wide =
        problem.b.is_transposed() || is_four_bit(problem.b_type) || problem.k_order.is_present();
    if (prefers_wide && problem.typical_rows() <= most_streamed_rows &&
        !problem.has_group_offsets) {
      limit.columns = std::max(limit.columns, 1024);
    }
    const Schedule schedule(problem, limit, threads);
    const TileShape shape = schedule.shape();
    const bool is_nonlinear = problem.has_nonlinear_epilogue();
    const Tile no_tile{};
    Arena measure;
    if (is_nonlinear) std::ignore = NonlinearEpilogue(problem, no_tile, shape, measure);
    const Worker measured(problem, readers, no_tile, shape, measure);
    schedule.for_each_tile(measure.used(), [&](const Tile& tile, Arena arena) HWY_ATTR {
      if (is_nonlinear) return compute_nonlinear(problem, readers, tile, shape, arena);
      const Worker worker(problem, readers, tile, shape, arena);
      worker.output_.write(worker.sums());
    });
  }

 private:
  static constexpr int per_word = Engine::Arithmetic::per_word;
  static constexpr int chunk_k = chunk_words<Word> * per_word;
  /// How many rows of a are packed at once.
  static constexpr int band_rows = 96;
  static constexpr int stream_stride =
      stream_k / Engine::StreamArithmetic::per_word + cache_line_bytes / sizeof(Word);
  /// Beyond this K, partial sums are added in fp64, so that error does not grow with K.
  static constexpr int partial_k = std::is_integral_v<Sum> ? max_gemm_extent : 1 << 16;

  Worker(const GemmProblem& problem, Readers readers, const Tile& tile, TileShape shape,
         Arena& arena)
      : problem_(problem),
        readers_(readers),
        tile_(tile),
        packer_(arena),
        output_(problem, tile, shape.columns, arena) {
    const int stride = shape.columns + cache_line_bytes / sizeof(Sum);
    const int chunk_blocks = chunk_k / problem.scale_block_k();
    a_ = arena.take<Word>(
        std::max(band_rows * packed_stride<Word>, most_streamed_rows * stream_stride));
    reordered_a_ = arena.take<std::uint16_t>(
        problem.k_order.is_present() ? std::max(band_rows * chunk_k, most_streamed_rows * stream_k)
                                     : 0);
    b_ = arena.take<Word>(shape.columns * chunk_words<Word>);
    a_scales_ = {arena.take<float>(chunk_blocks * band_rows), band_rows};
    b_scales_ = {arena.take<float>(chunk_blocks * shape.columns), shape.columns};
    acc_ = {arena.take<Sum>(shape.rows * stride), stride};
    totals_ = arena.take<double>(problem.k > partial_k ? shape.rows * stride : 0);
  }

  static void compute_nonlinear(const GemmProblem& problem, Readers readers, const Tile& tile,
                                TileShape shape, Arena arena) {
    if constexpr (!std::is_same_v<Sum, double>) {
      const NonlinearEpilogue epilogue(problem, tile, shape, arena);
      for (int run = 0; run < epilogue.runs(); ++run) {
        Tile of_b = tile;
        of_b.first_column = problem.first_b_row(tile.first_column, tile.columns, run);
        Arena reused = arena;
        const Worker worker(problem, readers, of_b, shape, reused);
        worker.output_.write_rounded(worker.sums(), epilogue.linear(run));
      }
      epilogue.write();
    }
  }

  Rows<Sum> sums() const {
    const IndexRange k = problem_.k_of(tile_.group);
    if (k.size() <= partial_k) {
      accumulate(k.begin, k.end);
    } else {
      const std::int64_t count = tile_.rows * acc_.stride;
      std::fill_n(totals_, count, 0.0);
      for (int first = k.begin; first < k.end; first += partial_k) {
        accumulate(first, first + std::min(partial_k, k.end - first));
        for (std::int64_t index = 0; index < count; ++index) totals_[index] += acc_.data[index];
      }
      std::copy_n(totals_, count, acc_.data);
    }
    return acc_;
  }

  void accumulate(int first, int end) const {
    if (streams()) {
      std::fill(acc_[0], acc_[tile_.rows], Sum{});
      for (; first < end; first += stream_k) stream(first, std::min(stream_k, end - first));
    } else {
      std::fill(acc_[0], acc_[round_up(tile_.rows, Engine::row_step)], Sum{});
      for (; first < end; first += chunk_k) {
        pack_and_multiply(first, std::min(chunk_k, end - first));
      }
    }
  }

  bool has_four_bit_b() const { return readers_.four_bit_b != nullptr; }

  /// Streaming changes the order of the sum, so under `batch_invariant` only integers may use it.
  bool streams() const {
    const bool reads_fit_blocks =
        has_four_bit_b() ||
        problem_.scale_block_k() >= read_size<typename Engine::StreamArithmetic>;
    return tile_.rows_in_group <= most_streamed_rows && !problem_.a.is_transposed() &&
           reads_fit_blocks && (std::is_integral_v<Sum> || !problem_.batch_invariant);
  }

  void stream(int first_k, int depth) const {
    const Rows<Word> a{a_, stream_stride};
    readers_.streamed_a(a_part(0, tile_.rows, first_k, depth).row_runs(0, tile_.rows), a);
    if (has_four_bit_b()) dequantize_a(0, tile_.rows, first_k, depth, a);
    readers_.stream({problem_, tile_, first_k, depth, a, acc_});
  }

  void pack_and_multiply(int first_k, int depth) const {
    // Then scales are applied as the operands are read, and not to each k-block's sums.
    const bool is_dequantized = has_four_bit_b() && folds_scales<typename Engine::Arithmetic>;
    const bool is_scaled = scales_vary_along_k(problem_.scale_mode) && !is_dequantized;
    const int block_k = problem_.scale_block_k();
    const int words = ceil_div(depth, per_word);
    const int b_words =
        round_up(words, std::max(Engine::word_step, has_four_bit_b() ? nibbles_per_word : 1));
    const Window b{tile_.group, tile_.first_column, tile_.columns, first_k, depth};
    pack_b(b, b_words);
    const float least_b = least_in_b(b_words);
    if (is_scaled) gather_scales(problem_.b_scales, b, block_k, b_scales_);
    for (int first_row = 0; first_row < tile_.rows; first_row += band_rows) {
      const int rows = std::min(band_rows, tile_.rows - first_row);
      const int padded_rows = round_up(rows, Engine::row_step);
      packer_.pack_a(a_part(first_row, rows, first_k, depth), padded_rows, a_);
      if (is_dequantized) dequantize_a(first_row, rows, first_k, depth, {a_, packed_stride<Word>});
      if (is_scaled) {
        gather_scales(problem_.a_scales,
                      {tile_.group, tile_.first_row + first_row, rows, first_k, depth}, block_k,
                      a_scales_);
      }
      Engine::multiply(PackedProduct<Word, Sum>{.a = a_,
                                                .b = b_,
                                                .rows = padded_rows,
                                                .columns = tile_.columns,
                                                .words = words,
                                                .b_words = b_words,
                                                .scale_words = block_k / per_word,
                                                .sums = acc_.from(first_row),
                                                .a_scales = is_scaled ? a_scales_ : Rows<float>{},
                                                .b_scales = b_scales_,
                                                .least_b = least_b});
    }
  }

  void pack_b(const Window& b, int height) const {
    if (has_four_bit_b()) {
      return readers_.four_bit_b(problem_, b, height, Engine::panel_columns, b_);
    }
    packer_.pack_b(b_part(b.first_k, b.depth), height, Engine::panel_columns, b_);
    if constexpr (sums_in_fp32<Word, Sum> && per_word == 1) {
      if (problem_.has_zero_points()) subtract_zero_points(b, height);
    }
  }

  float least_in_b([[maybe_unused]] int height) const {
    if constexpr (requires { &Engine::least_magnitude; }) {
      if (problem_.b_type == DType::bf16) {
        const int words = round_up(tile_.columns, Engine::panel_columns) * height;
        return Engine::least_magnitude({b_, 0}, 1, words);
      }
    }
    return 0x1p-17F;  // No narrower format has less.
  }

  void subtract_zero_points(const Window& b, int height) const {
    constexpr int width = Engine::panel_columns;
    const int block_k = problem_.scale_block_k();
    // The scales are gathered later, so their room is free.
    const Rows<float> zero_points = b_scales_;
    gather_scales(problem_.b_zero_points, b, block_k, zero_points);
    for (int column = 0; column < tile_.columns; column += width) {
      const Rows<float> panel{b_ + column * height, width};
      for (int k = 0; k < b.depth; ++k) {
        const float* const zeros = zero_points[k / block_k] + column;
        QK_UNROLL for (int lane = 0; lane < width; lane += lanes) {
          store(hn::Sub(load(panel[k] + lane), load(zeros + lane)), panel[k] + lane);
        }
      }
    }
  }

  void dequantize_a(int first_row, int rows, int first_k, int depth, Rows<Word> a) const {
    if constexpr (sums_in_fp32<Word, Sum>) {
      apply_scales(problem_.a_scales,
                   {tile_.group, tile_.first_row + first_row, rows, first_k, depth}, a);
    }
  }

  OperandPart<Word> a_part(int first_row, int rows, int first_k, int depth) const {
    if (problem_.k_order.is_present()) {
      gather_columns(problem_, tile_.group, tile_.first_row + first_row, rows, first_k, depth,
                     reordered_a_);
      return part_of({reordered_a_, 0, depth, 1}, problem_.a_type, readers_.a, 0, rows, 0, depth);
    }
    return part_of(problem_.a, problem_.a_type, readers_.a, tile_.first_row + first_row, rows,
                   first_k, depth);
  }

  OperandPart<Word> b_part(int first_k, int depth) const {
    return part_of(problem_.b, problem_.b_type, readers_.b, tile_.first_column, tile_.columns,
                   first_k, depth);
  }

  OperandPart<Word> part_of(const Matrices& operand, DType type, ReadRuns<Word> read, int first_row,
                            int rows, int first_k, int depth) const {
    const std::int64_t size = size_of(type);
    const Matrices bytes{operand.data, operand.group_stride * size, operand.row_stride * size,
                         operand.column_stride * size};
    return {.read = read,
            .first = bytes.at<std::byte>(tile_.group, first_row, first_k),
            .row_bytes = bytes.row_stride,
            .column_bytes = bytes.column_stride,
            .is_transposed = operand.is_transposed(),
            .rows = rows,
            .depth = depth};
  }

  const GemmProblem& problem_;
  Readers readers_;
  const Tile& tile_;
  Packer<Word, per_word> packer_;
  Epilogue<Sum> output_;
  Word* a_;
  std::uint16_t* reordered_a_;
  Word* b_;
  Rows<float> a_scales_;
  Rows<float> b_scales_;
  Rows<Sum> acc_;
  double* totals_;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
