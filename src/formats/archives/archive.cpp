#include "formats/archives/archive.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <cstdlib>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/archives/names.hpp"
#include "formats/archives/zip_crypto.hpp"
#include "formats/bytes/byte_reader.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kChunkBytes = 64 * kKiB;
constexpr int64_t kTarBlockBytes = 512;
constexpr std::string_view kGzipSignature = "\x1F\x8B";

/// libarchive converts the time of each member of a zip, and without TZ glibc then looks at the zone's file each time.
/// This names the same zone, and does so before the program starts its threads.
[[maybe_unused]] const int kZoneStatus = setenv("TZ", ":/etc/localtime", /*replace=*/0);

/// Puts this thread in a UTF-8 locale until the result is destroyed. libarchive gives names in the thread's locale,
/// and the "C" locale has no accents.
auto use_utf8_locale() {
  static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  return std::unique_ptr<std::remove_pointer_t<locale_t>, decltype(&uselocale)>(uselocale(kUtf8), uselocale);
}

/// The filters are enabled one by one, since with all of them libarchive would run outside programs for some.
std::shared_ptr<archive> new_reader(bool seekable, const std::string& password) {
  std::shared_ptr<archive> reader(archive_read_new(), archive_read_free);
  archive_read_support_filter_bzip2(reader.get());
  archive_read_support_filter_xz(reader.get());
  archive_read_support_filter_zstd(reader.get());
  archive_read_support_format_tar(reader.get());
  archive_read_support_format_zip_streamable(reader.get());
  if (seekable) archive_read_support_format_zip_seekable(reader.get());
  archive_read_set_format_option(reader.get(), "tar", "read_concatenated_archives", "1");
  if (!password.empty()) archive_read_add_passphrase(reader.get(), password.c_str());
  return reader;
}

bool is_zip(archive* reader) { return (archive_format(reader) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_ZIP; }

/// Windows still writes a zip's names in the code page of DOS, and macOS writes UTF-8 without the flag that says so.
std::string name_of(archive* reader, archive_entry* entry) {
  const char* stored = archive_entry_pathname(entry);
  if (stored == nullptr) throw InputError("the archive holds a name that cannot be decoded");
  std::string name = normal_name(is_zip(reader) ? to_utf8(stored, detect_encoding(stored, kDosCodePage)) : stored);
  if (std::ranges::count(name, '/') > kMaxFolderDepth) {
    throw InputError("the archive's folders nest deeper than the limit of {}", kMaxFolderDepth);
  }
  return name;
}

/// Whether a zip file ends with the record that every whole one ends with.
bool has_zip_end(const PlainFile& file) {
  const int64_t tail = std::min(file.size(), 65 * kKiB);
  const size_t at = file.read(file.size() - tail, tail).rfind("PK\5\6");
  return at != std::string::npos && static_cast<int64_t>(at) + 22 <= tail;
}

/// libarchive checks a CRC only by reading the whole member, and does not hand it out. It lies in the header before
/// the member's name, or, if a flag there says so, after its bytes.
uint32_t stated_crc(std::string_view zip, std::string_view name, std::string_view member, const std::string& what) {
  constexpr size_t kHeaderBytes = 30;
  constexpr uint16_t kCrcFollowsTheBytes = 8;
  const size_t start = member.data() - zip.data();
  const size_t header = zip.rfind("PK\3\4", start - std::min(start, kHeaderBytes + name.size()));
  ByteReader in(zip, what);
  in.seek(header + 6);
  in.seek((in.read<uint16_t>() & kCrcFollowsTheBytes) != 0 ? start + member.size() : header + 14);
  if (in.rest().starts_with("PK\7\b")) in.take(4);
  return in.read<uint32_t>();
}

/// Of the zip member whose header was read last.
bool is_compressed(archive* zip) {
  return std::string_view(archive_format_name(zip)).find("uncompressed") == std::string::npos;
}

}  // namespace

std::map<std::string, ZipMember> zip_members(std::string_view zip, const std::string& what) {
  const auto locale = use_utf8_locale();
  const std::shared_ptr<archive> reader(archive_read_new(), archive_read_free);
  archive_read_support_format_zip_seekable(reader.get());
  archive_read_set_format_option(reader.get(), "zip", "ignorecrc32", "1");
  int status = archive_read_open_memory(reader.get(), zip.data(), zip.size());
  std::map<std::string, ZipMember> members;
  archive_entry* entry = nullptr;
  while (status == ARCHIVE_OK && (status = archive_read_next_header(reader.get(), &entry)) == ARCHIVE_OK) {
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr) break;
    ZipMember& member = members[name];
    const void* block = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    member.compressed = is_compressed(reader.get());
    if (member.compressed || archive_entry_size(entry) == 0) continue;
    // The first block of a stored member is all of it, in place.
    if (archive_read_data_block(reader.get(), &block, &size, &offset) != ARCHIVE_OK) break;
    member.bytes = {static_cast<const char*>(block), size};
    if (block < zip.data() || block >= zip.data() + zip.size() ||
        std::ssize(member.bytes) != archive_entry_size(entry)) {
      break;
    }
    member.crc = stated_crc(zip, name, member.bytes, what);
  }
  if (status == ARCHIVE_EOF) return members;
  throw InputError("{} is damaged or of another kind: {}. Check the path, or copy it again.", what,
                   entry == nullptr ? "it ends before its zip directory" : "its zip directory is inconsistent");
}

