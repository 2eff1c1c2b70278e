#include "data/pack/shuffle.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/activity.hpp"
#include "data/pack/messages.hpp"

namespace throng::pack {
namespace {

/// This many leading bits of an image's key decide its shard.
constexpr int kLeadingBits = 16;
constexpr int64_t kMaxShards = 1 << kLeadingBits;
/// About the most that a rank sends in one all-to-all. A round takes several.
constexpr int64_t kSendBytes = 16 * kMiB;

using RowCounts = std::array<int64_t, kMaxOutputs>;

/// How many of a stretch's images each output keeps.
struct KeptImages {
  Position first;
  RowCounts counts{};
};

/// Collective. Returns the row at which each Manifest::Stretch starts in each output. This is a prefix sum in the order
/// of the sources: each rank is sent the stretches of a consecutive range of pieces, and adds them up.
std::vector<RowCounts> first_rows(const std::vector<KeptImages>& stretches, const Communicator& ranks) {
  int64_t sources = 0;
  for (const KeptImages& stretch : stretches) sources = std::max(sources, stretch.first.source + 1);
  std::vector<int64_t> first_piece(ranks.all_reduce(sources, Reduction::kMax) + 1);
  for (const auto& [first, counts] : stretches) {
    first_piece[first.source + 1] = std::max(first_piece[first.source + 1], first.piece + 1);
  }
  ranks.all_reduce(host_buffer(first_piece), Reduction::kMax);
  std::partial_sum(first_piece.begin(), first_piece.end(), first_piece.begin());
  const Partition pieces(first_piece.back(), ranks.size());

  MessageExchange exchange(ranks);
  for (const KeptImages& stretch : stretches) {
    exchange.add(pieces.owner(first_piece[stretch.first.source] + stretch.first.piece), with_header(stretch));
  }
  const StringTable arrived = exchange.deliver();
  const auto stretch_at = [&](int64_t index) { return front_value<KeptImages>(arrived[index]); };
  std::vector<int64_t> order(arrived.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t index) { return stretch_at(index).first; });
  std::vector<RowCounts> rows(order.size());
  for (int output = 0; output < kMaxOutputs; ++output) {
    int64_t own_rows = 0;
    for (const int64_t index : order) {
      rows[index][output] = own_rows;
      own_rows += stretch_at(index).counts[output];
    }
    const int64_t earlier_rows = sum_before(ranks, own_rows);
    for (RowCounts& row : rows) row[output] += earlier_rows;
  }
  return exchange.reply(rows);
}

}  // namespace

SpoolShare::SpoolShare(const Path& scratch, std::vector<Run> runs, const Communicator& ranks)
    : ranks_(ranks), runs_(std::move(runs)), reader_(scratch) {
  // A run goes to the rank that owns its middle byte. Neighbouring runs lie in one file, so a rank opens few files.
  const Partition bytes(sum_of(runs_, &RunHeader::weight) + 1, ranks.size());
  int64_t before = 0;
  for (const Run& run : runs_) {
    const int64_t owner = bytes.owner(before + run.header.weight / 2);
    mine_.begin += owner < ranks.rank() ? 1 : 0;
    mine_.end += owner <= ranks.rank() ? 1 : 0;
    before += run.header.weight;
  }
}

void SpoolShare::for_each_manifest(const std::function<void(int64_t, const Manifest&)>& visit) {
  const int64_t turns = ranks_.all_reduce(mine_.size(), Reduction::kMax);
  for (int64_t turn = 0; turn < turns; ++turn, beat()) {
    const int64_t place = turn < mine_.size() ? mine_.begin + turn : -1;
    Manifest manifest;
    ranks_.agree([&] {
      if (place >= 0) manifest = reader_.manifest(runs_[place]);
    });
    visit(place, manifest);
  }
}

/// Precedes an image's name and bytes in a message to the rank that builds their shard.
struct Shuffle::ImageHeader {
  uint64_t key;
  Assignment assignment;
  uint32_t name_size;
  uint32_t size;
};

int64_t Shuffle::count_shards(const std::vector<Run>& runs, int64_t shard_bytes) {
  return std::clamp<int64_t>(ceil_div(sum_of(runs, &RunHeader::weight), shard_bytes), 1, kMaxShards);
}

