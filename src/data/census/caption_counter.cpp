#include "data/census/caption_counter.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "comm/gather.hpp"
#include "core/encodings.hpp"
#include "data/census/copy_finder.hpp"
#include "data/load/stored_images.hpp"
#include "data/pack/messages.hpp"

namespace throng::census {
namespace {

constexpr size_t kCaptionsNamed = 5;
/// A little more than a message shows, so that the message can tell whether the caption goes on.
constexpr size_t kStartBytes = 64;

void offer(RepeatedCaption caption, std::vector<RepeatedCaption>& commonest) {
  const auto order = [](const RepeatedCaption& one) { return std::tuple(-one.images, std::string_view(one.start)); };
  const auto place = std::ranges::upper_bound(commonest, order(caption), {}, order);
  commonest.insert(place, std::move(caption));
  if (commonest.size() > kCaptionsNamed) commonest.pop_back();
}

/// The commonest of all ranks' captions, on rank 0.
std::vector<RepeatedCaption> gather_commonest(const std::vector<RepeatedCaption>& mine, const Communicator& ranks) {
  std::string bytes;
  for (const RepeatedCaption& caption : mine) {
    append_little_endian(bytes, caption.images);
    pack::append_list(bytes, caption.start);
  }
  const std::vector<char> all = gather_on_root(ranks, std::vector<char>(bytes.begin(), bytes.end()));
  std::vector<RepeatedCaption> commonest;
  for (ByteReader in({all.data(), all.size()}, "the commonest captions"); !in.rest().empty();) {
    offer({in.read<int64_t>(), pack::take_list<std::string>(in)}, commonest);
  }
  return commonest;
}

}  // namespace

void CaptionCounter::find_repeats(int64_t memory_bytes, const Path& scratch) {
  sorter_.emplace(ranks_, memory_bytes, scratch_file(scratch, ranks_));
}

void CaptionCounter::add(std::string_view caption) {
  ++count_;
  sizes_.add(std::ssize(caption));
  if (!sorter_) return;
  const ContentHash hash = ContentHash::of(as_bytes(caption));
  sorter_->send(hash.high % ranks_.size(), {hash.low, hash.high, 0}, {as_bytes(utf8_prefix(caption, kStartBytes))});
}

void CaptionCounter::exchange() {
  if (sorter_) sorter_->exchange();
}

Captions CaptionCounter::finish() {
  Captions captions{ranks_.all_reduce(count_, Reduction::kSum), sizes_.finish(ranks_)};
  if (sorter_) captions.repeats = count_repeats(sorter_->arrived(), captions.count);
  return captions;
}

Repeats CaptionCounter::count_repeats(RecordSorter& sorted, int64_t images) const {
  Repeats repeats;
  int64_t equal_pairs = 0;
  RepeatedCaption current;
  const auto end_caption = [&] {
    RepeatedCaption ended = std::exchange(current, {});
    if (ended.images < 2) return;
    ++repeats.captions;
    repeats.images += ended.images;
    equal_pairs += ended.images * (ended.images - 1) / 2;
    offer(std::move(ended), repeats.commonest);
  };
  ranks_.agree([&] {
    SortKey current_key{};
    sorted.drain([&](const SortKey& key, Bytes start) {
      if (key != std::exchange(current_key, key)) end_caption();
      if (current.images++ == 0) current.start = as_text(start);
    });
    end_caption();
  });
  for (int64_t* count : {&repeats.captions, &repeats.images, &equal_pairs}) {
    *count = ranks_.all_reduce(*count, Reduction::kSum);
  }
  repeats.distinct = images - repeats.images + repeats.captions;
  const double pairs = static_cast<double>(images) * static_cast<double>(images - 1) / 2;
  if (equal_pairs > 0) repeats.chance = static_cast<double>(equal_pairs) / pairs;
  repeats.commonest = gather_commonest(repeats.commonest, ranks_);
  return repeats;
}

}  // namespace throng::census
