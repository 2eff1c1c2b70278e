#include "core/error.hpp"

#include <cerrno>
#include <cstring>
#include <new>

namespace throng {

namespace {

const char* cure_for(int cause) {
  if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG) {
    return "The disk or your quota is full: free some space, or write elsewhere.";
  }
  if (cause == ENOENT || cause == ENOTDIR) return "Check the path, and that its folder was not moved or removed.";
  return "Check its permissions and its file system, and try again.";
}

}  // namespace

FileError::FileError(std::string_view what, int cause) : Error("{}: {}", what, std::strerror(cause)), cause_(cause) {}

ExitStatus status_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr ? ours->status() : ExitStatus::kFailure;
}

std::string message_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return "out of memory. Use more ranks or nodes, or a smaller batch.";
  }
  const std::string message = error.what();
  if (const auto* file = dynamic_cast<const FileError*>(&error)) return message + ". " + cure_for(file->cause());
  return message.substr(0, message.find("\nException raised from"));
}

}  // namespace throng
