#include "data/pack/shuffle.hpp"

#include <algorithm>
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

Manifests SpoolShare::manifests() {
  return [this](const auto& visit) {
    int64_t turn = 0;
    for_each_manifest([&](int64_t /*place*/, const Manifest& manifest) { visit(turn++, manifest); });
  };
}

/// Precedes an image's name and bytes in a message to the rank that builds their shard.
struct Shuffle::ImageHeader {
  uint64_t key;
  Assignment assignment;
  uint32_t name_size;
  uint32_t size;
};

int64_t Shuffle::count_shards(int64_t weight, int64_t shard_bytes) {
  return std::clamp<int64_t>(ceil_div(weight, shard_bytes), 1, kMaxShards);
}

uint64_t Shuffle::key_at(int64_t shard, int64_t shards, int64_t place, int64_t images) {
  const Range leading = Partition(kMaxShards, std::min(shards, kMaxShards))[std::min(shard, kMaxShards - 1)];
  // The keys are spread evenly, so that several sets mix. Steps are halved, since a shard may be 2^64 wide.
  const uint64_t half_step = (static_cast<uint64_t>(leading.size()) << (63 - kLeadingBits)) / images;
  return (static_cast<uint64_t>(leading.begin) << (64 - kLeadingBits)) + half_step * (2 * place + 1);
}

Shuffle::Shuffle(SpoolShare& spool, Assignments assignments, int64_t shards, int64_t first_shard,
                 const Communicator& ranks)
    : ranks_(ranks), shards_(kMaxShards, shards) {
  const uint64_t first_key = static_cast<uint64_t>(shards_[first_shard].begin) << (64 - kLeadingBits);
  int64_t kept_bytes = 0;  // roughly
  ranks.agree([&] {
    for (int64_t turn = 0; turn < spool.own_runs().size(); ++turn, beat()) {
      const Run& run = spool.all_runs()[spool.own_runs().begin + turn];
      const int64_t kept = std::ranges::count_if(assignments[turn], &Assignment::is_kept);
      if (kept > 0) kept_bytes += run.header.record_bytes / run.header.images * kept;
      runs_.push_back({{spool.reader(), run, first_key}, std::move(assignments[turn])});
    }
  });
  for (size_t run = 0; run < runs_.size(); ++run) {
    if (const std::optional<Record>& record = runs_[run].records.current()) heap_.emplace_back(record->key, run);
  }
  std::ranges::make_heap(heap_, std::greater<>());
  const int64_t shard_bytes = ranks.all_reduce(kept_bytes, Reduction::kSum) / shards;
  if (first_shard + ranks.rank() < shards) received_.prepare_for(shard_bytes);
}

/// The shard of the least key that this rank has left, or one beyond the last.
int64_t Shuffle::next_shard() const {
  if (heap_.empty()) return shards_.parts();
  return shards_.owner(static_cast<int64_t>(heap_.front().first >> (64 - kLeadingBits)));
}

/// Takes the image with the least key, and appends it to `outgoing_` unless it is dropped.
void Shuffle::take_next() {
  std::ranges::pop_heap(heap_, std::greater<>());
  OpenRun& run = runs_[heap_.back().second];
  const std::optional<Record>& record = run.records.current();
  if (const Assignment& assignment = run.assignments[record->arrival]; assignment.is_kept()) {
    append_little_endian(outgoing_, ImageHeader{record->key, assignment, static_cast<uint32_t>(record->name.size()),
                                                static_cast<uint32_t>(record->bytes.size())});
    outgoing_.append(record->name).append(record->bytes);
  }
  run.records.advance();
  if (!record) return heap_.pop_back();
  heap_.back().first = record->key;
  std::ranges::push_heap(heap_, std::greater<>());
}

void Shuffle::run_round(int64_t first_shard) {
  const int64_t end_shard = std::min(first_shard + ranks_.size(), shards_.parts());
  received_.clear();
  while (ranks_.all_reduce(next_shard(), Reduction::kMin) < end_shard) {
    // The keys ascend, so the images come out in the order of the ranks that they go to.
    outgoing_.clear();
    std::vector<int64_t> send_bytes(ranks_.size());
    ranks_.agree([&] {
      for (int64_t shard = next_shard(); shard < end_shard && std::ssize(outgoing_) < kSendBytes;
           shard = next_shard()) {
        const int64_t before = std::ssize(outgoing_);
        take_next();
        send_bytes[shard - first_shard] += std::ssize(outgoing_) - before;
      }
    });
    received_.all_to_all(ranks_, as_bytes(outgoing_), send_bytes);
    beat();
  }
}

std::vector<SampleToStore> Shuffle::samples(int output) const {
  std::vector<std::pair<uint64_t, SampleToStore>> keyed;
  for (ByteReader in(as_text(received_.bytes()), "a shard's images"); !in.rest().empty();) {
    const auto [key, assignment, name_size, size] = in.read<ImageHeader>();
    const std::string_view name = in.take(name_size);
    const SampleToStore sample{as_bytes(in.take(size)), name, assignment.label, assignment.row};
    if (assignment.output == output) keyed.emplace_back(key, sample);
  }
  std::ranges::sort(keyed, {}, [](const auto& one) { return std::pair(one.first, one.second.source_row); });
  std::vector<SampleToStore> samples(keyed.size());
  std::ranges::transform(keyed, samples.begin(), [](const auto& one) { return one.second; });
  return samples;
}

}  // namespace throng::pack
