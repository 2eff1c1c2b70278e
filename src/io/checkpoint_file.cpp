#include "io/checkpoint_file.hpp"

#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <future>

#include "core/activity.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

constexpr const char* kFormat = "throng-checkpoint";
constexpr std::string_view kPrefix = "checkpoint-";

/// A sum over rows, so that it does not matter how ranks divide them. The seed ties each row to its place.
uint64_t checksum(Range rows, const Buffer& slab) {
  const int64_t row_bytes = slab.columns * size_of(slab.type);
  uint64_t sum = 0;
  for (int64_t row = 0; row < rows.size(); ++row) {
    sum += XXH3_64bits_withSeed(static_cast<const char*>(slab.data) + row * row_bytes, row_bytes, rows.begin + row);
  }
  return sum;
}

/// Stays in the processor's cache while it is checked and copied.
constexpr int64_t kReadSlabBytes = 4 * kMiB;

std::vector<Range> slabs(Range rows, const h5::Dataset& dataset, DType type, int64_t bytes) {
  return chunks(rows, std::max<int64_t>(1, bytes / std::max<int64_t>(1, dataset.columns() * size_of(type))));
}

Buffer staged(std::vector<std::byte>& memory, Range rows, const h5::Dataset& dataset, DType type) {
  Buffer slab{nullptr, type, rows.size(), dataset.columns()};
  if (std::ssize(memory) < slab.bytes()) {
    memory = std::vector<std::byte>();  // frees the old slab before the new one is made
    memory.resize(slab.bytes());
  }
  slab.data = memory.data();
  return slab;
}

h5::File open_checkpoint(const Path& path) {
  try {
    return h5::File::open(path);
  } catch (const Error& error) {
    throw InputError("{}. It is damaged, or no checkpoint: use another.", error.what());
  }
}

constexpr std::string_view kCure =
    "Check the disk's space and your quota. Earlier checkpoints are whole, and the same command resumes from the last.";

/// MPI-IO's errors do not say what went wrong, which is nearly always the space.
void explain_failure(const std::function<void()>& write) {
  try {
    write();
  } catch (const Error& error) {
    throw Error("{}. {}", error.what(), kCure);
  }
}

void require_space(const Path& file, int64_t bytes) {
  std::error_code unknown;
  const std::filesystem::space_info space = std::filesystem::space(file, unknown);
  if (unknown || space.capacity == 0 || space.free >= static_cast<uintmax_t>(bytes)) return;
  throw Error("cannot write {}: no space left on its disk ({} free, and the next array needs {}). {}", file.string(),
              format_bytes(static_cast<int64_t>(space.free)), format_bytes(bytes), kCure);
}

bool has_checkpoint_format(const h5::File& file) {
  return file.has_attribute("format") && file.text_attribute("format") == kFormat;
}

void require_known_version(const Path& path, int64_t version) {
  if (version <= kCheckpointVersion) return;
  throw InputError("{} has format version {}, and this Throng reads up to {}. Use a newer Throng.", path.string(),
                   version, kCheckpointVersion);
}

}  // namespace

CheckpointWriter::CheckpointWriter(const Communicator& ranks, const Path& path) : ranks_(ranks) {
  if (ranks.is_root()) pending_.emplace(path);
  ranks.barrier();
  file_ = h5::File::create(partial_path(path), ranks);
}

void CheckpointWriter::write(const std::string& name, DType type, const std::vector<int64_t>& shape, Range mine,
                             const RowVisitor& fill) {
  const h5::Dataset dataset = file_->create_dataset(name, type, shape);
  if (ranks_.is_root()) require_space(file_->path(), dataset.rows() * dataset.columns() * size_of(type));
  std::vector<Range> pieces = slabs(mine, dataset, type, kCheckpointSlabBytes);
  pieces.resize(ranks_.all_reduce<int64_t>(std::ssize(pieces), Reduction::kMax));
  uint64_t sum = 0;
  for (const Range rows : pieces) {
    const Buffer slab = staged(slab_, rows, dataset, type);
    if (!rows.empty()) fill(rows, slab);
    sum += checksum(rows, slab);
    explain_failure([&] {
      dataset.write(rows, slab);
      if (pieces.size() > 1) keep_disk_busy();
    });
    beat();
  }
  if (!mine.empty()) parts_.push_back({name, mine, sum});
  uint64_t total = 0;
  for (const uint64_t part : ranks_.all_gather(sum)) total += part;
  checksums_[name] = {{"sum", total}, {"bf16", type == DType::kBFloat16}};
}

