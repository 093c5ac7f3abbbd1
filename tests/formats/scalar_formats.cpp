// The scalar formats behind a C interface, for ctypes.
#include <string_view>

#include "quantkernels/formats.hpp"

namespace {

using namespace quantkernels;

template <class Body>
void with_format(std::string_view name, const Body& body) {
  const auto try_formats = [&](auto... formats) {
    ((name == name_of<decltype(formats)> ? body(formats) : void()), ...);
  };
  try_formats(Fp16{}, Bf16{}, E4M3{}, E5M2{}, E4M3Fnuz{}, E5M2Fnuz{}, HiF8{}, Int4{}, E2M1{},
              E8M0{});
}

}  // namespace

extern "C" QK_API void encode(const char* name, const float* values, int count, void* codes) {
  with_format(name, [&]<class Format>(Format) {
    for (int at = 0; at < count; ++at) static_cast<Format*>(codes)[at] = Format::from(values[at]);
  });
}

extern "C" QK_API void decode(const char* name, const void* codes, int count, float* values) {
  with_format(name, [&]<class Format>(Format) {
    for (int at = 0; at < count; ++at)
      values[at] = static_cast<float>(static_cast<const Format*>(codes)[at]);
  });
}
