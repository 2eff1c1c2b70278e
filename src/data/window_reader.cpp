#include "data/window_reader.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/dataset.hpp"

namespace throng {
namespace {

constexpr int kSubstituteAttempts = 64;
constexpr std::string_view kAdvice =
    "Copy or pack the data again, or set data.on_bad = \"replace\" to go on without it.";

using Header = WindowShare::Sample;

/// Takes blocks off the front of `blocks`: at least one, and then as many as weigh at most `bytes` and are below `end`.
std::span<const int64_t> take_round(const BlockTable& table, std::span<const int64_t>& blocks, int64_t end,
                                    int64_t bytes) {
  size_t count = 0;
  do {
    bytes -= table.weight(blocks[count++]);
  } while (count < blocks.size() && blocks[count] < end && table.weight(blocks[count]) <= bytes);
  const std::span<const int64_t> round = blocks.first(count);
  blocks = blocks.subspan(count);
  return round;
}

void unpack(Bytes message, WindowShare& share) {
  while (!message.empty()) {
    Header header{};
    std::memcpy(&header, message.data(), sizeof header);
    const Bytes bytes = message.subspan(sizeof header, header.size);
    header.offset = std::ssize(share.bytes);
    share.samples.push_back(header);
    share.bytes.insert(share.bytes.end(), bytes.begin(), bytes.end());
    message = message.subspan(sizeof header + header.size);
  }
}

}  // namespace

const WindowShare::Sample& WindowShare::at(int64_t position) const {
  const auto found = std::ranges::lower_bound(samples, position, {}, &Sample::position);
  require(found != samples.end() && found->position == position, "a rank has received the samples of its batch");
  return *found;
}

WindowReader::WindowReader(const DatasetInfo& dataset, const DataSettings& settings, uint64_t seed,
                           const Communicator& ranks, Range mine)
    : dataset_(dataset),
      ranks_(ranks.duplicate()),
      access_{settings.collective},
      on_bad_(settings.on_bad),
      seed_(seed),
      batch_ends_(ranks.all_gather(mine.end)) {
  require(mine.begin == (ranks.is_root() ? 0 : batch_ends_[ranks.rank() - 1]),
          "the ranks' positions follow each other");
  const std::vector<std::string> words = settings.hint_words();
  for (size_t i = 0; i < words.size(); i += 2) access_.hints[words[i]] = words[i + 1];
}

void WindowReader::check_shards() const {
  if (on_bad_ == OnBadSample::kReplace) return;
  ranks_.agree([&] {
    const Range mine = Partition(dataset_.blocks.shards(), ranks_.size())[ranks_.rank()];
    for (int64_t shard = mine.begin; shard < mine.end; ++shard) {
      if (const std::string fault = shard_fault(dataset_, shard); !fault.empty())
        throw InputError("{}. {}", fault, kAdvice);
      beat();
    }
  });
}

/// One rank tries first, since a collective open that fails may leave some ranks inside it.
std::optional<ShardReader> WindowReader::open(int64_t shard) const {
  const std::string fault = ranks_.broadcast(ranks_.is_root() ? shard_fault(dataset_, shard) : "");
  if (fault.empty()) return ShardReader(dataset_, shard, ranks_, access_);
  if (on_bad_ == OnBadSample::kFail) throw Error("{}. {}", fault, kAdvice);
  log_warning("{}. Other images replace them.", fault);
  return std::nullopt;
}

int64_t WindowReader::images_in(std::span<const int64_t> blocks) const {
  int64_t images = 0;
  for (const int64_t block : blocks) images += dataset_.blocks.images_of(block).size();
  return images;
}

void WindowReader::read(const Window& window, Range wanted, WindowShare& share) {
  const BlockTable& table = dataset_.blocks;
  share.bytes.clear();
  share.samples.clear();
  int64_t images_done = 0;
  for (std::span<const int64_t> rest = window.blocks; !rest.empty();) {
    const int64_t number = table.shard_of(rest[0]);
    const int64_t end = table.blocks_of(number).end;
    const std::optional<ShardReader> shard = open(number);
    while (!rest.empty() && rest[0] < end) {
      const std::span<const int64_t> round = take_round(table, rest, end, kRoundBytes * ranks_.size());
      const Range mine = Partition(std::ssize(round), ranks_.size())[ranks_.rank()];
      read_blocks(shard, round.subspan(mine.begin, mine.size()));
      replace_damaged(window.epoch, !shard);
      exchange(window, images_done + images_in(round.first(mine.begin)), wanted, share);
      images_done += images_in(round);
      beat();
    }
  }
  std::ranges::sort(share.samples, {}, &Header::position);
}

void WindowReader::read_blocks(const std::optional<ShardReader>& shard, std::span<const int64_t> blocks) {
  if (shard) {
    shard->read(blocks, contents_);
    if (!shard->last_read_was_collective()) collective_ = false;
    for (const int64_t block : blocks) bytes_read_ += dataset_.blocks.bytes_of(block).size();
    return;
  }
  contents_.samples.clear();
  for (const int64_t block : blocks) {
    const Range images = dataset_.blocks.images_of(block);
    for (int64_t image = images.begin; image < images.end; ++image) contents_.samples.push_back({image});
  }
}

void WindowReader::replace_damaged(int64_t epoch, bool already_logged) {
  substitutes_.clear();
  ImageNamer name(dataset_);
  for (StoredSample& sample : contents_.samples) {
    if (sample.intact) continue;
    if (on_bad_ == OnBadSample::kFail) throw Error("{} fails its checksum. {}", name(sample.image), kAdvice);
    if (!already_logged) {
      log_from_any_rank(fmt::format("warning: {} fails its checksum. Another image replaces it.", name(sample.image)));
    }
    sample = substitute(epoch, sample.image);
    sample.bytes = substitutes_.emplace_back(sample.bytes.begin(), sample.bytes.end());
  }
}

/// Depends on the image and not on who asks. A block's images all try the same blocks, so that one read serves them.
const StoredSample& WindowReader::substitute(int64_t epoch, int64_t image) {
  const BlockTable& table = dataset_.blocks;
  const Random random = Random(seed_, "substitute", epoch).fork(table.block_of(image));
  for (int attempt = 0; attempt < kSubstituteAttempts; ++attempt) {
    const int64_t block = random.below(attempt, table.blocks());
    if (block != spare_block_) {
      if (!shard_fault(dataset_, table.shard_of(block)).empty()) continue;
      ShardReader(dataset_, table.shard_of(block)).read({&block, 1}, spare_);
      spare_block_ = block;
    }
    const StoredSample& candidate = spare_.samples[random.fork(attempt).below(image, std::ssize(spare_.samples))];
    if (candidate.intact) return candidate;
  }
  throw Error("{} is damaged, and so are {} others tried in its place. {}", ImageNamer(dataset_)(image),
              kSubstituteAttempts, kRepackAdvice);
}

void WindowReader::exchange(const Window& window, int64_t first_index, Range wanted, WindowShare& share) {
  struct Parcel {
    int64_t rank;
    int64_t position;
    const StoredSample* sample;
  };
  std::vector<Parcel> parcels;
  std::vector<int64_t> sizes(ranks_.size());
  for (const StoredSample& sample : contents_.samples) {
    const int64_t position = window.position_of(first_index++);
    if (!wanted.contains(position)) continue;
    const int64_t rank = std::ranges::upper_bound(batch_ends_, position % batch_ends_.back()) - batch_ends_.begin();
    parcels.push_back({rank, position, &sample});
    sizes[rank] += static_cast<int64_t>(sizeof(Header) + sample.bytes.size());
  }
  std::vector<int64_t> cursors(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), cursors.begin(), int64_t{0});
  outgoing_.resize(cursors.back() + sizes.back());
  for (const auto& [rank, position, sample] : parcels) {
    const Header header{position, sample->label, sample->source_row, std::ssize(sample->bytes)};
    std::memcpy(&outgoing_[cursors[rank]], &header, sizeof header);
    std::memcpy(&outgoing_[cursors[rank] + sizeof header], sample->bytes.data(), header.size);
    cursors[rank] += static_cast<int64_t>(sizeof header) + header.size;
  }
  ranks_.all_to_all(outgoing_, sizes, incoming_);
  unpack(incoming_, share);
}

}  // namespace throng
