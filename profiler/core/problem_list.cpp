#include "core/problem_list.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <set>
#include <span>
#include <stdexcept>

#include "core/operation.hpp"
#include "core/words.hpp"

namespace quantkernels::profiler {
namespace {

constexpr std::string_view blanks = " \t\r";
constexpr std::string_view program = "qk-profile";
constexpr std::string_view log_prefix = "quantkernels: qk-profile ";
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
// Of a longer line only the start is kept, which is enough to see that it is no command.
constexpr std::streamsize max_line_bytes = 1 << 20;

class LineReader {
 public:
  explicit LineReader(std::istream& stream) : stream_(&stream), buffer_(max_line_bytes) {}

  std::int64_t number() const { return number_; }

  std::optional<std::string_view> next() {
    stream_->getline(buffer_.data(), max_line_bytes);
    if (stream_->bad()) throw std::invalid_argument("cannot be read");
    if (stream_->gcount() == 0) return std::nullopt;
    ++number_;
    std::string_view line(buffer_.data(), stream_->gcount() - (stream_->good() ? 1 : 0));
    if (line.find('\0') != std::string_view::npos) {
      throw std::invalid_argument(
          fmt::format("has a zero byte in line {}; save it as UTF-8 text", number_));
    }
    if (stream_->fail()) {
      stream_->clear();
      stream_->ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    }
    if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    return line;
  }

 private:
  std::istream* stream_;
  std::vector<char> buffer_;
  std::int64_t number_ = 0;
};

bool is_blank_or_comment(std::string_view line) {
  const std::size_t first = line.find_first_not_of(blanks);
  return first == std::string_view::npos || line[first] == '#';
}

/// The words before any comment.
std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words = split(line, blanks);
  words.erase(std::ranges::find_if(words, [](const auto& word) { return word.starts_with('#'); }),
              words.end());
  return words;
}

/// A log's prose may begin with a word such as "norm", but not go on with an option.
bool is_command(std::span<const std::string> words) {
  return !words.empty() && operations().contains(lower_case(words[0])) &&
         (words.size() == 1 || words[1].starts_with('-'));
}

std::optional<ListedProblem> problem_in(std::string_view line, std::int64_t number) {
  // A launcher may put a rank or a time before what the library logs.
  const std::size_t logged = line.find(log_prefix);
  const bool is_logged = logged != std::string_view::npos;
  const std::vector<std::string> words = words_of(is_logged ? line.substr(logged) : line);
  const auto named = std::ranges::find_if(
      words, [](const std::string& word) { return lower_case(word).ends_with(program); });
  const std::span command(named == words.end() ? words.begin() : named + 1, words.end());
  if (!is_command(command)) return std::nullopt;
  return ListedProblem{number, fmt::format("{}", fmt::join(command, " ")), is_logged};
}

}  // namespace

ProblemList read_problem_list(std::istream& stream) {
  ProblemList list;
  std::set<std::string> seen;
  LineReader lines(stream);
  while (const auto line = lines.next()) {
    if (is_blank_or_comment(*line)) continue;
    if (std::optional<ListedProblem> problem = problem_in(*line, lines.number())) {
      if (seen.insert(problem->command).second) list.problems.push_back(std::move(*problem));
    } else if (list.other_lines++ == 0) {
      list.first_other_line = lines.number();
    }
  }
  return list;
}

std::optional<std::string> logged_problem(std::string_view command) {
  const std::vector<std::string> words = split(command, blanks);
  if (words.size() < 5 || words[1] != "--device" || words.end()[-2] != "--instance") {
    return std::nullopt;
  }
  return fmt::format("{} {}", words[0], fmt::join(words.begin() + 3, words.end() - 2, " "));
}

}  // namespace quantkernels::profiler