std::map<std::string, std::string> inflated_zip_members(std::string_view zip, const std::string& what,
                                                        int64_t most_bytes) {
  const auto locale = use_utf8_locale();
  const std::shared_ptr<archive> reader(archive_read_new(), archive_read_free);
  archive_read_support_format_zip_seekable(reader.get());
  archive_read_open_memory(reader.get(), zip.data(), zip.size());  // zip_members() reports a damaged directory
  std::map<std::string, std::string> members;
  int64_t bytes_left = most_bytes;
  for (archive_entry* entry = nullptr; archive_read_next_header(reader.get(), &entry) == ARCHIVE_OK;) {
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr || !is_compressed(reader.get())) continue;
    const int64_t size = archive_entry_size(entry);
    if (size < 0 || size > bytes_left) {
      throw InputError("{} unpacks to more than the limit of {}. Save it uncompressed.", what,
                       format_bytes(most_bytes));
    }
    bytes_left -= size;
    std::string& bytes = members[name];
    std::string chunk(kChunkBytes, '\0');
    for (la_ssize_t count = 0; (count = archive_read_data(reader.get(), chunk.data(), chunk.size())) != 0;) {
      if (count < 0 || std::ssize(bytes) + count > size) {
        throw InputError("{} is damaged in {}. Copy it again.", what, name);
      }
      bytes.append(chunk, 0, count);
    }
  }
  return members;
}

uint32_t zip_crc(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

bool looks_like_archive(Bytes head) {
  static constexpr std::array kSignatures{kGzipSignature, "PK\3\4"sv,      "PK\5\6"sv,
                                          "BZh"sv,        "\xFD\x37zXZ"sv, "\x28\xB5\x2F\xFD"sv};
  const std::string_view text = as_text(head);
  return std::ranges::any_of(kSignatures, [&](std::string_view one) { return text.starts_with(one); }) ||
         (text.size() > 257 && text.substr(257).starts_with("ustar"));
}

ArchiveReader::ArchiveReader(const Path& path, std::string password) : path_(path), password_(std::move(password)) {
  const PlainFile file(path);
  file_bytes_ = file.size();
  const std::string head = file.read(0, 4);
  if (head.starts_with(kGzipSignature)) {
    stream_ = std::make_unique<ByteStream>(path);
    open_stream();
    return;
  }
  if (head == "PK\3\4" && !has_zip_end(file)) end_problem_ = "the archive is truncated";
  open_file();
}

ArchiveReader::ArchiveReader(const ByteStream::Command& command, std::string password)
    : password_(std::move(password)), stream_(std::make_unique<ByteStream>(command)) {
  open_stream();
}

void ArchiveReader::open_file() {
  archive_ = new_reader(true, password_);
  if (archive_read_open_filename(archive_.get(), path_.c_str(), kChunkBytes) != ARCHIVE_OK) fatal_problem_ = problem();
}

/// libarchive gives up on a zip at the first file that does not inflate, although the others do not depend on it.
void ArchiveReader::reopen() {
  fatal_problem_.clear();
  open_file();
  archive_entry* entry = nullptr;
  for (int64_t header = 0; header < headers_; ++header) archive_read_next_header(archive_.get(), &entry);
}

double ArchiveReader::share_read() const {
  if (file_bytes_ == 0) return 0;
  const int64_t offset = stream_ != nullptr ? stream_->offset() : archive_filter_bytes(archive_.get(), -1);
  return static_cast<double>(offset) / static_cast<double>(file_bytes_);
}

void ArchiveReader::open_stream() {
  const auto supply = [](archive* /*reader*/, void* owner, const void** bytes) -> la_ssize_t {
    auto& self = *static_cast<ArchiveReader*>(owner);
    try {
      const auto count = static_cast<la_ssize_t>(self.stream_->read(self.chunk_));
      self.streamed_bytes_ += count;
      *bytes = self.chunk_.data();
      return count;
    } catch (const InputError& error) {
      // Shown as the stream's end, so that libarchive still hands over the files that it has read ahead.
      if (self.end_problem_.empty()) self.end_problem_ = error.what();
      return 0;
    }
  };
  chunk_.resize(kChunkBytes);
  archive_ = new_reader(false, password_);
  if (archive_read_open(archive_.get(), this, nullptr, supply, nullptr) != ARCHIVE_OK) fatal_problem_ = problem();
}

std::string ArchiveReader::problem() {
  if (!end_problem_.empty()) return end_problem_;
  if (stream_ != nullptr && streamed_bytes_ == 0) return "the stream is empty";
  const char* text = archive_error_string(archive_.get());
  const std::string reason = lower_case(text != nullptr ? trim(text) : "no reason given");
  if (reason.find("truncated") != std::string::npos) return "the archive is truncated";
  if (reason.starts_with("unrecognized archive format")) return "it is not a whole tar or zip archive";
  return fmt::format("the archive cannot be read ({})", reason);
}

void ArchiveReader::fail_to_read() {
  const char* text = archive_error_string(archive_.get());
  const std::string reason = lower_case(text != nullptr ? text : "");
  const bool is_unsupported = reason.find("unsupported") != std::string::npos;
  const bool failed_password_check = reason.find("passphrase") != std::string::npos;
  const bool is_cut_off = reason.find("truncated") != std::string::npos || !end_problem_.empty();
  if (!is_encrypted_ || is_unsupported || (is_cut_off && !failed_password_check)) throw InputError("{}", problem());
  // libarchive's own reason can hold a checksum of what the password decrypted, against which guesses could be tried.
  const std::string ours = password_.empty() ? "it is encrypted, and no password was given"
                                             : "it does not decrypt, so it is damaged or has another password";
  if (!fatal_problem_.empty()) {
    fatal_problem_ = end_problem_.empty() ? "an encrypted file in it is damaged" : end_problem_;
  }
  throw Undecryptable("{}", ours);
}

bool ArchiveReader::has_encrypted_files() const { return archive_read_has_encrypted_entries(archive_.get()) > 0; }

bool ArchiveReader::next() {
  const auto locale = use_utf8_locale();
  if (!fatal_problem_.empty() && stream_ == nullptr && end_problem_.empty() && is_zip(archive_.get())) reopen();
  if (!fatal_problem_.empty()) throw InputError("{}", fatal_problem_);
  for (;;) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) {
      check_end();
      return false;
    }
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) throw InputError("{}", problem());
    ++headers_;
    name_ = name_of(archive_.get(), entry);
    offset_ = archive_filter_bytes(archive_.get(), 0);
    size_ = archive_entry_size(entry);
    is_encrypted_ = archive_entry_is_encrypted(entry) != 0;
    is_link_ = archive_entry_hardlink(entry) != nullptr || archive_entry_filetype(entry) == AE_IFLNK;
    if ((is_link_ || archive_entry_filetype(entry) == AE_IFREG) && !is_clutter(name_)) return true;
  }
}

