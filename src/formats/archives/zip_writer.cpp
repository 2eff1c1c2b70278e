#include "formats/archives/zip_writer.hpp"

#include <archive.h>
#include <archive_entry.h>

#include "core/error.hpp"

namespace throng {

ZipWriter::ZipWriter(const Path& path) : destination_(path.string()) {
  choose_format();
  check(archive_write_open_filename(zip_.get(), path.c_str()) == ARCHIVE_OK);
}

ZipWriter::ZipWriter(std::string& memory) : destination_("a zip in memory") {
  const auto append = [](archive* /*zip*/, void* to, const void* bytes, size_t count) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(bytes), count);
    return static_cast<la_ssize_t>(count);
  };
  choose_format();
  check(archive_write_set_bytes_in_last_block(zip_.get(), 1) == ARCHIVE_OK);  // no padding
  check(archive_write_open(zip_.get(), &memory, nullptr, append, nullptr) == ARCHIVE_OK);
}

void ZipWriter::choose_format() {
  zip_.reset(archive_write_new(), archive_write_free);
  check(archive_write_set_format_zip(zip_.get()) == ARCHIVE_OK);
  check(archive_write_zip_set_compression_store(zip_.get()) == ARCHIVE_OK);
}

void ZipWriter::add(const std::string& name, std::string_view bytes) {
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(), archive_entry_free);
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), std::ssize(bytes));
  check(archive_write_header(zip_.get(), entry.get()) == ARCHIVE_OK);
  while (!bytes.empty()) {
    const la_ssize_t written = archive_write_data(zip_.get(), bytes.data(), bytes.size());
    check(written > 0);
    bytes.remove_prefix(written);
  }
}

void ZipWriter::close() { check(archive_write_close(zip_.get()) == ARCHIVE_OK); }

void ZipWriter::check(bool succeeded) const {
  if (!succeeded) throw FileError("cannot write " + destination_, archive_errno(zip_.get()));
}

}  // namespace throng
