#include "core/tuning_output.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <vector>

namespace quantkernels::profiler {
namespace {

namespace fs = std::filesystem;
using dispatch::TunedProblem;

void require(bool succeeded, const fs::path& path) {
  if (succeeded) return;
  throw std::system_error(errno, std::generic_category(), "cannot write \"" + path.string() + "\"");
}

class OpenFile {
 public:
  OpenFile(const fs::path& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    require(number_ >= 0, path);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

void write_to_disk(const fs::path& path, std::string_view text) {
  const OpenFile file(path, O_WRONLY | O_CREAT | O_EXCL);
  while (!text.empty()) {
    const ssize_t written = write(file.number(), text.data(), text.size());
    require(written > 0, path);
    text.remove_prefix(written);
  }
  require(fsync(file.number()) == 0, path);
}

/// Readers see the old file or the new one, whole.
void replace_file(const fs::path& path, std::string_view text) {
  const fs::path draft = path.parent_path() / ("." + path.filename().string() + ".saving");
  fs::remove(draft);  // A killed run may have left it.
  try {
    write_to_disk(draft, text);
    if (fs::exists(path)) fs::permissions(draft, fs::status(path).permissions());
    fs::rename(draft, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw;
  }
}

std::vector<TunedProblem> entries_in(const fs::path& path) {
  if (!fs::exists(path)) return {};
  if (!fs::is_regular_file(path)) {
    throw std::invalid_argument("--out is \"" + path.string() + "\", which is not a plain file");
  }
  return dispatch::read_tuning_file(path);
}

}  // namespace

TuningOutput::TuningOutput(const std::string& path)
    : path_(fs::weakly_canonical(fs::absolute(path))) {
  entries_in(path_);
  require(access(path_.parent_path().c_str(), W_OK) == 0, path_);
  require(!fs::exists(path_) || access(path_.c_str(), W_OK) == 0, path_);
}

void TuningOutput::save(const TunedProblem& entry) const {
  // The folder is what is locked, since each save replaces the file.
  const OpenFile folder(path_.parent_path(), O_RDONLY | O_DIRECTORY);
  require(flock(folder.number(), LOCK_EX) == 0, path_);
  std::vector<TunedProblem> entries = entries_in(path_);
  std::erase_if(entries, [&](const TunedProblem& old) {
    return old.device == entry.device && old.problem == entry.problem;
  });
  entries.push_back(entry);
  replace_file(path_, dispatch::tuning_file_text(entries));
}

}  // namespace quantkernels::profiler