void ArchiveReader::check_end() {
  // A tar that was cut between two files looks whole to libarchive. A whole one goes on with blocks of zeros.
  const int64_t closing = archive_filter_bytes(archive_.get(), 0) - archive_read_header_position(archive_.get());
  if (!end_problem_.empty()) throw InputError("{}", end_problem_);
  if (stream_ != nullptr) stream_->finish();
  if (!is_zip(archive_.get()) && closing < kTarBlockBytes) throw InputError("the archive is truncated");
}

/// The whole present file, or null if libarchive has to read it.
const std::string* ArchiveReader::quickly_decrypted() {
  if (!is_encrypted_ || password_.empty() || stream_ != nullptr || !end_problem_.empty()) return nullptr;
  if (zip_crypto_ == nullptr) zip_crypto_ = std::make_shared<ZipCryptoReader>(path_, password_);
  return zip_crypto_->member_at(offset_);
}

void ArchiveReader::read(std::string& bytes, int64_t most) {
  if (is_link_) throw InputError("it is a link; make the archive with `tar -h --hard-dereference`, or unpack it");
  if (const std::string* whole = quickly_decrypted()) {
    bytes.assign(*whole, 0, most);
    return;
  }
  for (bool more = true; more && std::ssize(bytes) < most;) {
    if (most > kMaxImageBytes && size_ > kMaxImageBytes) break;
    const int64_t have = std::ssize(bytes);
    // One byte more than its header gives, so that the end is met without growing again.
    bytes.resize(std::min(most, size_ >= have && size_ > 0 ? std::min(size_, most) + 1 : 2 * have + kChunkBytes));
    const la_ssize_t count = archive_read_data(archive_.get(), bytes.data() + have, bytes.size() - have);
    if (count == ARCHIVE_FATAL) fatal_problem_ = problem();
    if (count < 0) fail_to_read();
    bytes.resize(have + count);
    more = count > 0;
  }
  if (most > kMaxImageBytes && std::max(size_, std::ssize(bytes)) > kMaxImageBytes) {
    throw InputError("it is longer than the limit of {}", format_bytes(kMaxImageBytes));
  }
}

}  // namespace throng
