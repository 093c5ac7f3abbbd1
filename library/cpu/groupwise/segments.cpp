#include "cpu/groupwise/segments.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "base/integers.hpp"
#include "cpu/shares.hpp"
#include "cpu/threads.hpp"

namespace quantkernels::cpu::groupwise {
namespace {

template <class T>
using SegmentOf = std::array<T, segment_size + segment_slack>;

/// Part of a row: as many whole groups as fit a segment, or one longer group.
struct Stretch {
  GroupOffsets origin;
  std::int64_t size;

  /// Calls `visit(origin, count)` for each segment. An empty stretch has one, for its scale.
  template <class Visit>
  void for_each_segment(const GroupedAxis& columns, const Visit& visit) const {
    for (std::int64_t first = 0; first < std::max<std::int64_t>(size, 1); first += segment_size) {
      visit(origin.advanced(columns.strides, first, 0),
            static_cast<int>(std::min<std::int64_t>(size - first, segment_size)));
    }
  }
};

/// Each thread makes one `Worker(arguments...)`, and calls it with each stretch of its share.
template <class Worker, class... Arguments>
void for_each_stretch(const GroupLayout& layout, int threads, const Arguments&... arguments) {
  constexpr std::int64_t least_share = 16384;  // Elements that repay a thread
  const GroupedAxis& columns = layout.columns;
  const std::int64_t groups = std::max<std::int64_t>(segment_size / columns.block.value(), 1);
  const std::int64_t width = groups * columns.block.value();
  const std::int64_t per_row = ceil_div(columns.blocks, groups);
  const std::int64_t count = layout.all_rows() * per_row;
  const int workers = worker_count(std::min(count, layout.elements() / least_share + 1), threads);
  for_each_share(count, workers, threads, [&](std::int64_t first, std::int64_t end, int) {
    Worker worker(arguments...);
    for (std::int64_t index = first; index < end; ++index) {
      const std::int64_t column = index % per_row * width;
      worker({columns.at(layout.row_origin(index / per_row), column),
              std::min(width, columns.size - column)});
    }
  });
}

/// A group that is longer than a segment fills each of its segments.
int block_in_segment(const GroupedAxis& columns) {
  return static_cast<int>(std::min<std::int64_t>(columns.block.value(), segment_size));
}

int groups_in(const Stretch& stretch, const GroupedAxis& columns) {
  return std::max(static_cast<int>(ceil_div(stretch.size, columns.block.value())), 1);
}

/// Raises each tensor scale to the largest finite magnitude that it covers.
class MatrixMeasurer {
 public:
  MatrixMeasurer(const GroupwiseQuantizeProblem& problem, const QuantizeSegments& work,
                 std::mutex* mutex)
      : problem_(problem), work_(work), mutex_(*mutex) {}
  MatrixMeasurer(const MatrixMeasurer&) = delete;
  MatrixMeasurer& operator=(const MatrixMeasurer&) = delete;
  ~MatrixMeasurer() { flush(); }

  void operator()(const Stretch& stretch) {
    if (stretch.origin.tensor_scale != place_) flush();
    place_ = stretch.origin.tensor_scale;
    const GroupedAxis& columns = problem_.layout.columns;
    stretch.for_each_segment(columns, [&](const GroupOffsets& at, int count) {
      work_.widen(problem_.input, at.real, columns.strides.real, count, values_.data());
      amax_ = std::max(amax_, work_.finite_amax(values_.data(), count));
    });
  }

 private:
  void flush() {
    const std::scoped_lock lock(mutex_);
    float& running = problem_.scaling.tensor_scale[place_];
    running = std::max(running, float_of(amax_));
    amax_ = 0;
  }

  const GroupwiseQuantizeProblem& problem_;
  const QuantizeSegments& work_;
  std::mutex& mutex_;
  std::int64_t place_ = 0;
  MagnitudeBits amax_ = 0;
  SegmentOf<float> values_{};
};

class Quantizer {
 public:
  Quantizer(const GroupwiseQuantizeProblem& problem, const QuantizeSegments& work)
      : problem_(problem), work_(work), columns_(problem.layout.columns) {}

  void operator()(const Stretch& stretch) {
    const GroupScaling& scaling = problem_.scaling;
    const int groups = groups_in(stretch, columns_);
    const int block = block_in_segment(columns_);
    std::fill_n(extents_.begin(), groups, Extent{});
    if (scaling.is_computed) {
      stretch.for_each_segment(columns_, [&](const GroupOffsets& at, int count) {
        widen(at, count);
        work_.measure(values_.data(), count, block, scaling.rule.is_asymmetric, extents_.data());
      });
    }
    const float whole = scaling.tensor_scale_at(stretch.origin);
    for (int group = 0; group < groups; ++group) {
      const GroupOffsets at = stretch.origin.advanced(columns_.strides, 0, group);
      casts_[group] = scaling.settle(at, extents_[group], whole, true);
    }
    const bool is_widened = scaling.is_computed && stretch.size <= segment_size;
    stretch.for_each_segment(columns_, [&](const GroupOffsets& at, int count) {
      if (!is_widened) widen(at, count);
      work_.encode(values_.data(), count, block, casts_.data(), codes_.data());
      store(at.code, count);
    });
  }

