// Capturing calls in a CUDA or HIP graph. On the CPU a replay simply makes the calls again.
#pragma once

#include <functional>
#include <quantkernels/quantkernels.hpp>

using Calls = std::function<void(const quantkernels::Context&)>;

/// Returns a function that replays the calls and waits for them.
std::function<void()> capture(const Calls& calls, const quantkernels::Context& context);