Shuffle::Shuffle(SpoolShare& spool, const FindDestinations& find_destinations, int64_t shards, int64_t first_shard,
                 const Communicator& ranks)
    : ranks_(ranks), shards_(kMaxShards, shards) {
  const uint64_t first_key = static_cast<uint64_t>(shards_[first_shard].begin) << (64 - kLeadingBits);
  std::vector<Manifest::Stretch> stretches;
  spool.for_each_manifest([&](int64_t place, const Manifest& manifest) {
    const std::vector<Destination> destinations = find_destinations(manifest.class_keys);
    ranks.agree([&] {
      if (place >= 0) runs_.push_back({{spool.reader(), spool.all_runs()[place], first_key}, {}});
    });
    if (place < 0) return;
    runs_.back().assignments.reserve(manifest.classes.size());
    for (const int32_t number : manifest.classes) runs_.back().assignments.push_back({destinations[number]});
    stretches.insert(stretches.end(), manifest.stretches.begin(), manifest.stretches.end());
  });
  number_rows(stretches);
  for (size_t run = 0; run < runs_.size(); ++run) {
    if (const std::optional<Record>& record = runs_[run].records.current()) heap_.emplace_back(record->key, run);
  }
  std::ranges::make_heap(heap_, std::greater<>());
}

void Shuffle::number_rows(const std::vector<Manifest::Stretch>& stretches) {
  // Calls visit(stretch, assignment) for the images that an output keeps. The stretches cover all images, in order.
  const auto for_each_kept = [&](const auto& visit) {
    int64_t stretch = -1;
    int64_t left = 0;
    for (OpenRun& run : runs_) {
      for (Assignment& assignment : run.assignments) {
        while (left == 0) left = stretches[++stretch].images;
        --left;
        if (assignment.destination.output >= 0) visit(stretch, assignment);
      }
    }
  };
  std::vector<KeptImages> kept(stretches.size());
  for (size_t stretch = 0; stretch < kept.size(); ++stretch) kept[stretch].first = stretches[stretch].first;
  for_each_kept([&](int64_t stretch, Assignment& one) { ++kept[stretch].counts[one.destination.output]; });
  std::vector<RowCounts> next_rows = first_rows(kept, ranks_);
  for_each_kept([&](int64_t stretch, Assignment& one) { one.row = next_rows[stretch][one.destination.output]++; });
}

/// The shard of the least key that this rank has left, or one beyond the last.
int64_t Shuffle::next_shard() const {
  if (heap_.empty()) return shards_.parts();
  return shards_.owner(static_cast<int64_t>(heap_.front().first >> (64 - kLeadingBits)));
}

/// Takes the image with the least key, and appends it to `outgoing` unless its class is dropped.
void Shuffle::take_next(std::string& outgoing) {
  std::ranges::pop_heap(heap_, std::greater<>());
  OpenRun& run = runs_[heap_.back().second];
  const std::optional<Record>& record = run.records.current();
  if (const Assignment& assignment = run.assignments[record->arrival]; assignment.destination.output >= 0) {
    append_little_endian(outgoing, ImageHeader{record->key, assignment, static_cast<uint32_t>(record->name.size()),
                                               static_cast<uint32_t>(record->bytes.size())});
    outgoing.append(record->name).append(record->bytes);
  }
  run.records.advance();
  if (!record) return heap_.pop_back();
  heap_.back().first = record->key;
  std::ranges::push_heap(heap_, std::greater<>());
}

void Shuffle::run_round(int64_t first_shard) {
  const int64_t end_shard = std::min(first_shard + ranks_.size(), shards_.parts());
  received_.clear();
  std::string outgoing;
  while (ranks_.all_reduce(next_shard(), Reduction::kMin) < end_shard) {
    // The keys ascend, so the images come out in the order of the ranks that they go to.
    outgoing.clear();
    std::vector<int64_t> send_bytes(ranks_.size());
    ranks_.agree([&] {
      for (int64_t shard = next_shard(); shard < end_shard && std::ssize(outgoing) < kSendBytes; shard = next_shard()) {
        const int64_t before = std::ssize(outgoing);
        take_next(outgoing);
        send_bytes[shard - first_shard] += std::ssize(outgoing) - before;
      }
    });
    ranks_.all_to_all(as_bytes(outgoing), send_bytes, received_.emplace_back());
    beat();
  }
}

std::vector<SampleToStore> Shuffle::samples(int output) const {
  std::vector<std::pair<uint64_t, SampleToStore>> keyed;
  for (const std::vector<std::byte>& message : received_) {
    for (ByteReader in(as_text(message), "a shard's images"); !in.rest().empty();) {
      const auto [key, assignment, name_size, size] = in.read<ImageHeader>();
      const std::string_view name = in.take(name_size);
      const SampleToStore sample{as_bytes(in.take(size)), name, assignment.destination.label, assignment.row};
      if (assignment.destination.output == output) keyed.emplace_back(key, sample);
    }
  }
  std::ranges::sort(keyed, {}, [](const auto& one) { return std::pair(one.first, one.second.source_row); });
  std::vector<SampleToStore> samples(keyed.size());
  std::ranges::transform(keyed, samples.begin(), [](const auto& one) { return one.second; });
  return samples;
}

}  // namespace throng::pack