// Left alone, the system would start on the disk only when its cache is full or the file is whole.
void CheckpointWriter::keep_disk_busy() {
  if (syncing_.valid() && syncing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) syncing_.get();
  if (!syncing_.valid()) syncing_ = std::async(std::launch::async, sync_to_disk, file_->path());
}

void CheckpointWriter::commit(nlohmann::json header) {
  header["checksums"] = checksums_;
  const std::string text = ranks_.broadcast(header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  const Range bytes{0, ranks_.is_root() ? std::ssize(text) : 0};
  explain_failure([&] {
    file_->create_dataset("header", DType::kUInt8, {std::ssize(text)}).write(bytes, host_buffer(std::span(text)));
    file_->set_attribute("format", kFormat);
    file_->set_attribute("version", kCheckpointVersion);
    file_->set_attribute("header_checksum", static_cast<int64_t>(XXH3_64bits(text.data(), text.size())));
    file_->close();
  });
  slab_ = std::vector<std::byte>();
  ranks_.barrier();
  ranks_.agree([&] {
    // Each node has its own cache to sync, and the reading back costs little while the disk catches up.
    std::future<void> synced = std::async(std::launch::async, sync_to_disk, file_->path());
    if (!reads_back()) throw Error("{} does not read back as it was written. {}", file_->path().string(), kCure);
    if (syncing_.valid()) syncing_.get();
    synced.get();
  });
  ranks_.agree_on_root([&] { pending_->commit(); });
}

// Open MPI's collective write reports success when the disk is full, so only this shows that the file is whole.
bool CheckpointWriter::reads_back() const {
  try {
    const CheckpointReader reader(file_->path());
    return std::ranges::all_of(
        parts_, [&](const Part& part) { return reader.read(part.name, part.rows, [](Range, Buffer) {}) == part.sum; });
  } catch (const Error&) {
    return false;
  }
}

CheckpointReader::CheckpointReader(const Path& path) : file_(open_checkpoint(path)) {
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
  return header_.at("checksums").at(name).at("bf16") ? DType::kBFloat16 : file_.dataset(name).type();
}

uint64_t CheckpointReader::read(const std::string& name, Range rows, const RowVisitor& take) const {
  const DType stored = type(name);
  const h5::Dataset dataset = file_.dataset(name);
  std::vector<std::byte> memory;
  uint64_t sum = 0;
  for (const Range piece : slabs(rows, dataset, stored, kReadSlabBytes)) {
    const Buffer slab = staged(memory, piece, dataset, stored);
    dataset.read(piece, slab);
    sum += checksum(piece, slab);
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
  const h5::Dataset dataset = file_.dataset(name);
  if (stored != to.type || dataset.rows() * dataset.columns() != to.size()) {
    throw InputError("\"{}\" in {} has another size or type than this network's. It belongs to another recipe.", name,
                     path().string());
  }
  const Buffer whole = to.reshaped(dataset.rows(), dataset.columns());
  verify(name, read(name, {0, whole.rows},
                    [&](Range rows, Buffer slab) { std::memcpy(whole.slice(rows).data, slab.data, slab.bytes()); }));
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
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(run_folder, ignored)) {
    if (checkpoint_step(entry.path()) >= 0) paths.push_back(entry.path());
  }
  std::ranges::sort(paths, std::greater<>(), checkpoint_step);
  return paths;
}

bool is_checkpoint(const Path& path) { return h5::File::is_hdf5(path) && has_checkpoint_format(open_checkpoint(path)); }

void refuse_newer_checkpoint(const Path& path) {
  int64_t version = 0;
  try {
    version = h5::File::open(path).integer_attribute("version");
  } catch (const Error&) {
    return;
  }
  require_known_version(path, version);
}

}  // namespace throng
