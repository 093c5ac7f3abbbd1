// The C boundary: no exception crosses it, and structs cross it at the caller's size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "quantkernels/core.h"

namespace quantkernels::api::inline core {

/// Turns the exception being handled into a status and this thread's message.
qk_status report_current_exception(std::string_view operation) noexcept;

template <class Body>
qk_status guarded(std::string_view operation, const Body& body) noexcept {
  try {
    body();
    return QK_OK;
  } catch (...) {
    return report_current_exception(operation);
  }
}

void require_pointer(std::string_view name, const void* pointer);
/// For a field that a later release may give a meaning.
void require_zero(std::string_view name, std::int64_t field);

/// Copies a caller's struct into ours, which is zeroed: fields that the caller's release lacks stay
/// at their defaults, and fields that ours lacks must be zero.
void read_sized(std::string_view name, const void* theirs, void* ours, std::size_t our_size);

/// Fills the part of a caller's struct that both releases know, and zeroes the rest.
void write_sized(std::string_view name, void* theirs, const void* ours, std::size_t our_size);

template <class Struct>
Struct read_struct(std::string_view name, const Struct* theirs) {
  Struct ours{};
  read_sized(name, theirs, &ours, sizeof(ours));
  return ours;
}

template <class Struct>
void write_struct(std::string_view name, Struct* theirs, const Struct& ours) {
  write_sized(name, theirs, &ours, sizeof(ours));
}

/// A null context is the default one.
qk_context read_context(const qk_context* context);

}  // namespace quantkernels::api::inline core
