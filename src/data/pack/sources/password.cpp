#include "data/pack/sources/password.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/archives/archive.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng::pack {
namespace {

constexpr std::streamsize kMaxPasswordFileBytes = 4096;
constexpr int kFailuresThatShowAWrongPassword = 8;
/// A shorter member can have the right checksum by chance.
constexpr int64_t kBytesThatProveAPassword = 4;

bool names_a_descriptor(const Path& file) {
  return file.parent_path() == "/dev/fd" || file.parent_path() == "/proc/self/fd";
}

/// For `mpirun throng pack --password-file <(command)`, the shell gives the pipe to mpirun, which does not pass it on.
Path as_the_launcher_sees_it(const Path& file) {
  if (!names_a_descriptor(file)) return file;
  const Path parent = fmt::format("/proc/{}", getppid());
  std::string command_line;
  std::getline(std::ifstream(parent / "cmdline"), command_line);
  const Path theirs = parent / "fd" / file.filename();
  std::error_code ignored;
  const bool was_given_to_parent = command_line.find(file.string() + '\0') != std::string::npos;
  return was_given_to_parent && std::filesystem::is_fifo(theirs, ignored) ? theirs : file;
}

}  // namespace

std::string read_password(const Path& file) {
  // No message names the file, in case the password itself was typed in its place.
  std::ifstream stream(as_the_launcher_sees_it(file), std::ios::binary);
  std::string bytes(kMaxPasswordFileBytes, '\0');
  if (stream.is_open()) stream.read(bytes.data(), kMaxPasswordFileBytes);
  if (!stream.is_open() || stream.bad()) {
    throw InputError("cannot read the file that --password-file names: {}. {}", std::strerror(errno),
                     names_a_descriptor(file)
                         ? "This launcher does not pass the pipe on: give /dev/stdin, and pipe the password in."
                         : "Give the path of a file that holds the password, and not the password itself.");
  }
  bytes.resize(stream.gcount());
  // Spaces may belong to a password, so only the blank lines around it go.
  std::vector<std::string> lines;
  std::istringstream text(decode_text(bytes));
  for (std::string line; std::getline(text, line);) {
    if (!trim(line).empty()) lines.push_back(line);
  }
  if (lines.empty()) throw InputError("the file that --password-file names is empty. Write the password in it.");
  if (!stream.eof() || lines.size() > 1 || lines[0].find('\0') != std::string::npos) {
    throw InputError("the file that --password-file names is not one line of text. Write the password alone in it.");
  }
  return lines[0];
}

void DecryptionRecord::succeeded(int64_t bytes) {
  if (bytes < kBytesThatProveAPassword) return;
  proved_ = true;
  failures_in_a_row_ = 0;
}

void DecryptionRecord::failed(const std::string& member) {
  if (failures_in_a_row_++ == 0) first_failure_ = member;
  if (password_.empty() || failures_in_a_row_ == kFailuresThatShowAWrongPassword) refuse();
}

void DecryptionRecord::require_proof() const {
  if (!proved_ && !first_failure_.empty()) refuse();
}

void DecryptionRecord::refuse() const {
  if (password_.empty()) {
    throw InputError("{} is encrypted, from {} on. Write its password in a file, and pass --password-file FILE.",
                     source_.shown, first_failure_);
  }
  throw InputError(
      "the password is wrong for {}: {} does not decrypt with it. Check the file that --password-file names: all of "
      "its line is the password, with any spaces and quotes.",
      source_.shown, first_failure_);
}

void check_password(const Source& source, const std::string& password) {
  if (source.kind != SourceKind::kArchive || PlainFile(source.location).read(0, 2) != "PK") return;
  ArchiveReader archive(Path(source.location), password);
  DecryptionRecord record(source, password);
  while (!record.password_is_proved()) {
    try {
      if (!archive.next() || !archive.has_encrypted_files()) break;
      if (!archive.is_encrypted()) continue;
      std::string bytes;
      archive.read(bytes);
      record.succeeded(std::ssize(bytes));
    } catch (const Undecryptable&) {
      record.failed(archive.name());
    } catch (const InputError&) {
      break;  // other damage is listed among the bad samples, when the archive is read
    }
  }
  record.require_proof();
}

}  // namespace throng::pack
