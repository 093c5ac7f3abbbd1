// A lane's few adjacent columns of a row, in fp32 or as stored, at any alignment.
#pragma once

#include "base/integers.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/arch/memory.hpp"

namespace quantkernels::gpu::portable {

inline constexpr int vector_size = 8;

template <int count = vector_size>
struct RowVector {
  float at[count];
};

/// Elements in their storage type. The load is not waited for until they are widened.
template <class T, int count = vector_size>
struct StoredVector {
  using Whole = Words<count / per_word<T>>;
  struct Elements {
    T at[count];
  };

  QK_DEVICE static StoredVector of(RowVector<count> vector, float multiplier) {
    QK_UNROLL for (float& value : vector.at) value *= multiplier;
    StoredVector stored;
    QK_UNROLL for (int at = 0; at < count; at += per_word<T>) {
      stored.words.at[at / per_word<T>] = pack<T>(vector.at + at);
    }
    return stored;
  }

  /// For a vector that is whole and aligned.
  QK_DEVICE static StoredVector read(const T* from) {
    return {*reinterpret_cast<const Whole*>(from)};
  }

  /// Reads the elements from `begin` to `end`, and takes the others as 0.
  QK_DEVICE static StoredVector read(const T* from, int begin, int end) {
    if (begin <= 0 && end >= count && is_aligned(from, alignof(Whole))) return read(from);
    Elements elements;
    QK_UNROLL for (int at = 0; at < count; ++at) {
      elements.at[at] = at >= begin && at < end ? from[at] : T{};
    }
    return {detail::bit_cast<Whole>(elements)};
  }

  QK_DEVICE RowVector<count> widened() const {
    RowVector<count> vector;
    QK_UNROLL for (int at = 0; at < count; at += per_word<T>) {
      unpack<T>(words.at[at / per_word<T>], vector.at + at);
    }
    return vector;
  }

  Whole words;
};

template <int count = vector_size, class T>
QK_DEVICE RowVector<count> load_vector(const T* from, int begin, int end) {
  return StoredVector<T, count>::read(from, begin, end).widened();
}

/// Writes the elements before `end`.
template <class T>
QK_DEVICE void store_vector(T* to, const RowVector<>& vector, int end, float multiplier = 1) {
  using Whole = typename StoredVector<T>::Whole;
  const Whole words = StoredVector<T>::of(vector, multiplier).words;
  if (end >= vector_size && is_aligned(to, alignof(Whole))) {
    store_words(to, words);
    return;
  }
  const auto elements = detail::bit_cast<typename StoredVector<T>::Elements>(words);
  QK_UNROLL for (int at = 0; at < vector_size; ++at) {
    if (at < end) to[at] = elements.at[at];
  }
}

}  // namespace quantkernels::gpu::portable
