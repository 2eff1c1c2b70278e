#include "eval/cluster/cluster_plan.hpp"

#include "core/error.hpp"
#include "core/units.hpp"
#include "eval/cluster/centroid_shard.hpp"
#include "eval/cluster/nearest_centroids.hpp"
#include "search/sweep.hpp"

namespace throng {
namespace {

/// Every rank has a few numbers for each of all centroids: at the most, five lists of hashed rows while it seeds them.
constexpr int64_t kBytesPerAnyCentroid = 5 * 16;
/// A round's row that changes its cluster is sent to both. Each record may lie in a string of twice its length, and is
/// received once.
constexpr int64_t kMailCopies = 6;
/// A round's row has assignments, records' headers, and a label or a name.
constexpr int64_t kNumberBytesPerRow = 512;
/// The sorter's memory, for each row of a block.
constexpr int64_t kSortingBytesPerRow = 16 * kKiB;
constexpr int64_t kMostRoundBytes = 512 * kMiB;

int64_t round_bytes(const ResidentPlan& search) {
  const int64_t dimensions = search.shape.dimensions;
  const int64_t read_and_in_doubt = 2 * dimensions * size_of(search.shape.type);
  const int64_t mail = kMailCopies * dimensions * size_of(DType::kInt32);
  return search.share_rows() * (read_and_in_doubt + mail + kNumberBytesPerRow);
}

ClusterPlan plan_around(const ResidentPlan& search, bool is_labelled, Space space) {
  ClusterPlan plan{search, is_labelled ? search.sweep.block_rows * kSortingBytesPerRow : 0, search.memory(space)};
  plan.memory.host_bytes += search.sweep.segment_rows * CentroidShard::bytes_per_centroid(search.shape.dimensions) +
                            search.shape.gallery * kBytesPerAnyCentroid + round_bytes(search) + plan.sorting_bytes;
  return plan;
}

}  // namespace

ClusterPlan plan_clustering(const Embeddings& rows, int64_t centroids, int64_t memory_bytes, const Communicator& ranks,
                            const Device& device) {
  const bool on_gpu = device.space == Space::kCuda;
  const SearchMemory room{.host_bytes = spare_bytes(ranks, Device{}, on_gpu ? 0 : memory_bytes),
                          .gpu_bytes = on_gpu ? spare_bytes(ranks, device, memory_bytes) : 0};
  const std::vector<ResidentPlan> choices = ResidentPlan::choices(
      rows.rows(), centroids, rows.dimensions(), rows.needs_fp64() ? DType::kFloat64 : DType::kFloat32,
      NearestCentroids::kListLength, ranks.size(), device.space);
  ClusterPlan plan{};
  for (const ResidentPlan& search : choices) {
    if (round_bytes(search) > kMostRoundBytes && &search != &choices.back()) continue;
    plan = plan_around(search, rows.is_labelled(), device.space);
    if (plan.memory.host_bytes <= room.host_bytes && plan.memory.gpu_bytes <= room.gpu_bytes) return plan;
  }

  const bool gpu_is_short = plan.memory.gpu_bytes > room.gpu_bytes;
  const int64_t lacking =
      gpu_is_short ? plan.memory.gpu_bytes - room.gpu_bytes : plan.memory.host_bytes - room.host_bytes;
  const std::string what = fmt::format("{} centroids of {} dimensions on {} rank{}", centroids, rows.dimensions(),
                                       ranks.size(), ranks.size() == 1 ? "" : "s");
  const std::string message =
      memory_bytes > 0 && gpu_is_short == on_gpu
          ? fmt::format("{} need {} a rank, which is more than --memory {}. Give more memory, or more ranks.", what,
                        format_bytes(memory_bytes + lacking), format_bytes(memory_bytes))
          : fmt::format("{} need {} more than a rank's {} has to spare. Use more {}.", what, format_bytes(lacking),
                        gpu_is_short ? "GPU" : "host", gpu_is_short ? "GPUs" : "nodes");
  throw AgreedError(message, ExitStatus::kBadInput);
}

}  // namespace throng
