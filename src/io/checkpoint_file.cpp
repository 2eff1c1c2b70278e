#include "io/checkpoint_file.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "io/own_files.hpp"

namespace throng {
namespace {

constexpr const char* kFormat = "throng-checkpoint";
constexpr std::string_view kPrefix = "checkpoint-";

constexpr std::string_view kTryAgain =
    "That says nothing against the file itself. Check its permissions and its file system, and try again.";

/// The system did not deliver a file's bytes.
class ReadFailure : public Error {
 public:
  ReadFailure(const Path& path, int cause)
      : Error("cannot read {}: {}. {}", path.string(), std::strerror(cause),
              cause == ENOENT || cause == EISDIR ? "Check the path." : kTryAgain),
        cause_(cause) {}

  /// A wrong path or a missing permission is for the user to mend. Anything else may pass by itself.
  ExitStatus status() const override {
    const bool is_users = cause_ == ENOENT || cause_ == EISDIR || cause_ == ENOTDIR || cause_ == EACCES;
    return is_users ? ExitStatus::kBadInput : ExitStatus::kFailure;
  }

 private:
  int cause_;
};

/// Throws a ReadFailure if a failed system call caused `error`.
void rethrow_read_failure(const Path& path, const Error& error) {
  if (const auto* failure = dynamic_cast<const ReadFailure*>(&error)) throw *failure;
  if (const auto* failure = dynamic_cast<const FileError*>(&error)) throw ReadFailure(path, failure->cause());
}

/// Runs `read`, and says of what HDF5 complains whether the system failed or the file is damaged.
template <class Read>
auto explaining(const Path& path, Read read) {
  try {
    return read();
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    rethrow_read_failure(path, error);
    throw InputError("{} is damaged, or no checkpoint. Use an earlier one. ({})", path.string(), error.what());
  }
}

/// Throws unless the system delivers every byte of the file.
void require_readable(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw ReadFailure(path, errno);
  std::vector<std::byte> slab(kReadSlabBytes);
  int cause = 0;
  for (int64_t offset = 0; cause == 0; beat()) {
    const ssize_t got = pread(descriptor, slab.data(), slab.size(), offset);
    if (got == 0) break;
    if (got > 0) offset += got;
    if (got < 0 && errno != EINTR) cause = errno;
  }
  close(descriptor);
  if (cause != 0) throw ReadFailure(path, cause);
}

h5::File open_checkpoint(const Path& path) {
  return explaining(path, [&] { return h5::File::open(path); });
}

bool has_checkpoint_format(const h5::File& file) {
  return file.has_attribute("format") && file.text_attribute("format") == kFormat;
}

void require_known_version(const Path& path, int64_t version) {
  if (version <= kCheckpointVersion) return;
  throw InputError("{} has format version {}, and this Throng reads up to {}. Use a newer Throng.", path.string(),
                   version, kCheckpointVersion);
}

/// Throws if the file is of a later format or cannot be read. Damage is left for the caller to find.
void refuse_newer_version(const Path& path) {
  int64_t version = 0;
  try {
    version = h5::File::open(path).integer_attribute("version");
  } catch (const Error& error) {
    rethrow_read_failure(path, error);
  }
  require_known_version(path, version);
}

}  // namespace

std::vector<Range> slabs_of(Range rows, int64_t row_bytes, int64_t slab_bytes) {
  return chunks(rows, std::max<int64_t>(1, slab_bytes / std::max<int64_t>(1, row_bytes)));
}

Buffer SlabMemory::slab(DType type, int64_t rows, int64_t columns) {
  Buffer slab{nullptr, type, rows, columns};
  if (std::ssize(bytes_) < slab.bytes()) {
    bytes_ = std::vector<std::byte>();  // frees the old slab before the new one is made
    bytes_.resize(slab.bytes());
  }
  slab.data = bytes_.data();
  return slab;
}

// Each row's hash is seeded with its index, so that swapped rows change the sum.
uint64_t checksum_of(Range rows, const Buffer& slab) {
  const int64_t row_bytes = slab.columns * size_of(slab.type);
  uint64_t sum = 0;
  for (int64_t row = 0; row < rows.size(); ++row) {
    sum += XXH3_64bits_withSeed(static_cast<const char*>(slab.data) + row * row_bytes, row_bytes, rows.begin + row);
  }
  return sum;
}

void write_header(const h5::File& file, const nlohmann::json& header) {
  const std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const Range bytes{0, std::ssize(text)};
  file.create_dataset("header", DType::kUInt8, {bytes.size()}).write(bytes, host_buffer(std::span(text)));
  file.set_attribute("format", kFormat);
  file.set_attribute("version", kCheckpointVersion);
  file.set_attribute("header_checksum", static_cast<int64_t>(XXH3_64bits(text.data(), text.size())));
}

CheckpointReader::CheckpointReader(const Path& path) : file_(open_checkpoint(path)) {
  explaining(path, [this] { read_header(); });
}

h5::Dataset CheckpointReader::array(const std::string& name) const {
  return explaining(path(), [&] { return file_.dataset(name); });
}

void CheckpointReader::read_header() {
  const Path& path = file_.path();
  if (!has_checkpoint_format(file_)) {
    throw InputError("{} is not a checkpoint. Name one that `throng train` wrote, or its run folder.", path.string());
  }
  require_known_version(path, file_.integer_attribute("version"));
  const h5::Dataset stored = file_.dataset("header");
  std::string text(stored.rows(), '\0');
  stored.read({0, stored.rows()}, host_buffer(std::span(text)));
  if (static_cast<int64_t>(XXH3_64bits(text.data(), text.size())) != file_.integer_attribute("header_checksum")) {
    throw InputError("{} is damaged: its header fails its checksum. Use an earlier checkpoint.", path.string());
  }
  header_ = nlohmann::json::parse(text);
}

std::vector<std::string> CheckpointReader::names() const {
  std::vector<std::string> names;
  for (const auto& entry : header_.at("checksums").items()) names.push_back(entry.key());
  return names;
}

DType CheckpointReader::type(const std::string& name) const {
  if (!has(name)) throw InputError("{} holds no array \"{}\". It belongs to another recipe.", path().string(), name);
  return header_.at("checksums").at(name).at("bf16") ? DType::kBFloat16 : array(name).type();
}

uint64_t CheckpointReader::read(const std::string& name, Range rows, const RowVisitor& take) const {
  const DType stored = type(name);
  const h5::Dataset dataset = array(name);
  SlabMemory memory;
  uint64_t sum = 0;
  for (const Range piece : slabs_of(rows, dataset.columns() * size_of(stored), kReadSlabBytes)) {
    const Buffer slab = memory.slab(stored, piece.size(), dataset.columns());
    explaining(path(), [&] { dataset.read(piece, slab); });
    sum += checksum_of(piece, slab);
    take(piece, slab);
    beat();
  }
  return sum;
}

void CheckpointReader::verify(const std::string& name, uint64_t sum) const {
  if (header_.at("checksums").at(name).at("sum").get<uint64_t>() != sum) {
    throw InputError("{} is damaged: \"{}\" fails its checksum. Use an earlier checkpoint.", path().string(), name);
  }
}

void CheckpointReader::read_whole(const std::string& name, Buffer to) const {
  const DType stored = type(name);
  const h5::Dataset dataset = array(name);
  if (stored != to.type || dataset.rows() * dataset.columns() != to.size()) {
    throw InputError("\"{}\" in {} has another size or type than this network's. It belongs to another recipe.", name,
                     path().string());
  }
  const Buffer whole = to.reshaped(dataset.rows(), dataset.columns());
  verify(name, read(name, {0, whole.rows},
                    [&](Range rows, Buffer slab) { std::memcpy(whole.slice(rows).data, slab.data, slab.bytes()); }));
}

void CheckpointReader::verify_all() const {
  for (const std::string& name : names()) {
    verify(name, read(name, {0, array(name).rows()}, [](Range /*rows*/, Buffer /*slab*/) {}));
  }
}

Path checkpoint_path(const Path& run_folder, int64_t step) {
  return run_folder / fmt::format("{}{:08}.h5", kPrefix, step);
}

int64_t checkpoint_step(const Path& path) {
  const std::string name = path.filename().string();
  int64_t step = -1;
  if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
  return step >= 0 && checkpoint_path({}, step) == name ? step : -1;
}

std::vector<Path> list_checkpoints(const Path& run_folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(run_folder, error)) {
    if (checkpoint_step(entry.path()) >= 0) paths.push_back(entry.path());
  }
  // A run whose checkpoints merely could not be listed would start again from step 0.
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory) {
    throw ReadFailure(run_folder, error.value());
  }
  std::ranges::sort(paths, std::greater<>(), checkpoint_step);
  return paths;
}

bool is_checkpoint(const Path& path) { return own_format(path) == kFormat; }

std::optional<std::string> find_damage(const Path& path) {
  require_readable(path);
  refuse_newer_version(path);
  try {
    CheckpointReader(path).verify_all();
  } catch (const Error& error) {
    rethrow_read_failure(path, error);
    return error.what();
  }
  return std::nullopt;
}

}  // namespace throng
