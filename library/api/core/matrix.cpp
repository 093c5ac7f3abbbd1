// The entry points of the matrix capability query.
#include "quantkernels/matrix.h"

#include <cctype>
#include <iterator>
#include <string>
#include <string_view>

#include "api/core/boundary.hpp"
#include "base/messages.hpp"
#include "dispatch/devices.hpp"
#include "generated/matrix_notes.hpp"
#include "quantkernels/matrix_table.hpp"

namespace quantkernels::api::inline core {
namespace {

using detail::MatrixTargetRows;

static_assert(std::size(generated::matrix_notes) == std::size(detail::matrix_rows));

/// What the spellings of one target share: SM90, sm_90a, avx-512, gfx942:sramecc+:xnack-.
std::string plain_name(std::string_view name) {
  std::string plain;
  for (const unsigned char letter : name.substr(0, name.find(':'))) {
    if (letter == '_' || letter == '-' || std::isspace(letter) != 0) continue;
    plain += static_cast<char>(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
  }
  if (plain.starts_with("sm") && plain.ends_with('a')) plain.pop_back();
  return plain;
}

const MatrixTargetRows* find_target(std::string_view name) {
  const std::string wanted = plain_name(name);
  for (const MatrixTargetRows& target : detail::matrix_targets) {
    if (plain_name(target.name) == wanted) return &target;
  }
  return nullptr;
}

std::string known_targets() {
  std::string names;
  for (const MatrixTargetRows& target : detail::matrix_targets) {
    names.append(names.empty() ? "" : " ").append(target.name);
  }
  return names;
}

const MatrixTargetRows& target_named(const char* name) {
  require_pointer("target", name);
  const MatrixTargetRows* target = find_target(name);
  if (target == nullptr) {
    fail(Status::invalid, "target is \"{:.100}\"; choose from {}", std::string_view(name),
         known_targets());
  }
  return *target;
}

const MatrixTargetRows& target_of(qk_device device) {
  const DeviceProperties& properties = dispatch::properties_of(device);
  const MatrixTargetRows* target = find_target(properties.targets.front());
  if (target == nullptr) {
    fail(Status::unsupported, "the device is {} ({}), and this release has tables only for {}",
         properties.name, properties.targets.front(), known_targets());
  }
  return *target;
}

void visit_rows(const MatrixTargetRows& target, qk_matrix_visitor visit, void* user_data) {
  require_pointer("visit", reinterpret_cast<const void*>(visit));
  for (int index = target.begin; index < target.end; ++index) {
    const MatrixShapeAndTypes& row = detail::matrix_rows[index];
    const qk_matrix_combination combination{
        .struct_size = sizeof(qk_matrix_combination),
        .max_msize = row.max_msize,
        .max_nsize = row.max_nsize,
        .max_ksize = row.max_ksize,
        .msize = row.msize,
        .nsize = row.nsize,
        .ksize = row.ksize,
        .atype = static_cast<qk_matrix_type>(row.atype),
        .btype = static_cast<qk_matrix_type>(row.btype),
        .ctype = static_cast<qk_matrix_type>(row.ctype),
        .dtype = static_cast<qk_matrix_type>(row.dtype),
        .target = target.name,
        .instruction = generated::matrix_notes[index].instruction,
        .used_by = generated::matrix_notes[index].used_by,
        .scale_block = static_cast<std::uint32_t>(row.scale_block),
        .scale_type = static_cast<qk_matrix_type>(row.scale_type)};
    visit(&combination, user_data);
  }
}

}  // namespace
}  // namespace quantkernels::api::inline core

namespace api = quantkernels::api;

const char* qk_matrix_type_name(qk_matrix_type type) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): each name is a whole literal.
  return to_string(static_cast<quantkernels::matrix_type>(type)).data();
}

qk_status qk_target_matrix_combinations(const char* target, qk_matrix_visitor visit,
                                        void* user_data) {
  return api::guarded("matrix_combinations",
                      [&] { api::visit_rows(api::target_named(target), visit, user_data); });
}

qk_status qk_device_matrix_combinations(qk_device device, qk_matrix_visitor visit,
                                        void* user_data) {
  return api::guarded("matrix_combinations",
                      [&] { api::visit_rows(api::target_of(device), visit, user_data); });
}
