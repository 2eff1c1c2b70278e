#include "comm/stall_judge.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <functional>
#include <utility>

namespace throng {
namespace {

/// The judge may rewrite its file a little after another rank has checked it, but not this many times in a row.
constexpr int kChecksBeforeTakeover = 2;

}  // namespace

bool is_first_to_create(const Path& path) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return errno != EEXIST;
  close(descriptor);
  return true;
}

bool StallJudge::claim() {
  is_judge_ = is_judge_ || is_first_to_create(file_) || replaces_silent_judge();
  if (is_judge_) std::ofstream(file_) << fmt::format("judge: rank {}, reading {}\n", rank_, ++readings_);
  return is_judge_;
}

bool StallJudge::replaces_silent_judge() {
  std::string line;
  std::getline(std::ifstream(file_), line);
  unchanged_looks_ = std::exchange(last_seen_, line) == line ? unchanged_looks_ + 1 : 0;
  if (unchanged_looks_ == 0 || unchanged_looks_ % kChecksBeforeTakeover != 0) return false;
  // All ranks that saw this line race to create one file. If the winner dies too, the count gives them a new name.
  return is_first_to_create(
      fmt::format("{}-after-{:x}-{}", file_.string(), std::hash<std::string>{}(line), unchanged_looks_));
}

void StallJudge::resign() {
  last_seen_.clear();
  unchanged_looks_ = 0;
  if (std::exchange(is_judge_, false)) unlink(file_.c_str());
}

}  // namespace throng
