#include "io/raw_file.hpp"

#include <array>
#include <cerrno>
#include <utility>

#include "comm/mpi.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

/// The caller frees it.
MPI_Info info_of(const IoHints& hints) {
  MPI_Info info = MPI_INFO_NULL;
  check_mpi(MPI_Info_create(&info), "MPI_Info_create");
  for (size_t i = 0; i < hints.size(); i += 2) {
    check_mpi(MPI_Info_set(info, hints[i].c_str(), hints[i + 1].c_str()), "MPI_Info_set");
  }
  return info;
}

int64_t bytes_moved(const MPI_Status& status) {
  int count = 0;
  return MPI_Get_count(&status, MPI_BYTE, &count) == MPI_SUCCESS ? count : -1;
}

}  // namespace

void require_valid_hints(const IoHints& hints, const char* what) {
  for (size_t i = 0; i < hints.size(); ++i) {
    const int64_t longest = (i % 2 == 0 ? MPI_MAX_INFO_KEY : MPI_MAX_INFO_VAL) - 1;
    if (std::ssize(hints[i]) <= longest) continue;
    throw InputError("\"{}\" in {} is longer than the {} characters that this MPI takes. Check its spelling.", hints[i],
                     what, longest);
  }
}

RawFile::RawFile(Path path, Mode mode, const IoHints& hints) : path_(std::move(path)) {
  MPI_Info info = info_of(hints);
  MPI_File file = MPI_FILE_NULL;
  errno = 0;
  const int code = MPI_File_open(MPI_COMM_SELF, path_.c_str(),
                                 MPI_MODE_RDWR | (mode == Mode::kCreate ? MPI_MODE_CREATE : 0), info, &file);
  MPI_Info_free(&info);
  check(mode == Mode::kCreate ? "create" : "open", code);
  handle_ = MPI_File_c2f(file);
  is_open_ = true;
}

RawFile::~RawFile() {
  if (!is_open_) return;
  MPI_File file = MPI_File_f2c(handle_);
  MPI_File_close(&file);
}

void RawFile::write(int64_t offset, const Buffer& from) const {
  MPI_Status status{};
  errno = 0;
  const int code =
      MPI_File_write_at(MPI_File_f2c(handle_), offset, from.data, mpi_count(from.bytes()), MPI_BYTE, &status);
  check("write", code, code == MPI_SUCCESS && bytes_moved(status) == from.bytes());
}

void RawFile::read(int64_t offset, const Buffer& to) const {
  MPI_Status status{};
  errno = 0;
  const int code = MPI_File_read_at(MPI_File_f2c(handle_), offset, to.data, mpi_count(to.bytes()), MPI_BYTE, &status);
  check("read", code, code == MPI_SUCCESS && bytes_moved(status) == to.bytes());
}

void RawFile::close() {
  MPI_File file = MPI_File_f2c(handle_);
  is_open_ = false;
  errno = 0;
  check("finish writing", MPI_File_close(&file));
}

// MPI's own texts rarely name the cause, but the system call that failed has left it in errno.
void RawFile::check(const char* verb, int code, bool is_whole) const {
  if (code == MPI_SUCCESS && is_whole) return;
  if (const int cause = errno; cause != 0) throw FileError(fmt::format("cannot {} {}", verb, path_.string()), cause);
  std::string reason = "only a part was transferred";
  if (code != MPI_SUCCESS) {
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    reason = text.data();
  }
  throw Error("cannot {} {}: {}. Check the disk's space and your quota.", verb, path_.string(), reason);
}

}  // namespace throng
