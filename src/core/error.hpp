// The kinds of failure. One that nothing catches reaches comm/failure.hpp, which reports it and ends the whole job
// without unwinding. A message says what was wrong, where, and what to do.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace throng {

enum class ExitStatus { kDone = 0, kFailure = 1, kBadInput = 2, kStopped = 75 };

/// A failure while running.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}

  virtual ExitStatus status() const { return ExitStatus::kFailure; }
};

/// Bad input, deck or usage.
class InputError : public Error {
 public:
  using Error::Error;
  ExitStatus status() const override { return ExitStatus::kBadInput; }
};

/// The system refused to read or write a file, which says nothing against the file's contents.
class FileError : public Error {
 public:
  /// `what` is as in "cannot write a.h5", and `cause` is an errno. message_of() adds the cure.
  FileError(std::string_view what, int cause);
  int cause() const { return cause_; }

 private:
  int cause_;
};

/// An error that every rank of a communicator throws at the same point, which makes it safe to catch.
class AgreedError : public Error {
 public:
  AgreedError(const std::string& message, ExitStatus status) : Error("{}", message), status_(status) {}
  ExitStatus status() const override { return status_; }

 private:
  ExitStatus status_;
};

ExitStatus status_of(const std::exception& error);

/// The error's message, without the stack trace that LibTorch appends to its own.
std::string message_of(const std::exception& error);

/// Guards a promise that one part of Throng makes to another. Word it with "must".
inline void require(bool condition, const char* promise) {
  if (!condition) throw Error("internal error: {}. Please report this.", promise);
}

}  // namespace throng
