#include "dispatch/messages.hpp"

namespace quantkernels {

std::string format_packed(fmt::string_view format, fmt::format_args values) {
  return fmt::vformat(format, values);
}

}  // namespace quantkernels
