// The files in a tar (plain, gzip, bzip2, xz or zstd) or a zip, through libarchive.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "core/error.hpp"
#include "formats/bytes/byte_stream.hpp"
#include "formats/images/image.hpp"

struct archive;

namespace throng {

class ZipCryptoReader;

/// How many leading bytes looks_like_archive() wants.
constexpr int64_t kArchiveSignatureBytes = 512;
bool looks_like_archive(Bytes head);

struct ZipMember {
  std::string_view bytes;  ///< inside the zip's own bytes; empty if the member is compressed
  uint32_t crc = 0;        ///< what the zip says that zip_crc() of them is
  bool compressed = false;
};

/// Locates the members of a zip in memory by their headers alone. Throws an InputError that names it as `what`.
std::map<std::string, ZipMember> zip_members(std::string_view zip, const std::string& what);
/// The contents of the members that are compressed. More than `most_bytes` of them are refused.
std::map<std::string, std::string> inflated_zip_members(std::string_view zip, const std::string& what,
                                                        int64_t most_bytes);
uint32_t zip_crc(std::string_view bytes);

/// An encrypted file in a zip did not open: the password is missing or wrong, or the file is damaged.
class Undecryptable : public InputError {
 public:
  using InputError::InputError;
};

/// Reads the files in order. Errors are InputErrors that give only the reason, as in "the archive is truncated".
class ArchiveReader {
 public:
  /// `password` opens the files of a zip that ZipCrypto or AES encrypts.
  explicit ArchiveReader(const Path& path, std::string password = {});
  explicit ArchiveReader(const ByteStream::Command& command, std::string password = {});
  ArchiveReader(const ArchiveReader&) = delete;
  ArchiveReader& operator=(const ArchiveReader&) = delete;

  /// Moves to the next file or link, skipping folders and is_clutter() names. False at the end, once the archive
  /// has proved whole. It must not be called again after it has thrown.
  bool next();
  /// The present file's name, as normal_name() spells it.
  const std::string& name() const { return name_; }
  bool is_encrypted() const { return is_encrypted_; }
  /// Valid after next(). It covers all of a whole zip file, but only the part of a stream that has been read.
  bool has_encrypted_files() const;
  /// The present file, or only its first `most` bytes. May be called again for the rest, which it appends.
  /// An error is this file's alone, unless next() then throws too.
  void read(std::string& bytes, int64_t most = kMaxImageBytes + 1);

  /// The fraction of the file that has been read, for progress. 0 for a command.
  double share_read() const;

 private:
  void open_file();
  void reopen();
  void open_stream();
  void check_end();
  const std::string* quickly_decrypted();
  std::string problem();
  [[noreturn]] void fail_to_read();

  Path path_;
  std::string password_;
  int64_t file_bytes_ = 0;
  int64_t headers_ = 0;                 ///< how many have been read, for reopen()
  std::unique_ptr<ByteStream> stream_;  ///< null for a file that libarchive can seek in
  std::string chunk_;
  std::string end_problem_;  ///< why the bytes end too soon
  int64_t streamed_bytes_ = 0;
  std::shared_ptr<archive> archive_;
  std::shared_ptr<ZipCryptoReader> zip_crypto_;  ///< made for the first encrypted file
  std::string name_;
  int64_t offset_ = 0;  ///< of the present file's stored bytes
  int64_t size_ = 0;
  bool is_link_ = false;
  bool is_encrypted_ = false;
  std::string fatal_problem_;  ///< why libarchive cannot go on
};

}  // namespace throng
