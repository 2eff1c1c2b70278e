#include "data/load/stream_plan.hpp"

#include <algorithm>
#include <cmath>

#include "config/deck.hpp"
#include "data/load/read_schedule.hpp"

namespace throng {
namespace {

/// A small set's window lasts this many batches, if there is room. Every window costs an open and an exchange.
constexpr double kBatchesInSmallWindow = 16;
/// More than any window needs, and little enough to be multiplied by a weight and an image's bytes.
constexpr int64_t kMostSpareBytes = int64_t{1} << 50;

int64_t heaviest_block(const BlockTable& table) {
  int64_t heaviest = 0;
  for (int64_t block = 0; block < table.blocks(); ++block) heaviest = std::max(heaviest, table.weight(block));
  return heaviest;
}

int64_t mean_weight(const DatasetInfo& dataset) { return total_weight(dataset.blocks) / dataset.images; }

/// Each stream gets room for its largest block, and of the rest as much as it has of a batch's bytes. The windows
/// decide the order of the samples, so this is reckoned in whole numbers.
void divide_window(int64_t window_bytes, std::vector<StreamPlan>& streams) {
  const auto demand = [](const StreamPlan& stream) {
    return static_cast<__int128>(stream.part->weight) * mean_weight(stream.part->dataset);
  };
  __int128 total_demand = 0;
  for (StreamPlan& stream : streams) {
    stream.window_bytes = heaviest_block(stream.part->dataset.blocks);
    window_bytes -= stream.window_bytes;
    total_demand += demand(stream);
  }
  const int64_t spare = std::clamp<int64_t>(window_bytes, 0, kMostSpareBytes);
  for (StreamPlan& stream : streams) stream.window_bytes += static_cast<int64_t>(spare * demand(stream) / total_demand);
}

int64_t count_passes_in_window(const StreamPlan& stream, int64_t batch) {
  const DatasetInfo& dataset = stream.part->dataset;
  const double wanted = kBatchesInSmallWindow * stream.share * static_cast<double>(batch) / dataset.images;
  const int64_t room = std::min(stream.window_bytes, kRoundBytes) / total_weight(dataset.blocks);
  return std::max<int64_t>(1, std::min(static_cast<int64_t>(wanted), room));
}

}  // namespace

std::vector<StreamPlan> plan_streams(const Deck& deck, const TrainingSet& set) {
  std::vector<StreamPlan> streams;
  for (const TrainingSet::Part& part : set.parts) {
    if (part.weight == 0) continue;
    streams.push_back({&part, Random(deck.seed, "data set").bits(std::ssize(streams)), set.share_of(part),
                       part.dataset.images, deck.data.window_bytes});
  }
  if (streams.size() == 1) {
    streams[0].seed = deck.seed;
    streams[0].pass_samples = set.images / deck.train.batch * deck.train.batch;
    return streams;
  }
  divide_window(deck.data.window_bytes, streams);
  for (StreamPlan& stream : streams) stream.passes_in_window = count_passes_in_window(stream, deck.train.batch);
  return streams;
}

SampleMix mix_of(const std::vector<StreamPlan>& streams) {
  std::vector<int64_t> weights(streams.size());
  std::ranges::transform(streams, weights.begin(), [](const StreamPlan& stream) { return stream.part->weight; });
  return SampleMix(weights);
}

int64_t StreamLoad::share_bytes() const {
  // The rank gets rank_bytes in a row out of every batch_bytes.
  if (rank_bytes >= batch_bytes) return window_bytes;
  return window_bytes / batch_bytes * rank_bytes + std::min(rank_bytes, window_bytes % batch_bytes);
}

int64_t StreamLoad::held_bytes(int readers) const {
  // All windows that a batch spans are held, but only those with samples for this rank take memory: the ones that its
  // positions span, and the first and the last, which reach into the neighbouring batches.
  const int64_t windows =
      std::min(ceil_div(batch_bytes + slack_bytes, window_bytes) + 1, ceil_div(rank_bytes, window_bytes) + 3);
  // However many ranks there are, any one may have to read a whole round. It then holds the round twice, as read and as
  // outgoing messages, and also one message from another rank.
  const int64_t round = std::min(window_bytes, kRoundBytes + kMaxBlockBytes);
  const int64_t in_flight = 2 * round + (readers > 1 ? share_bytes() / std::max<int64_t>(1, window_bytes / round) : 0);
  return windows * share_bytes() + in_flight;
}

StreamLoad load_of(const StreamPlan& stream, const SampleMix& mix, int64_t batch, int64_t images_of_rank) {
  const BlockTable& table = stream.part->dataset.blocks;
  const int64_t image = mean_weight(stream.part->dataset);
  const auto own_bytes = [&](int64_t samples) {
    return static_cast<int64_t>(std::ceil(stream.share * static_cast<double>(samples * image)));
  };
  // The sets' turns may come round with the batches, and so favour the same rank in every one.
  const int64_t slack = mix.slack() * image;
  return {std::clamp(stream.window_bytes, heaviest_block(table), stream.passes_in_window * total_weight(table)),
          own_bytes(batch), std::min(own_bytes(images_of_rank) + slack, images_of_rank * image), slack};
}

}  // namespace throng
