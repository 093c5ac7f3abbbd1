// Reads lines of M, N, K and a number of groups, and times the tilings of Hopper's GEMM that come
// near the cost model's choice, for `qk-fit-gemm`. Each result is compared with the first tiling's.
// With `--weight-only` it times the kernels for a narrower b.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <iostream>
#include <map>
#include <set>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <vector>

#include "gpu/arch/runtime.hpp"
#include "gpu/arch/vendor.hpp"
#include "kernels.hpp"
#include "sample.hpp"

namespace quantkernels::gpu::hopper::gemm {
namespace {

constexpr std::size_t pool_bytes = std::size_t{2} << 30U;

char* new_pool(DType type) {
  void* pool = nullptr;
  check(cudaMalloc(&pool, pool_bytes), "allocate");
  fill_randomly(pool, pool_bytes, type);
  return static_cast<char*>(pool);
}

struct Trial {
  const TimedKernel* kernel;
  Sample sample;
  Plan plan;
};

class Bench {
 public:
  Bench() {
    check(cudaStreamCreate(&stream_), "create a stream");
    check(cudaEventCreate(&start_), "create an event");
    check(cudaEventCreate(&end_), "create an event");
    with_fields(device_, write_to(std::cout));
  }

  void time_tilings(const Sample& shape, Family family) {
    std::vector<Trial> trials = trials_of(shape, family);
    const std::vector<GemmProblem> sets = sets_of(shape, *trials.front().kernel);
    const std::size_t count = std::size_t{1} * shape.m * shape.n;
    void* const out = sets.front().out.data;
    for (Trial& trial : trials) {
      check(cudaMemset(out, 0xFF, 2 * count), "poison out");
      trial.sample.microseconds = microseconds_of(trial, sets);
      if (&trial == &trials.front())
        check(cudaMemcpy(first_out_, out, 2 * count, cudaMemcpyDefault), "copy");
      trial.sample.with_fields(write_to(std::cout));
      if (!(relative_distance(out, first_out_, count) < 4e-3)) {
        throw std::runtime_error("the last tiling's result differs from the first one's");
      }
    }
  }

 private:
  /// Fewer for a large problem, which takes longer and has fewer that differ much.
  std::vector<Trial> trials_of(Sample sample, Family family) const {
    const GemmProblem problem = sample.problem();
    std::vector<Trial> trials;
    for (const TimedKernel& kernel : timed_kernels()) {
      if (family_of(kernel.tile) != family) continue;
      sample.tile = kernel.tile;
      for_each_candidate(kernel.tile, problem, device_, [&](const Candidate& candidate) {
        const auto layout = layout_of(kernel.tile, problem, device_, candidate);
        if (!layout) return;
        sample.candidate = candidate;
        trials.push_back(
            {&kernel,
             sample,
             {schedule_of(kernel.tile, problem, device_, candidate), *layout,
              CostModel(kernel.tile, problem, device_).microseconds(candidate, *layout)}});
      });
    }
    std::ranges::sort(trials, {}, [](const Trial& trial) { return trial.plan.microseconds; });
    const double least = trials.front().plan.microseconds;
    std::map<const TimedKernel*, int> taken;
    std::erase_if(trials, [&](const Trial& trial) {
      return ++taken[trial.kernel] > (least > 100 ? 3 : 8) || trial.plan.microseconds > 1.6 * least;
    });
    return trials;
  }

  /// Copies of the problem that together outgrow L2.
  std::vector<GemmProblem> sets_of(const Sample& shape, const TimedKernel& kernel) const {
    GemmProblem problem = shape.problem();
    const auto bytes_of = [](std::size_t rows, std::size_t columns, int element) {
      return round_up(rows * columns * element, 512);
    };
    const std::size_t a_bytes = bytes_of(shape.m, shape.k, kernel.tile.operand_bytes);
    const std::size_t bytes =
        a_bytes + shape.groups * bytes_of(shape.n, ceil_div(shape.k, kernel.tile.block_k()),
                                          kernel.tile.b_row_bytes());
    const std::size_t out_bytes = bytes_of(shape.m, shape.n, 2);
    const std::size_t count = std::min(
        {std::size_t{24}, ceil_div(200'000'000, bytes), pool_bytes / std::max(bytes, out_bytes)});
    if (count == 0) throw std::runtime_error("a problem's operands, or its out, pass 2 GiB");
    const std::int64_t b_stride = shape.groups > 1 ? std::int64_t{shape.n} * shape.k : 0;
    if (shape.groups > 1) problem.group_bounds = uneven_offsets(shape);
    std::vector<GemmProblem> sets;
    for (std::size_t set = 0; set < count; ++set) {
      const bool is_bf16 = kernel.tile.operand_bytes == 2;
      char* const scales = scales_ + set * round_up(bytes / 16, 512);
      char* const b_pool = is_bf16 && !kernel.tile.is_mixed() ? bf16_ : e4m3_;
      problem.a = {(is_bf16 ? bf16_ : e4m3_) + set * bytes, 0, shape.k, 1};
      problem.b = {b_pool + set * bytes + a_bytes, b_stride, shape.k, 1};
      problem.out = {outs_ + set * out_bytes, 0, shape.n, 1};
      if (!is_bf16) problem.a_scales = problem.b_scales = {scales};
      if (kernel.tile.weight_bits == 8) problem.b_scales = {scales, 0, 1};
      if (kernel.tile.weight_bits == 4) {
        const int blocks = ceil_div(shape.k, gemm_scale_block);
        problem.b_type = DType::int4;
        problem.is_b_interleaved = is_bf16;
        problem.b_scales = {.data = bf16_ + set * bytes + a_bytes,
                            .group_stride = std::int64_t{shape.n} * blocks,
                            .row_stride = blocks,
                            .k_stride = 1,
                            .type = DType::bf16};
      }
      if (kernel.tile.has_block_scales()) {
        const bool is_full = kernel.tile.accumulation == Accumulation::fully_scaled;
        problem.a_scales = {scales, 0, 1, shape.m};
        problem.b_scales = {scales + a_bytes / 16, b_stride / gemm_scale_block, 1, shape.n,
                            is_full ? 0 : MatrixScales::usual_shift};
      }
      sets.push_back(problem);
    }
    return sets;
  }

