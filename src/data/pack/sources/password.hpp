// Reads and checks the password of encrypted zips. No message or file ever holds it, or anything derived from it.
#pragma once

#include <string>

#include "core/files.hpp"
#include "data/pack/sources/source.hpp"

namespace throng::pack {

/// Returns the only line of a text file. That may be a pipe, which can be read only once, so call this on one rank.
std::string read_password(const Path& file);

/// Tells a wrong password from a damaged member of a zip. ZipCrypto cannot: it has one check byte, which one wrong
/// password in 256 passes, and a checksum that damage fails too. But damage strikes single members, and a wrong
/// password strikes them all.
class DecryptionRecord {
 public:
  DecryptionRecord(const Source& source, const std::string& password) : source_(source), password_(password) {}

  /// An encrypted member was read whole, and its checksum was right.
  void succeeded(int64_t bytes);
  /// Throws an InputError if there is no password, or if too many members in a row have failed.
  void failed(const std::string& member);
  /// Restarts the count of consecutive failures.
  void reset_failures() { failures_in_a_row_ = 0; }

  bool password_is_proved() const { return proved_; }
  /// Throws an InputError if a member failed and none succeeded.
  void require_proof() const;

 private:
  [[noreturn]] void refuse() const;

  const Source& source_;
  const std::string& password_;
  std::string first_failure_;
  int failures_in_a_row_ = 0;
  bool proved_ = false;
};

/// Throws an InputError if `source` is a zip file whose first encrypted members do not open with `password`.
void check_password(const Source& source, const std::string& password);

}  // namespace throng::pack