 private:
  void widen(const GroupOffsets& at, int count) {
    work_.widen(problem_.input, at.real, columns_.strides.real, count, values_.data());
  }

  void store(std::int64_t offset, int count) {
    const std::int64_t stride = columns_.strides.code;
    if (work_.pack != nullptr) {
      work_.pack(codes_.data(), count);
      std::copy_n(codes_.begin(), count / 2, problem_.codes + offset / 2);
    } else if (stride == 1) {
      std::copy_n(codes_.begin(), count, problem_.codes + offset);
    } else {
      for (int index = 0; index < count; ++index) {
        problem_.codes[offset + index * stride] = codes_[index];
      }
    }
  }

  const GroupwiseQuantizeProblem& problem_;
  const QuantizeSegments& work_;
  const GroupedAxis& columns_;
  SegmentOf<float> values_{};
  SegmentOf<std::uint8_t> codes_{};
  SegmentOf<Extent> extents_{};
  SegmentOf<GroupCast> casts_{};
};

class Dequantizer {
 public:
  Dequantizer(const GroupwiseDequantizeProblem& problem, const DequantizeSegments& work)
      : problem_(problem), work_(work), columns_(problem.layout.columns) {}

  void operator()(const Stretch& stretch) {
    const int groups = groups_in(stretch, columns_);
    const float whole = problem_.scales.tensor_scale_at(stretch.origin);
    for (int group = 0; group < groups; ++group) {
      scales_[group] =
          problem_.scales.load(stretch.origin.advanced(columns_.strides, 0, group), whole);
    }
    stretch.for_each_segment(columns_, [&](const GroupOffsets& at, int count) {
      work_.decode(load(at.code, count), count, block_in_segment(columns_), scales_.data(),
                   values_.data());
      work_.narrow(values_.data(), count, problem_.output, at.real, columns_.strides.real);
    });
  }

 private:
  /// One code to a byte, in its low bits.
  const std::uint8_t* load(std::int64_t offset, int count) {
    std::uint8_t* __restrict const to = codes_.data();
    const std::int64_t stride = columns_.strides.code;
    if (is_four_bit(problem_.input_type)) {
      // After a group of odd size, a segment may begin at a high nibble.
      const std::uint8_t* const pairs = problem_.codes + offset / 2;
      const std::int64_t bytes = ceil_div(offset % 2 + count, 2);
#pragma omp simd
      for (std::int64_t byte = 0; byte < bytes; ++byte) {
        to[2 * byte] = pairs[byte] & 0xFU;
        to[2 * byte + 1] = pairs[byte] >> 4U;
      }
      return to + offset % 2;
    }
    const std::uint8_t* const from = problem_.codes + offset;
    if (stride == 1) return static_cast<std::uint8_t*>(std::memcpy(to, from, count));
    for (int index = 0; index < count; ++index) to[index] = from[index * stride];
    return to;
  }

  const GroupwiseDequantizeProblem& problem_;
  const DequantizeSegments& work_;
  const GroupedAxis& columns_;
  SegmentOf<float> values_{};
  SegmentOf<std::uint8_t> codes_{};
  SegmentOf<GroupScale> scales_{};
};

void compute_tensor_scales(const GroupwiseQuantizeProblem& problem, const QuantizeSegments& work,
                           int threads) {
  for (std::int64_t index = 0; index < problem.new_tensor_scales; ++index) {
    problem.tensor_scale(index) = 0;
  }
  std::mutex mutex;
  for_each_stretch<MatrixMeasurer>(problem.layout, threads, problem, work, &mutex);
  for (std::int64_t index = 0; index < problem.new_tensor_scales; ++index) {
    problem.tensor_scale(index) = work.tensor_scale_for(bits_of(problem.tensor_scale(index)));
  }
}

}  // namespace

void run_segments(const GroupwiseQuantizeProblem& problem, const QuantizeSegments& work,
                  int threads) {
  if (problem.new_tensor_scales > 0) compute_tensor_scales(problem, work, threads);
  for_each_stretch<Quantizer>(problem.layout, threads, problem, work);
}

void run_segments(const GroupwiseDequantizeProblem& problem, const DequantizeSegments& work,
                  int threads) {
  for_each_stretch<Dequantizer>(problem.layout, threads, problem, work);
}

}  // namespace quantkernels::cpu::groupwise
