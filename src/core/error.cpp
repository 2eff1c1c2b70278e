#include "core/error.hpp"

#include <new>

namespace throng {

ExitStatus status_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr ? ours->status() : ExitStatus::kFailure;
}

std::string message_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return "out of memory. Use more ranks or nodes, or a smaller batch.";
  }
  const std::string message = error.what();
  return message.substr(0, message.find("\nException raised from"));
}

}  // namespace throng
