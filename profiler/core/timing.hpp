// How long a call takes.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "core/operation.hpp"

namespace quantkernels::profiler {

/// How many copies of a call's tensors to cycle through, so that they do not stay in cache.
std::size_t tensor_sets_for(std::size_t bytes_per_set);

/// Microseconds per call. The calls differ only in their tensors, and the first is always run.
double time_calls(std::span<const Call> calls, const Context& context);

/// Microseconds per call in each of one or more contexts, which pin different instances. They take
/// turns. One that falls well behind is dropped with a rough time, unless it is `finisher`.
std::vector<double> race(std::span<const Call> calls, std::span<const Context> contexts,
                         std::string_view finisher);

/// Issues some calls in the context that it is given.
using Batch = std::function<void(const Context&)>;
/// Runs a batch, and returns its microseconds.
using Replay = std::function<double()>;

/// Captures the batch in a graph. Each timed launch of it is queued behind an untimed one.
Replay capture_graph(const Batch& batch, const Context& context);

}  // namespace quantkernels::profiler
