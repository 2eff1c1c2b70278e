#include "io/checkpoint_writer.hpp"

#include <chrono>
#include <exception>
#include <future>
#include <numeric>
#include <thread>
#include <utility>

#include "comm/mpi.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

constexpr std::string_view kCure = "Earlier checkpoints are untouched, and the same command resumes from the last.";

/// Runs `work` on every rank with `count` zeros to fill in, and returns their wrapping sums over the ranks. If it
/// throws on any rank, all throw an AgreedError. Otherwise this is one collective.
std::vector<uint64_t> work_and_sum(const Communicator& ranks, size_t count,
                                   const std::function<void(std::span<uint64_t>)>& work) {
  std::vector<uint64_t> values(count + 1);  // the last counts the ranks that failed
  std::optional<std::string> fault;
  try {
    work(std::span(values).first(count));
  } catch (const std::exception& error) {
    fault = message_of(error);
    values.back() = 1;
  }
  // A blocking call would spin until the slowest rank arrives, and so take a core from training.
  MPI_Request request = MPI_REQUEST_NULL;
  // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker,mpi-type-mismatch): MPI_Test completes the request
  check_mpi(MPI_Iallreduce(MPI_IN_PLACE, values.data(), mpi_count(std::ssize(values)), MPI_UINT64_T, MPI_SUM,
                           mpi_handle(ranks), &request),
            "MPI_Iallreduce");
  for (int done = 0;; std::this_thread::sleep_for(std::chrono::microseconds(500))) {
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (done != 0) break;
  }
  if (values.back() > 0) {
    ranks.agree([&] {
      if (fault) throw Error("{}{} {}", *fault, fault->ends_with('.') ? "" : ".", kCure);
    });
  }
  // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker,mpi-type-mismatch)
  values.pop_back();
  return values;
}

/// The bytes of this rank's rows, rounded up so that the next array in a copy is aligned for any type.
int64_t padded_bytes(const StoredArray& array) {
  constexpr int64_t kAlignment = 8;
  return ceil_div(array.mine.size() * array.row_bytes(), kAlignment) * kAlignment;
}

/// Keeps the disk writing while more is handed to the system, which would otherwise wait until its cache is full.
class Syncer {
 public:
  explicit Syncer(Path path) : path_(std::move(path)) {}

  void note_written(int64_t bytes) {
    unsynced_bytes_ += bytes;
    if (unsynced_bytes_ < kCheckpointSlabBytes) return;
    if (syncing_.valid() && syncing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
    start();
  }

  /// Starts syncing all that has been written so far.
  void start() {
    unsynced_bytes_ = 0;
    syncing_ = std::async(std::launch::async, [path = path_, earlier = std::move(syncing_)]() mutable {
      if (earlier.valid()) earlier.get();
      sync_to_disk(path);
    });
  }

  void wait() { syncing_.get(); }

 private:
  Path path_;
  int64_t unsynced_bytes_ = 0;
  std::future<void> syncing_;
};

}  // namespace

int64_t StoredArray::columns() const {
  return shape.empty() ? 1 : std::accumulate(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies<>());
}

CheckpointWriter::CheckpointWriter(const Communicator& ranks, Path path, IoHints hints, IoQueue* io)
    : ranks_(ranks), path_(std::move(path)), hints_(std::move(hints)), io_(io) {}

int64_t CheckpointWriter::copy_bytes() const {
  int64_t bytes = 0;
  for (const Part& part : parts_) bytes += padded_bytes(part.array);
  return bytes;
}

void CheckpointWriter::copy_to(const Buffer& memory) {
  require(memory.space == Space::kHost && memory.bytes() >= copy_bytes(),
          "a checkpoint's copy must fit its host memory");
  auto* next = static_cast<std::byte*>(memory.data);
  for (auto& [array, copy] : parts_) {
    copy = Buffer{next, array.type, array.mine.size(), array.columns()};
    next += padded_bytes(array);
    if (copy->bytes() > 0) array.fill(array.mine, *copy);
    array.fill = nullptr;
    beat();
  }
}

