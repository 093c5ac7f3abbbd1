// What every GPU kernel's softmax provides. Logits, logarithms and exponentials are base 2.
#pragma once

#include <concepts>

namespace quantkernels::gpu::inline common {

/// A row's softmax over the keys so far.
struct SoftmaxRow {
  /// The reference max. It is finite, so that a masked key has P = 0, and it may differ from the
  /// true max by what P's type has room for.
  float max;
  float sum;  ///< Of P. 0 if the row saw no key, and NaN for an invalid sequence.
};

/// `update` takes one tile of keys' logits, which it may overwrite, and gives their probabilities P
/// as an operand of the PV product. `TileState` is what else it needs of that tile, such as V's
/// scales. `row(i)` is the state of a lane's row i.
template <class Softmax>
concept OnlineSoftmax = requires(Softmax softmax, typename Softmax::Logits& logits,
                                 const typename Softmax::TileState& tile, int i) {
  { softmax.update(logits, tile) } -> std::same_as<typename Softmax::Probabilities>;
  { softmax.row(i) } -> std::same_as<SoftmaxRow>;
};

}  // namespace quantkernels::gpu::inline common
