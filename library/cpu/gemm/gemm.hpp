// GEMM on the CPU. Only the routines that read an operand know its format, so the instances of a
// row share the rest.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cpu/gemm/output.hpp"
#include "cpu/gemm/schedule.hpp"
#include "cpu/gemm/stream.hpp"
#include "cpu/matmul/panels.hpp"
#include "problem/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

template <class Word, class Sum>
struct GemmReaders {
  ReadRuns<Word> a;
  ReadRuns<Word> b;
  void (*stream)(const StreamedProduct<Word, Sum>&);
};

/// Computes one tile of out.
template <class Engine, class Sum>
class GemmWorker {
 public:
  using Word = typename Engine::Word;
  using Readers = GemmReaders<Word, Sum>;

  static void run(const GemmProblem& problem, Readers readers, TileShape limit, int threads) {
    // A transposed b streams only as fast as its runs are long, and few rows leave room for more.
    if (problem.b.is_transposed() && problem.typical_rows() <= most_streamed_rows &&
        !problem.has_group_offsets) {
      limit.columns = std::max(limit.columns, 1024);
    }
    const GemmSchedule schedule(problem, limit, threads);
    const GemmTile no_tile{};
    Arena measure;
    const GemmWorker measured(problem, readers, no_tile, schedule.shape(), measure);
    schedule.for_each_tile(measure.used(), [&](const GemmTile& tile, Arena arena) HWY_ATTR {
      GemmWorker(problem, readers, tile, schedule.shape(), arena).compute();
    });
  }

 private:
  static constexpr int per_word = Engine::Arithmetic::per_word;
  static constexpr int chunk_depth = chunk_words<Word> * per_word;
  static constexpr int chunk_blocks = chunk_depth / gemm_scale_block;
  /// How many rows of a are packed at once.
  static constexpr int band_rows = 96;
  static constexpr int stream_stride = stream_depth / per_word + cache_line_bytes / sizeof(Word);
  /// Past this K, the sums start again and are added up in fp64, so that error does not grow.
  static constexpr int span_depth = std::is_integral_v<Sum> ? max_gemm_extent : 1 << 16;

  GemmWorker(const GemmProblem& problem, Readers readers, const GemmTile& tile, TileShape shape,
             Arena& arena)
      : problem_(problem),
        readers_(readers),
        tile_(tile),
        packer_(arena),
        output_(problem, tile, shape.columns, arena) {
    const int stride = shape.columns + cache_line_bytes / sizeof(Sum);
    a_ = arena.take<Word>(
        std::max(band_rows * packed_stride<Word>, most_streamed_rows * stream_stride));
    b_ = arena.take<Word>(shape.columns * chunk_words<Word>);
    a_scales_ = {arena.take<float>(chunk_blocks * band_rows), band_rows};
    b_scales_ = {arena.take<float>(chunk_blocks * shape.columns), shape.columns};
    sums_ = {arena.take<Sum>(shape.rows * stride), stride};
    totals_ = arena.take<double>(problem.k > span_depth ? shape.rows * stride : 0);
  }

  void compute() const {
    if (problem_.k <= span_depth) {
      sum_span(0, problem_.k);
    } else {
      const std::int64_t count = tile_.rows * sums_.stride;
      std::fill_n(totals_, count, 0.0);
      for (int first = 0; first < problem_.k; first += span_depth) {
        sum_span(first, first + std::min(span_depth, problem_.k - first));
        for (std::int64_t index = 0; index < count; ++index) totals_[index] += sums_.data[index];
      }
      std::copy_n(totals_, count, sums_.data);
    }
    output_.write(sums_);
  }

  void sum_span(int first, int end) const {
    if (streams()) {
      std::fill(sums_[0], sums_[tile_.rows], Sum{});
      for (; first < end; first += stream_depth) stream(first, std::min(stream_depth, end - first));
    } else {
      std::fill(sums_[0], sums_[round_up(tile_.rows, Engine::row_step)], Sum{});
      for (; first < end; first += chunk_depth) {
        pack_and_multiply(first, std::min(chunk_depth, end - first));
      }
    }
  }

  /// Streaming sums in another order, which only integers do not notice.
  bool streams() const {
    return tile_.rows_in_group <= most_streamed_rows && !problem_.a.is_transposed() &&
           (std::is_integral_v<Sum> || !problem_.batch_invariant);
  }

  void stream(int first_depth, int depth) const {
    const Rows<Word> a{a_, stream_stride};
    readers_.a(a_part(0, tile_.rows, first_depth, depth).row_runs(0, tile_.rows), a);
    readers_.stream({problem_, tile_, first_depth, depth, a, sums_});
  }

