#include "core/timing.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>
#include <vector>

namespace quantkernels::profiler {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr std::size_t cycled_bytes = 200'000'000;
constexpr std::size_t max_tensor_sets = 24;
constexpr double batch_microseconds = 2000;
constexpr double max_batch_calls = 2000;
constexpr std::size_t replays = 9;
// Lets a GPU's clock recover, so that a figure does not depend on what ran before.
constexpr std::chrono::milliseconds rest{30};
// After this long, an instance gets no more than the fewest replays.
constexpr std::chrono::seconds patience{3};
constexpr std::size_t fewest_replays = 3;

Replay repeat_on_cpu(const Batch& batch, const Context& context) {
  return [batch, context] {
    Microseconds elapsed{};
    // The first run wakes the threads. One that outlasts the rest hardly notices that, and counts.
    for (int run = 0; run < 2 && elapsed < rest; ++run) {
      const Clock::time_point start = Clock::now();
      batch(context);
      elapsed = Clock::now() - start;
    }
    return elapsed.count();
  };
}

Replay record(std::span<const Call> calls, std::size_t count, const Context& context) {
  const Batch batch = [calls, count](const Context& in) {
    for (std::size_t index = 0; index < count; ++index) calls[index % calls.size()].run(in);
  };
  return context.device.kind == DeviceKind::gpu ? capture_graph(batch, context)
                                                : repeat_on_cpu(batch, context);
}

}  // namespace

std::size_t tensor_sets_for(std::size_t bytes_per_set) {
  return std::min((cycled_bytes - 1) / std::max<std::size_t>(bytes_per_set, 1) + 1,
                  max_tensor_sets);
}

double time_calls(std::span<const Call> calls, const Context& context) {
  // A kernel's first call loads it.
  calls.front().run(context);
  synchronize(context);

  // Twice, as a lone call's time is mostly the launch when the kernel is short.
  std::size_t count = 1;
  for (int round = 0; round < 2; ++round) {
    const double each = record(calls, count, context)() / count;
    count = static_cast<std::size_t>(
        std::clamp(std::ceil(batch_microseconds / each), 1.0, max_batch_calls));
    if (count == 1) break;
  }

  const Replay replay = record(calls, count, context);
  const Clock::time_point deadline = Clock::now() + patience;
  std::vector<double> times;
  while (times.size() < (Clock::now() < deadline ? replays : fewest_replays)) {
    std::this_thread::sleep_for(rest);
    times.push_back(replay() / count);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace quantkernels::profiler
