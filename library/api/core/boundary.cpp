#include "api/core/boundary.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <new>
#include <span>

#include "base/integers.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::inline core {
namespace {

// A fixed buffer, so that running out of memory can be reported too.
thread_local std::array<char, 4096> last_error{};

// Far above any release's structs; a larger size is uninitialised memory.
constexpr std::size_t max_struct_size = 1 << 16;

constexpr int max_threads = 4096;

qk_status report(Status status, std::string_view operation, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%.*s: %s",
                static_cast<int>(operation.size()), operation.data(), message);
  return static_cast<qk_status>(status);
}

std::size_t size_declared_by(std::string_view name, const void* theirs) {
  require_pointer(name, theirs);
  const std::size_t size = *static_cast<const std::size_t*>(theirs);
  if (size <= sizeof(size) || size > max_struct_size || size % alignof(std::size_t) != 0) {
    fail(Status::invalid, "{}.struct_size is {}; set it to the struct's sizeof", name, size);
  }
  return size;
}

}  // namespace

qk_status report_current_exception(std::string_view operation) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return report(error.status(), operation, error.what());
  } catch (const std::bad_alloc&) {
    return report(Status::device_error, operation, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(Status::device_error, operation, error.what());
  } catch (...) {
    return report(Status::device_error, operation, "a callback threw an exception");
  }
}

void require_pointer(std::string_view name, const void* pointer) {
  if (pointer == nullptr) fail(Status::invalid, "{} is null; pass a valid pointer", name);
}

void require_zero(std::string_view name, std::int64_t field) {
  if (field != 0) {
    fail(Status::unsupported, "{} is not zero; zero it, or upgrade the library", name);
  }
}

void read_sized(std::string_view name, const void* theirs, void* ours, std::size_t our_size) {
  const std::span bytes(static_cast<const char*>(theirs), size_declared_by(name, theirs));
  const std::size_t shared = std::min(bytes.size(), our_size);
  if (std::ranges::any_of(bytes.subspan(shared), [](char byte) { return byte != 0; })) {
    fail(Status::unsupported,
         "{} has {} bytes and sets fields past the {} that this release knows; leave them zero, "
         "or upgrade the library",
         name, bytes.size(), our_size);
  }
  std::memcpy(ours, theirs, shared);
}

void write_sized(std::string_view name, void* theirs, const void* ours, std::size_t our_size) {
  const std::size_t their_size = size_declared_by(name, theirs);
  std::memset(theirs, 0, their_size);
  std::memcpy(theirs, ours, std::min(their_size, our_size));
  std::memcpy(theirs, &their_size, sizeof(their_size));
}

qk_context read_context(const qk_context* context) {
  if (context == nullptr) return {};
  const qk_context ours = read_struct("context", context);
  if (ours.threads < 0 || ours.threads > max_threads) {
    fail(Status::invalid, "context.threads is {}; use 1 to {}, or 0 to follow OpenMP", ours.threads,
         max_threads);
  }
  if (!is_aligned(ours.index_error, sizeof(qk_index_error))) {
    fail(Status::invalid, "context.index_error is at {}; align it to 4 bytes",
         static_cast<void*>(ours.index_error));
  }
  // The CPU is the default, and would be handed the GPU's pointers.
  if (ours.stream != nullptr && ours.device.kind == QK_DEVICE_CPU) {
    fail(Status::invalid,
         "context.stream is given, but context.device is the CPU; name the stream's GPU, or leave "
         "the stream out");
  }
  return ours;
}

}  // namespace quantkernels::api::inline core

const char* qk_last_error() { return quantkernels::api::last_error.data(); }
