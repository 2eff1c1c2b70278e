#include "data/pack/row_order.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/activity.hpp"
#include "core/partition.hpp"
#include "data/pack/messages.hpp"

namespace throng::pack {
namespace {

using Stretch = Manifest::Stretch;

/// Collective. Returns how many images lie before each stretch. This is a prefix sum in the order of the sources: each
/// rank is sent the stretches of a consecutive range of pieces, and adds them up.
std::vector<int64_t> images_before(const std::vector<Stretch>& stretches, int64_t sources, const Communicator& ranks) {
  std::vector<int64_t> first_piece(sources + 1);
  for (const Stretch& stretch : stretches) {
    int64_t& pieces = first_piece[stretch.first.source + 1];
    pieces = std::max(pieces, stretch.first.piece + 1);
  }
  ranks.all_reduce(host_buffer(first_piece), Reduction::kMax);
  std::partial_sum(first_piece.begin(), first_piece.end(), first_piece.begin());
  const Partition pieces(first_piece.back(), ranks.size());

  MessageExchange exchange(ranks);
  for (const Stretch& stretch : stretches) {
    exchange.add_value(pieces.owner(first_piece[stretch.first.source] + stretch.first.piece), stretch);
  }
  const std::vector<Stretch> arrived = exchange.deliver_values<Stretch>();
  std::vector<int64_t> order(arrived.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t index) { return arrived[index].first; });
  std::vector<int64_t> before(arrived.size());
  int64_t own_images = 0;
  for (const int64_t index : order) {
    before[index] = own_images;
    own_images += arrived[index].images;
  }
  const int64_t earlier_images = sum_before(ranks, own_images);
  for (int64_t& images : before) images += earlier_images;
  return exchange.reply(before);
}

/// Adds a message for each kept image to the rank that owns its row.
void send_kept(const std::vector<Assignment>& images, const Partition& rows, MessageExchange& exchange) {
  for (const Assignment& image : images) {
    if (image.is_kept()) exchange.add_value(rows.owner(image.row), image);
  }
  beat();
}

}  // namespace

int64_t number_rows(const Manifests& manifests, const std::vector<int64_t>& stored_images, Assignments& assignments,
                    const Communicator& ranks) {
  std::vector<Stretch> stretches;
  manifests([&](int64_t /*turn*/, const Manifest& manifest) {
    stretches.insert(stretches.end(), manifest.stretches.begin(), manifest.stretches.end());
    std::vector<Assignment>& images = assignments.emplace_back(manifest.stored_rows.size());
    for (size_t i = 0; i < images.size(); ++i) images[i].row = manifest.stored_rows[i];
  });

  // The packed sets' sizes are known, so only the other sources' images are counted.
  std::vector<Stretch> counted = stretches;
  int64_t own_counted = 0;
  for (Stretch& stretch : counted) {
    if (stored_images[stretch.first.source] > 0) stretch.images = 0;
    own_counted += stretch.images;
  }
  const std::vector<int64_t> counted_before = images_before(counted, std::ssize(stored_images), ranks);
  std::vector<int64_t> stored_before(stored_images.size() + 1);
  std::partial_sum(stored_images.begin(), stored_images.end(), stored_before.begin() + 1);

  // The stretches cover all images, in order.
  int64_t stretch = -1;
  int64_t left = 0;
  for (std::vector<Assignment>& images : assignments) {
    for (Assignment& image : images) {
      while (left == 0) left = stretches[++stretch].images;
      if (image.row == kNoStoredRow) image.row = stretches[stretch].images - left;
      image.row += counted_before[stretch] + stored_before[stretches[stretch].first.source];
      --left;
    }
  }
  return ranks.all_reduce(own_counted, Reduction::kSum) + stored_before.back();
}

void close_row_gaps(int64_t rows, Assignments& assignments, const Communicator& ranks) {
  const Partition owners(rows, ranks.size());
  const Range mine = owners[ranks.rank()];
  std::vector<int8_t> outputs(mine.size(), Assignment::kDropped);
  for (const std::vector<Assignment>& images : assignments) {
    MessageExchange exchange(ranks);
    send_kept(images, owners, exchange);
    for (const Assignment& image : exchange.deliver_values<Assignment>()) {
      outputs[image.row - mine.begin] = static_cast<int8_t>(image.output);
    }
  }

  std::vector<uint32_t> places(outputs.size());  // among this rank's rows of the same output
  std::array<int64_t, kMaxOutputs> first_rows{};
  for (int output = 0; output < kMaxOutputs; ++output) {
    uint32_t count = 0;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] == output) places[i] = count++;
    }
    first_rows[output] = sum_before(ranks, count);
  }

  for (std::vector<Assignment>& images : assignments) {
    MessageExchange exchange(ranks);
    send_kept(images, owners, exchange);
    std::vector<int64_t> answers;
    for (const Assignment& image : exchange.deliver_values<Assignment>()) {
      answers.push_back(first_rows[image.output] + places[image.row - mine.begin]);
    }
    const std::vector<int64_t> new_rows = exchange.reply(answers);
    for (size_t next = 0; Assignment& image : images) {
      if (image.is_kept()) image.row = new_rows[next++];
    }
  }
}

}  // namespace throng::pack