  /// The groups' sizes are up to seven times apart.
  Indices uneven_offsets(const Sample& shape) const {
    std::vector<std::int64_t> ends{0};
    for (int group = 0; group < shape.groups; ++group)
      ends.push_back(ends.back() + 4 + group * 11 % 25);
    for (std::int64_t& end : ends) end = end * shape.m / ends.back();
    check(cudaMemcpy(offsets_, ends.data(), ends.size() * sizeof(ends[0]), cudaMemcpyDefault),
          "copy");
    return {offsets_, 1, 0, DType::int64};
  }

  /// Of one call, in a graph's second replay.
  double microseconds_of(const Trial& trial, const std::vector<GemmProblem>& sets) const {
    const auto calls = std::max(
        sets.size(), static_cast<std::size_t>(std::min(48.0, 500 / trial.plan.microseconds)));
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "begin a graph");
    for (std::size_t call = 0; call < calls; ++call) {
      trial.kernel->launch(sets[call % sets.size()], trial.plan,
                           {device_, stream_, nullptr, 0, 1, {}});
    }
    check(cudaStreamEndCapture(stream_, &graph), "end a graph");
    check(cudaGraphInstantiate(&replay, graph), "instantiate a graph");
    for (cudaEvent_t event : {start_, end_}) {
      check(cudaGraphLaunch(replay, stream_), "replay a graph");
      check(cudaEventRecord(event, stream_), "record an event");
    }
    check(cudaEventSynchronize(end_), "run the kernels");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, end_), "read the time");
    check(cudaGraphExecDestroy(replay), "free a graph");
    check(cudaGraphDestroy(graph), "free a graph");
    // The pause keeps the GPU under its power limit.
    if (trial.plan.microseconds > 20)
      std::this_thread::sleep_for(std::chrono::duration<float, std::milli>(6 * milliseconds));
    return std::round(1e5 * milliseconds / static_cast<double>(calls)) / 100;
  }

  DeviceProperties device_ = examine(0);
  char* bf16_ = new_pool(DType::bf16);
  char* e4m3_ = new_pool(DType::e4m3);
  char* scales_ = new_pool(DType::fp32);
  char* outs_ = new_pool(DType::none);
  char* first_out_ = new_pool(DType::none);
  char* offsets_ = new_pool(DType::none);
  cudaStream_t stream_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
};

}  // namespace
}  // namespace quantkernels::gpu::hopper::gemm

int main(int argc, char** argv) try {
  using namespace quantkernels::gpu::hopper::gemm;
  const bool is_weight_only = argc == 2 && argv[1] == std::string_view("--weight-only");
  if (argc > 1 && !is_weight_only) throw std::runtime_error("the only option is --weight-only");
  std::set<Family> families;
  for (const TimedKernel& kernel : timed_kernels()) {
    if (kernel.tile.is_mixed() == is_weight_only) families.insert(family_of(kernel.tile));
  }
  const Family rarest = family_of({.operand_bytes = 1, .accumulation = Accumulation::fully_scaled});
  std::cout.precision(10);
  Bench bench;
  int line = 0;
  for (Sample shape; std::cin >> shape.m >> shape.n >> shape.k >> shape.groups; ++line) {
    if (std::min({shape.m, shape.n, shape.k, shape.groups}) < 1 || shape.n % 16 != 0 ||
        shape.k % 16 != 0) {
      throw std::runtime_error("the sizes must be positive, and N and K multiples of 16");
    }
    for (const Family& family : families) {
      if (family != rarest || line % 4 == 0) bench.time_tilings(shape, family);
    }
  }
  if (!std::cin.eof())
    throw std::runtime_error("each line must be four numbers: M, N, K and the groups");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
