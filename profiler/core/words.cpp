#include "core/words.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <climits>
#include <stdexcept>

namespace quantkernels::profiler {
namespace {

std::string letters_of(std::string_view text) {
  std::string letters = lower_case(text);
  std::erase_if(letters, [](char letter) { return letter == '_' || letter == '-'; });
  return letters;
}

bool read_number(std::string_view text, std::int64_t& number) {
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size() && number >= 0;
}

}  // namespace

std::int64_t read_size(std::string_view text) {
  std::int64_t size = 0;
  if (!read_number(text, size))
    throw std::invalid_argument("use a whole number from 0 to 2^63 - 1");
  return size;
}

Dims read_sizes(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  // A second kind of separator, as in 16,384x8, or a leading zero, as in 4,096, marks thousands.
  const std::string list = lower_case(text);
  const char separator = list.find('x') != std::string::npos ? 'x' : ',';
  Dims sizes;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find(separator, start), list.size());
    const std::vector<std::string> words = split(list.substr(start, end - start), " ");
    std::int64_t size = 0;
    if (words.size() != 1 || !read_number(words[0], size) || words[0] != std::to_string(size) ||
        sizes.size() == max_rank) {
      throw std::invalid_argument(
          "use 1 to 8 whole numbers without thousands separators, as in 4096,128 or 4096x128");
    }
    sizes.push_back(size);
    start = end + 1;
  }
  return sizes;
}

Device read_device(std::string_view text) {
  const std::string name = lower_case(text);
  if (name == "cpu") return Device::cpu();
  if (name == "gpu") return Device::gpu();
  std::int64_t index = 0;
  if (!name.starts_with("gpu:") || !read_number(name.substr(4), index) || index > INT_MAX) {
    throw std::invalid_argument("use cpu, gpu, or gpu:N for the GPU numbered N");
  }
  return Device::gpu(static_cast<int>(index));
}

std::string read_choice(std::string_view text, const std::vector<std::string>& choices) {
  std::string listed;
  for (const std::string& choice : choices) {
    if (letters_of(choice) == letters_of(text)) return choice;
    listed += (listed.empty() ? "" : ", ") + choice;
  }
  throw std::invalid_argument("use one of " + listed);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lower;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

}  // namespace quantkernels::profiler
