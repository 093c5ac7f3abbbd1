#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <quantkernels/device.hpp>

/// The median of five runs of back-to-back calls, each run lasting about 10 ms. Caches stay warm;
/// qk-profile measures more strictly.
template <class Call>
double milliseconds_per_call(const Call& call, const quantkernels::Context& context) {
  using Clock = std::chrono::steady_clock;
  const auto mean_of = [&](int calls) {
    const Clock::time_point start = Clock::now();
    for (int done = 0; done < calls; ++done) call();
    quantkernels::synchronize(context);  // On a GPU, a call only queues its work.
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count() / calls;
  };

  mean_of(1);  // The first call loads the kernel.
  const int calls = static_cast<int>(std::clamp(10 / mean_of(1), 1.0, 1000.0));
  std::array<double, 5> times{};
  std::ranges::generate(times, [&] { return mean_of(calls); });
  std::ranges::sort(times);
  return times[times.size() / 2];
}
