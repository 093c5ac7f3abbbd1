#include "base/messages.hpp"

namespace quantkernels::inline base {

std::string format_packed(fmt::string_view format, fmt::format_args values) {
  return fmt::vformat(format, values);
}

void fail_packed(Status status, fmt::string_view format, fmt::format_args values) {
  throw Error(status, format_packed(format, values));
}

}  // namespace quantkernels::inline base