void CheckpointWriter::commit(nlohmann::json header) {
  std::optional<PendingFile> pending;  // on rank 0
  const std::vector<uint64_t> offsets = work_and_sum(ranks_, parts_.size(), [&](std::span<uint64_t> found) {
    if (!ranks_.is_root()) return;
    pending.emplace(path_);
    on_io_thread([&] { lay_out(found); });
  });
  const std::vector<uint64_t> sums =
      work_and_sum(ranks_, parts_.size(), [&](std::span<uint64_t> mine) { write_my_rows(offsets, mine); });
  work_and_sum(ranks_, 0, [&](std::span<uint64_t> /*nothing*/) {
    if (!ranks_.is_root()) return;
    on_io_thread([&] { add_header(std::move(header), sums); });
    pending->commit();
  });
}

// These jobs involve no other rank, so it does not matter where they fall among the queue's collective ones.
void CheckpointWriter::on_io_thread(const std::function<void()>& work) const {
  if (io_ == nullptr) return work();
  std::exception_ptr fault;
  io_->run("checkpoint", [&] {
    try {
      work();
    } catch (const Error&) {
      fault = std::current_exception();
    }
  });
  if (fault) std::rethrow_exception(fault);
}

void CheckpointWriter::lay_out(std::span<uint64_t> offsets) const {
  const Path partial = partial_path(path_);
  // MPI-IO creates the file, since only then can the hints set its striping. HDF5 keeps that when it empties the file.
  RawFile(partial, RawFile::Mode::kCreate, hints_).close();
  int64_t bytes = 0;
  for (const Part& part : parts_) bytes += part.array.rows() * part.array.row_bytes();
  require_space(partial, bytes);
  h5::File file = h5::File::create(partial);
  for (size_t i = 0; i < parts_.size(); ++i) {
    const StoredArray& array = parts_[i].array;
    offsets[i] = file.create_dataset(array.name, array.type, array.shape).offset();
  }
  file.close();
}

void CheckpointWriter::write_my_rows(std::span<const uint64_t> offsets, std::span<uint64_t> sums) const {
  if (copy_bytes() == 0) return;
  const Path partial = partial_path(path_);
  const auto offset_of = [&](size_t part, Range rows) {
    return static_cast<int64_t>(offsets[part]) + rows.begin * parts_[part].array.row_bytes();
  };
  std::optional<RawFile> file;
  on_io_thread([&] { file.emplace(partial, RawFile::Mode::kUpdate, hints_); });
  Syncer syncer(partial);
  SlabMemory memory;
  for (size_t i = 0; i < parts_.size(); ++i) {
    const auto& [array, copy] = parts_[i];
    for (const Range rows : slabs_of(array.mine, array.row_bytes(), kCheckpointSlabBytes)) {
      const Buffer slab =
          copy ? copy->slice(rows.shifted(-array.mine.begin)) : memory.slab(array.type, rows.size(), array.columns());
      if (!copy) array.fill(rows, slab);
      if (array.rearrange) array.rearrange(slab);
      sums[i] += checksum_of(rows, slab);
      file->write(offset_of(i, rows), slab);
      syncer.note_written(slab.bytes());
      beat();
    }
  }
  // Each node has its own cache to sync, and the reading back costs little while the disk catches up. It is there
  // because some MPI libraries report success for a write that was lost.
  syncer.start();
  for (size_t i = 0; i < parts_.size(); ++i) {
    const StoredArray& array = parts_[i].array;
    uint64_t sum = 0;
    for (const Range rows : slabs_of(array.mine, array.row_bytes(), kReadSlabBytes)) {
      const Buffer slab = memory.slab(array.type, rows.size(), array.columns());
      file->read(offset_of(i, rows), slab);
      sum += checksum_of(rows, slab);
      beat();
    }
    if (sum == sums[i]) continue;
    throw Error("{} does not read back as it was written. Check the disk's space and your quota.", partial.string());
  }
  syncer.wait();
  on_io_thread([&] { file->close(); });
}

void CheckpointWriter::add_header(nlohmann::json header, std::span<const uint64_t> sums) const {
  const Path partial = partial_path(path_);
  header["checksums"] = nlohmann::json::object();
  for (size_t i = 0; i < parts_.size(); ++i) {
    const StoredArray& array = parts_[i].array;
    header["checksums"][array.name] = {{"sum", sums[i]}, {"bf16", array.type == DType::kBFloat16}};
  }
  h5::File file = h5::File::open_to_extend(partial);
  write_header(file, header);
  file.close();
  const CheckpointReader reads_back(partial);
}

}  // namespace throng
