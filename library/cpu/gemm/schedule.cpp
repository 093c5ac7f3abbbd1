#include "cpu/gemm/schedule.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <optional>

#include "base/integers.hpp"
#include "base/messages.hpp"
#include "cpu/gemm/k_order.hpp"
#include "cpu/processor.hpp"
#include "problem/attention_tensors.hpp"

namespace quantkernels::cpu::gemm {
namespace {

void check_offsets(const GemmProblem& problem, const char* name, int limit, const char* axis) {
  const Indices& offsets = problem.group_bounds;
  for (int group = 0; group <= problem.groups; ++group) {
    const std::int64_t least = group == 0 ? 0 : offsets.at(group - 1);
    if (const std::int64_t offset = offsets.at(group); offset < least || offset > limit) {
      fail(Status::invalid, "{}[{}] is {}; use {} to {}, as offsets never decrease or pass {}",
           name, group, offset, least, limit, axis);
    }
  }
}

void check_groups(const GemmProblem& problem) {
  const Indices& entries = problem.group_bounds;
  for (int group = 0; problem.has_row_counts && group < problem.groups; ++group) {
    if (const std::int64_t count = entries.at(group); count < 0 || count > problem.m) {
      fail(Status::invalid, "row_counts[{}] is {}; use 0 to {}, the rows of each matrix in a",
           group, count, problem.m);
    }
  }
  if (problem.has_group_offsets)
    check_offsets(problem, "group_offsets", problem.m, "the rows of a");
  if (problem.has_k_offsets) check_offsets(problem, "k_offsets", problem.k, "K");
  for (int group = 0; problem.has_k_offsets && group <= problem.groups; ++group) {
    const std::int64_t offset = entries.at(group);
    if (offset % problem.k_offset_step() == 0 || offset == problem.k) continue;
    fail(Status::invalid,
         "k_offsets[{}] is {}; as scales change along K, pad each group to a multiple of {}", group,
         offset, problem.k_offset_step());
  }
}

int most_rows(const GemmProblem& problem) {
  if (!problem.groups_differ()) return problem.m;
  int most = 1;
  for (int group = 0; group < problem.groups; ++group) {
    most = std::max(most, problem.rows_of(group).size());
  }
  return most;
}

std::int64_t count_tile_rows(const GemmProblem& problem, int rows_each) {
  if (!problem.groups_differ())
    return std::int64_t{problem.groups} * ceil_div(problem.m, rows_each);
  std::int64_t count = 0;
  for (int group = 0; group < problem.groups; ++group) {
    count += ceil_div(problem.rows_of(group).size(), rows_each);
  }
  return count;
}

/// Reading and converting an element takes about as long as this many products.
constexpr double products_per_read = 32;

/// For each element along K.
double tile_work(int rows, int columns) {
  return 1.0 * rows * columns + products_per_read * (rows + columns);
}

int useful_workers(const GemmProblem& problem, int threads) {
  constexpr double work_worth_a_thread = 1 << 19;
  const double work = tile_work(problem.typical_rows(), problem.n) * problem.groups *
                      (problem.typical_k() + products_per_read);
  return static_cast<int>(std::clamp<double>(work / work_worth_a_thread, 1, threads));
}

/// Large tiles read the operands less often, and small ones keep more threads busy.
TileShape choose_shape(const GemmProblem& problem, TileShape limit, int workers) {
  const int group_rows = most_rows(problem);
  // No block of out's scales may span two tiles.
  const int step = problem.out_scales.data != nullptr ? gemm_scale_block : TileShape::column_step;
  const int widest = round_up(std::min(limit.columns, problem.out_columns()), step);
  TileShape best = limit;
  double least_time = std::numeric_limits<double>::infinity();
  for (int most = limit.rows; most >= TileShape::row_step; most /= 2) {
    const int even_rows = ceil_div(group_rows, ceil_div(group_rows, most));
    const int rows = round_up(even_rows, TileShape::row_step);
    const std::int64_t tile_rows = count_tile_rows(problem, rows);
    for (int columns = widest; columns > 0; columns -= step) {
      const std::int64_t waves =
          ceil_div(tile_rows * ceil_div(problem.out_columns(), columns), workers);
      const double time = tile_work(std::min(rows, group_rows), columns) * waves;
      if (time < least_time) {
        best = {rows, columns};
        least_time = time;
      }
    }
  }
  return best;
}

/// The calling thread keeps it between calls: faulting in new pages can outlast the products.
const Scratch& kept_scratch(int workers, std::size_t bytes_each) {
  thread_local struct {
    std::optional<Scratch> scratch;
    int workers = 0;
    std::size_t bytes_each = 0;
  } kept;
  if (!kept.scratch || workers > kept.workers || bytes_each > kept.bytes_each) {
    workers = std::max(workers, kept.workers);
    bytes_each = std::max(bytes_each, kept.bytes_each);
    kept.scratch.emplace(workers, bytes_each);
    kept.workers = workers;
    kept.bytes_each = bytes_each;
  }
  return *kept.scratch;
}

}  // namespace

Schedule::Schedule(const GemmProblem& problem, TileShape limit, int threads)
    : problem_(problem), threads_(threads), workers_(useful_workers(problem, threads)) {
  check_groups(problem);
  check_k_order(problem);
  shape_ = choose_shape(problem, limit, workers_);
  tiles_ = count_tile_rows(problem, shape_.rows) * ceil_div(problem.out_columns(), shape_.columns);
  workers_ = static_cast<int>(std::min<std::int64_t>(workers_, tiles_));
  std::int64_t end = 0;
  for (int group = 0; problem.groups_differ() && group < problem.groups; ++group) {
    end += ceil_div(problem.rows_of(group).size(), shape_.rows);
    tile_row_ends_.push_back(end);
  }
}

Tile Schedule::tile(std::int64_t index) const {
  const int across = ceil_div(problem_.out_columns(), shape_.columns);
  const int first_column = static_cast<int>(index % across) * shape_.columns;
  std::int64_t tile_row = index / across;
  int group = 0;
  if (problem_.groups_differ()) {
    group = static_cast<int>(std::ranges::upper_bound(tile_row_ends_, tile_row) -
                             tile_row_ends_.begin());
    if (group > 0) tile_row -= tile_row_ends_[group - 1];
  } else {
    const int down = ceil_div(problem_.m, shape_.rows);
    group = static_cast<int>(tile_row / down);
    tile_row %= down;
  }
  const IndexRange rows = problem_.rows_of(group);
  const int first_row = rows.begin + static_cast<int>(tile_row) * shape_.rows;
  return {.group = group,
          .first_row = first_row,
          .rows = std::min(shape_.rows, rows.end - first_row),
          .first_column = first_column,
          .columns = std::min(shape_.columns, problem_.out_columns() - first_column),
          .rows_in_group = rows.size()};
}

// Unlike `parallel_for`, this starts each worker on the same share in every call, so weights that
// fit the cores' own caches stay there. A worker that finishes early helps with the other shares.
void Schedule::for_each_tile(std::size_t scratch_bytes,
                             const std::function<void(const Tile&, Arena)>& body) const {
  if (tiles_ == 0) return;
  struct alignas(cache_line_bytes) Share {
    std::atomic<std::int64_t> taken = 0;
  };
  std::vector<Share> shares(workers_);
  const Scratch& scratch = kept_scratch(workers_, scratch_bytes);
  const auto start_of = [&](int share) { return tiles_ * share / workers_; };
#pragma omp parallel num_threads(threads_) if (workers_ > 1)
  if (const int worker = omp_get_thread_num(); worker < workers_) {
    const DefaultFloatMode float_mode;
    for (int turn = 0; turn < workers_; ++turn) {
      const int share = (worker + turn) % workers_;
      const std::int64_t size = start_of(share + 1) - start_of(share);
      std::atomic<std::int64_t>& taken = shares[share].taken;
      while (taken < size) {
        const std::int64_t next = taken++;
        if (next < size) body(tile(start_of(share) + next), scratch.arena(worker));
      }
    }
  }
}

}  // namespace quantkernels::cpu::gemm
