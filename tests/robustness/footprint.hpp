// What a call's arguments allow it to touch, worked out apart from the library's own checks.
#pragma once

#include "robustness/call.hpp"

namespace quantkernels::test {

/// Whether the tensor makes no sense, whatever the call.
bool is_malformed(const qk_tensor& tensor);
/// From the first byte to just past the last, of a tensor that is not malformed.
Wide span_bytes(const qk_tensor& tensor);
/// Or a mask.
bool holds_indices(const qk_tensor& tensor);

/// Whether some field makes no sense by itself, so that the call must be refused.
bool is_malformed(const Call& call);

/// For a call that is not malformed: whether every tensor is null or in the arena, and so is the
/// workspace, and the call would not take long.
bool is_safe_to_run(const Call& call);

/// For a call that is safe to run: whether it must write nothing, as a tensor has no memory or an
/// output shares some.
bool lacks_memory(const Call& call);

/// Whether `after` differs from the arena's image in the outputs and the workspace alone.
bool wrote_only_outputs(const Call& call, Bytes after);

}  // namespace quantkernels::test