  void pack_and_multiply(int first_depth, int depth) const {
    const bool is_scaled = scales_depth(problem_.scale_mode);
    const int words = ceil_div(depth, per_word);
    const int b_words = round_up(words, Engine::word_step);
    packer_.pack_b(b_part(first_depth, depth), b_words, Engine::panel_columns, b_);
    if (is_scaled) {
      gather(problem_.b_scales, tile_.first_column, tile_.columns, first_depth, depth, b_scales_);
    }
    for (int first_row = 0; first_row < tile_.rows; first_row += band_rows) {
      const int rows = std::min(band_rows, tile_.rows - first_row);
      const int padded_rows = round_up(rows, Engine::row_step);
      packer_.pack_a(a_part(first_row, rows, first_depth, depth), padded_rows, a_);
      if (is_scaled) {
        gather(problem_.a_scales, tile_.first_row + first_row, rows, first_depth, depth, a_scales_);
      }
      Engine::multiply(PackedProduct<Word, Sum>{.a = a_,
                                                .b = b_,
                                                .rows = padded_rows,
                                                .columns = tile_.columns,
                                                .words = words,
                                                .b_words = b_words,
                                                .sums = sums_.from(first_row),
                                                .a_scales = is_scaled ? a_scales_ : Rows<float>{},
                                                .b_scales = b_scales_});
    }
  }

  void gather(const MatrixScales& scales, int first_row, int rows, int first_depth, int depth,
              Rows<float> to) const {
    for (int block = 0; block * gemm_scale_block < depth; ++block) {
      const int depth_block = first_depth / gemm_scale_block + block;
      for (int row = 0; row < rows; ++row) {
        to[block][row] = scales.at(tile_.group, first_row + row, depth_block);
      }
      std::fill(to[block] + rows, to[block + 1], 0.0F);
    }
  }

  OperandPart<Word> a_part(int first_row, int rows, int first_depth, int depth) const {
    return part_of(problem_.a, problem_.a_type, readers_.a, tile_.first_row + first_row, rows,
                   first_depth, depth);
  }

  OperandPart<Word> b_part(int first_depth, int depth) const {
    return part_of(problem_.b, problem_.b_type, readers_.b, tile_.first_column, tile_.columns,
                   first_depth, depth);
  }

  OperandPart<Word> part_of(const Matrices& operand, DType type, ReadRuns<Word> read, int first_row,
                            int rows, int first_depth, int depth) const {
    const std::int64_t size = size_of(type);
    const Matrices bytes{operand.data, operand.group_stride * size, operand.row_stride * size,
                         operand.column_stride * size};
    return {.read = read,
            .first = bytes.at<std::byte>(tile_.group, first_row, first_depth),
            .row_bytes = bytes.row_stride,
            .column_bytes = bytes.column_stride,
            .is_transposed = operand.is_transposed(),
            .rows = rows,
            .depth = depth};
  }

  const GemmProblem& problem_;
  Readers readers_;
  const GemmTile& tile_;
  Packer<Word> packer_;
  GemmOutput<Sum> output_;
  Word* a_;
  Word* b_;
  Rows<float> a_scales_;
  Rows<float> b_scales_;
  Rows<Sum> sums_;
  double* totals_;
};

template <class Config, class Engine>
struct GemmWith {
  static_assert(Config::rows % TileShape::row_step == 0);
  static_assert(Config::columns % TileShape::column_step == 0);

  using Problem = GemmProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }
  static void run(const Problem& problem, const Launch& launch) {
    using A = typename Config::A;
    using B = typename Config::B;
    using Arithmetic = typename Engine::Arithmetic;
    using Sum =
        std::conditional_t<std::is_integral_v<A> && !scales_depth(Config::scale_mode), std::int32_t,
                           std::conditional_t<std::is_same_v<A, double>, double, float>>;
    GemmWorker<Engine, Sum>::run(
        problem,
        {.a = read_runs<Arithmetic, A>,
         .b = read_runs<Arithmetic, B, Arithmetic::b_offset != 0>,
         .stream = stream_product<typename Engine::StreamArithmetic, B, Sum>},
        {Config::rows, Config::columns}, launch.threads);
  }
};

template <class A>
using ArithmeticFor = std::conditional_t<
    std::is_integral_v<A>, Int8Arithmetic,
    RealArithmetic<std::conditional_t<std::is_same_v<A, double>, double, float>>>;

template <class Config>
using Gemm = GemmWith<Config, VectorEngine<ArithmeticFor<typename Config::A>>>;

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
