#include "eval/audit/memory.hpp"

#include "core/host.hpp"
#include "device/device.hpp"

namespace throng::audit {
namespace {

/// On a CPU, a search that streams from the disk in this much is as fast as one that holds its gallery.
constexpr int64_t kDefaultWorkingBytes = 128 * kMiB;
constexpr int64_t kLeastWorkingBytes = 16 * kMiB;
/// For BLAS, MPI and HDF5, the tables' buffers, and the page.
constexpr int64_t kLibraryBytes = 48 * kMiB;
/// A search's staging memory on a GPU's host, with the lists of a block of queries.
constexpr int64_t kGpuStagingBytes = 384 * kMiB;
/// A long name, with its offset and source row.
constexpr int64_t kBytesPerName = 128;

/// What reading a set holds: one shard's names, two readers' blocks, and a picture for each thread.
int64_t reading_bytes(const ImageSet& set, const Device& device) {
  if (!set.packed) return 0;
  const BlockTable& table = set.packed->blocks;
  int64_t names = 0;
  for (int64_t shard = 0; shard < table.shards(); ++shard) {
    names = std::max(names, table.images_of(table.blocks_of(shard)).size());
  }
  int64_t block_bytes = 0;
  for (int64_t block = 0; block < table.blocks(); ++block) block_bytes = std::max(block_bytes, table.weight(block));
  return names * kBytesPerName + 2 * block_bytes + 3 * set.packed->most_pixels * device.threads;
}

}  // namespace

AuditMemory plan_memory(const Request& request, ImageEmbedder& embedder, int64_t limit_bytes,
                        const Communicator& ranks) {
  const Device& device = embedder.device();
  const std::vector<uint8_t> blank(embedder.batch() * embedder.image_bytes());
  embedder.embed(host_buffer(blank, embedder.image_bytes()));
  int64_t reading = reading_bytes(request.data, device);
  for (const ImageSet& other : request.against) reading = std::max(reading, reading_bytes(other, device));
  const bool on_gpu = device.space == Space::kCuda;
  const int64_t fixed = ranks.all_reduce(
      peak_resident_bytes() + reading + 2 * std::ssize(blank) + kLibraryBytes + (on_gpu ? kGpuStagingBytes : 0),
      Reduction::kMax);
  WorkingMemory working{.host_bytes = limit_bytes > 0 ? limit_bytes - fixed : kDefaultWorkingBytes};
  if (working.host_bytes < kLeastWorkingBytes) {
    throw AgreedError(
        fmt::format("--memory {} is too little: with this model a rank needs {}. Raise it, or lower --batch.",
                    format_bytes(limit_bytes), format_bytes(fixed + kLeastWorkingBytes)),
        ExitStatus::kBadInput);
  }
  if (on_gpu) {
    working.gpu_bytes = ranks.all_reduce(memory_limit_bytes(device) / 4 * 3 - peak_bytes(device), Reduction::kMin);
  }
  return {working, fixed + working.host_bytes};
}

}  // namespace throng::audit
