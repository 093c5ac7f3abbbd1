// Streams, which the library leaves to its caller.
#pragma once

#include <memory>

#include "quantkernels/call.hpp"

namespace quantkernels::test {

using Stream = std::shared_ptr<void>;

/// Makes the device the thread's current one. Null for the CPU.
Stream make_stream(Device device);

}  // namespace quantkernels::test
