#include "safetensors.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>
#include <quantkernels/formats.hpp>
#include <tuple>

#include "fail.hpp"

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

namespace {

using nlohmann::json;

constexpr std::uint64_t max_header_bytes = 100'000'000;  // The format's own limit.
constexpr std::size_t max_names_listed = 8;

bool is_size_list(const json& value) {
  return value.is_array() && std::ranges::all_of(value, &json::is_number_unsigned);
}

SafetensorsFile::Entry parse_entry(const std::string& name, const json& fields) {
  for (const char* field : {"dtype", "shape", "data_offsets"}) {
    if (!fields.contains(field)) fail(R"(the header gives tensor "{}" no {})", name, field);
  }
  const json& offsets = fields["data_offsets"];
  if (!fields["dtype"].is_string()) fail(R"(the dtype of tensor "{}" is not a string)", name);
  if (!is_size_list(fields["shape"])) {
    fail(R"(the shape of tensor "{}" is not a list of sizes)", name);
  }
  if (!is_size_list(offsets) || offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(R"(the data_offsets of tensor "{}" are not [begin, end] with 0 <= begin <= end)", name);
  }
  return {fields["dtype"], fields["shape"], offsets[0], offsets[1]};
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) {
  std::error_code error;
  const std::uint64_t file_bytes = std::filesystem::file_size(path, error);
  if (error) fail("cannot read it: {}", error.message());
  stream_.open(path, std::ios::binary);
  if (!stream_) fail("cannot read it: {}", std::strerror(errno));

  std::uint64_t header_bytes = 0;
  if (file_bytes < sizeof(header_bytes)) {
    fail("truncated: it has {} bytes, and the header's length alone takes 8", file_bytes);
  }
  read_bytes(0, &header_bytes, sizeof(header_bytes));
  if (header_bytes > max_header_bytes) {
    fail("not a safetensors file: its first 8 bytes give a header of {} bytes, and the limit is {}",
         header_bytes, max_header_bytes);
  }
  data_start_ = sizeof(header_bytes) + header_bytes;
  if (data_start_ > file_bytes) {
    fail("truncated: it has {} bytes, but its header ends at byte {}", file_bytes, data_start_);
  }
  std::string header(header_bytes, '\0');
  read_bytes(sizeof(header_bytes), header.data(), header_bytes);
  parse_header(header);
  check_offsets(file_bytes - data_start_);
}

void SafetensorsFile::parse_header(const std::string& text) {
  json header;
  try {
    header = json::parse(text);
  } catch (const json::exception& error) {
    fail("the header is not valid JSON: {:.200}", error.what());
  }
  if (!header.is_object()) fail("the header is a JSON {}, not an object", header.type_name());
  for (const auto& [name, fields] : header.items()) {
    if (name != "__metadata__") {
      entries_[name] = parse_entry(name, fields);
      continue;
    }
    for (const auto& [key, value] : fields.items()) {
      if (!value.is_string()) fail(R"(the metadata's "{}" is not a string)", key);
      metadata_[key] = value;
    }
  }
}

// The format has the tensors fill the rest of the file, with no gap and no overlap.
void SafetensorsFile::check_offsets(std::uint64_t data_bytes) const {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> spans;
  spans.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) spans.emplace_back(entry.begin, entry.end, name);
  std::ranges::sort(spans);

  std::uint64_t filled = 0;
  for (const auto& [begin, end, name] : spans) {
    if (begin != filled) {
      fail(R"(bad data_offsets: tensor "{}" begins at {}, but the data before it ends at {})", name,
           begin, filled);
    }
    filled = end;
  }
  if (filled != data_bytes) {
    fail("{}: its tensors take {} bytes, but {} follow the header",
         filled > data_bytes ? "truncated" : "damaged", filled, data_bytes);
  }
}

const SafetensorsFile::Entry& SafetensorsFile::entry_named(const std::string& name) const {
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second;
  std::vector<std::string_view> names;
  for (const auto& entry : entries_) {
    if (names.size() < max_names_listed) names.push_back(entry.first);
  }
  fail(R"(there is no tensor "{}"; choose with --q, --k and --v from the file's {}: {}{})", name,
       entries_.size(), names, entries_.size() > names.size() ? " and more" : "");
}

void SafetensorsFile::read_bytes(std::uint64_t offset, void* to, std::uint64_t bytes) {
  stream_.seekg(static_cast<std::streamoff>(offset));
  stream_.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes));
  if (!stream_) fail("cannot read {} bytes at byte {}", bytes, offset);
}

template <class T>
HostTensor SafetensorsFile::read_as(const std::string& name, const Entry& entry) {
  const std::uint64_t bytes = entry.end - entry.begin;
  double needed = sizeof(T);  // Cannot wrap around, and is exact for any real file.
  for (const std::uint64_t size : entry.shape) needed *= static_cast<double>(size);
  if (needed != static_cast<double>(bytes)) {
    fail(R"(tensor "{}" is {} {}, which takes {:.0f} bytes, but its data_offsets span {})", name,
         entry.dtype, entry.shape, needed, bytes);
  }
  std::vector<T> stored(bytes / sizeof(T));
  read_bytes(data_start_ + entry.begin, stored.data(), bytes);
  return {entry.shape, std::vector<float>(stored.begin(), stored.end())};
}

HostTensor SafetensorsFile::read(const std::string& name) {
  const Entry& entry = entry_named(name);
  if (entry.shape.size() > quantkernels::max_rank) {
    fail(R"(tensor "{}" has {} axes, and the limit is {})", name, entry.shape.size(),
         quantkernels::max_rank);
  }
  if (entry.dtype == "F32") return read_as<float>(name, entry);
  if (entry.dtype == "F16") return read_as<quantkernels::Fp16>(name, entry);
  if (entry.dtype == "BF16") return read_as<quantkernels::Bf16>(name, entry);
  fail(R"(tensor "{}" is {}; save it as F32, F16 or BF16)", name, entry.dtype);
}

std::optional<std::string> SafetensorsFile::metadata(const std::string& key) const {
  const auto found = metadata_.find(key);
  return found == metadata_.end() ? std::nullopt : std::optional(found->second);
}
