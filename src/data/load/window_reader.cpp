#include "data/load/window_reader.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/dataset.hpp"

namespace throng {
namespace {

constexpr int kSubstituteAttempts = 64;
constexpr std::string_view kAdvice =
    "Copy or pack the data again, or set data.on_bad = \"replace\" to go on without it.";

void unpack(Bytes message, WindowShare& share) {
  while (!message.empty()) {
    SampleHeader header{};
    std::memcpy(&header, message.data(), sizeof header);
    const Bytes content = message.subspan(sizeof header, header.size + header.caption_size);
    share.add(header, content);
    message = message.subspan(sizeof header + content.size());
  }
}

h5::ParallelAccess access_for(const DataSettings& settings) {
  h5::ParallelAccess access{settings.collective};
  const std::vector<std::string> words = settings.hint_words();
  for (size_t i = 0; i < words.size(); i += 2) access.hints[words[i]] = words[i + 1];
  // A rank's reads are large already, so passing them through MPI-IO's aggregators would only send each image twice.
  const bool tunes_aggregators =
      std::ranges::any_of(access.hints, [](const auto& hint) { return hint.first.find("cb_") != std::string::npos; });
  if (!tunes_aggregators) access.hints.emplace("collective_buffering", "false");
  return access;
}

}  // namespace

const WindowShare::Sample& WindowShare::at(int64_t position) const {
  const auto found = std::ranges::lower_bound(samples, position, {}, &Sample::position);
  require(found != samples.end() && found->position == position, "a rank must have received its batch's samples");
  return *found;
}

WindowReader::WindowReader(const StreamPlan& stream, const DataSettings& settings, const Communicator& ranks,
                           Range mine, RunNumber run_number)
    : dataset_(stream.part->dataset),
      ranks_(ranks.duplicate()),
      schedule_(dataset_.blocks, stream.window_bytes, ranks.size(), ranks.rank()),
      team_(ranks.split(schedule_.team())),
      exchange_(ranks),
      access_(access_for(settings)),
      on_bad_(settings.on_bad),
      seed_(stream.seed),
      pass_samples_(stream.pass_samples),
      run_number_(std::move(run_number)),
      batch_ends_(ranks.all_gather(mine.end)),
      collective_(settings.collective) {
  // Reserving stops the vector from doubling as it grows, and pages that are never touched cost no memory.
  outgoing_.reserve(kRoundBytes + kMaxBlockBytes);
  require(mine.begin == (ranks.is_root() ? 0 : batch_ends_[ranks.rank() - 1]),
          "the ranks' positions in a batch must be consecutive");
}

void WindowReader::check_shards() const {
  if (on_bad_ == OnBadSample::kFail) require_shards(dataset_, ranks_, kAdvice);
}

void WindowReader::read(std::span<const Window> passes, Range wanted, WindowShare& share) {
  share.bytes.clear();
  share.samples.clear();
  for (const ReadRound& round : schedule_.deal(passes.front())) {
    for (const ShardRead& part : round) {
      if (part.shard != shard_number_) open(part.shard);
      read_blocks(part.blocks);
      replace_damaged(passes.front().epoch, /*already_logged=*/!shard_);
      add_to_messages(passes, part.first_index, wanted);
      beat();
    }
    exchange_messages(share);
    beat();
  }
  // Closing a shard is collective too, so it must happen inside this job of the IoQueue.
  shard_.reset();
  shard_number_ = -1;
  std::ranges::sort(share.samples, {}, &WindowShare::Sample::position);
}

void WindowReader::open(int64_t shard) {
  shard_.reset();
  shard_number_ = shard;
  if (on_bad_ == OnBadSample::kReplace) {
    // The team cannot recover from a collective open that fails, so one rank first tries alone.
    const std::string fault = team_.broadcast(team_.is_root() ? shard_fault(dataset_, shard) : "");
    if (!fault.empty()) {
      if (team_.is_root()) log_from_any_rank(fmt::format("warning: {}. Other images replace them.", fault));
      return;
    }
  }
  try {
    shard_.emplace(dataset_, shard, team_, access_);
  } catch (const Error& error) {
    throw Error("{}. {}", describe_shard_fault(dataset_, shard, error), kAdvice);
  }
}

void WindowReader::read_blocks(std::span<const int64_t> blocks) {
  if (shard_) {
    shard_->read(blocks, contents_);
    if (!shard_->last_read_was_collective()) collective_ = false;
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
  substitute_captions_.clear();
  ImageNamer name(dataset_);
  for (StoredSample& sample : contents_.samples) {
    if (sample.intact) continue;
    if (on_bad_ == OnBadSample::kFail) throw Error("{} fails its checksum. {}", name(sample.image), kAdvice);
    if (!already_logged) {
      log_from_any_rank(fmt::format("warning: {} fails its checksum. Another image replaces it.", name(sample.image)));
    }
    sample = substitute(epoch, sample.image);
    sample.bytes = substitutes_.emplace_back(sample.bytes.begin(), sample.bytes.end());
    sample.caption = substitute_captions_.emplace_back(sample.caption);
  }
}

/// Picks an intact image to replace a damaged one, the same on any rank. All images of a block try the same other
/// blocks, so that one read serves them all.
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

void WindowReader::add_to_messages(std::span<const Window> passes, int64_t first_index, Range wanted) {
  struct Addressed {
    int rank;
    int64_t position;
    const StoredSample* sample;
  };
  std::vector<Addressed> addressed;
  for (const Window& pass : passes) {
    for (int64_t index = first_index; const StoredSample& sample : contents_.samples) {
      const int64_t position = pass.epoch * pass_samples_ + pass.position_of(index++);
      if (!wanted.contains(position)) continue;
      const int64_t in_batch = run_number_(position) % batch_ends_.back();
      const auto rank = std::ranges::upper_bound(batch_ends_, in_batch) - batch_ends_.begin();
      addressed.push_back({static_cast<int>(rank), position, &sample});
    }
  }
  // Each rank sends to the next rank first, so that the senders do not all start with rank 0.
  std::ranges::sort(addressed, {},
                    [&](const Addressed& one) { return std::pair(one.rank <= ranks_.rank(), one.rank); });
  for (const auto& [rank, position, sample] : addressed) {
    if (messages_.empty() || messages_.back().rank != rank) messages_.push_back({rank, {std::ssize(outgoing_), 0}});
    const SampleHeader header{position, sample->label, sample->source_row, std::ssize(sample->bytes),
                              std::ssize(sample->caption)};
    for (const Bytes part : {Bytes(std::as_bytes(std::span(&header, 1))), sample->bytes,
                             Bytes(std::as_bytes(std::span(sample->caption)))}) {
      outgoing_.insert(outgoing_.end(), part.begin(), part.end());
    }
    messages_.back().bytes.end = std::ssize(outgoing_);
  }
}

void WindowReader::exchange_messages(WindowShare& share) {
  std::vector<SparseExchange::Message> messages;
  messages.reserve(messages_.size());
  for (const auto& [rank, bytes] : messages_) {
    messages.push_back({rank, std::span(outgoing_).subspan(bytes.begin, bytes.size())});
  }
  exchange_.exchange(messages, [&](Bytes message) { unpack(message, share); });
  outgoing_.clear();
  messages_.clear();
}

}  // namespace throng
