#include "data/load/sample_stream.hpp"

#include <algorithm>
#include <utility>

#include "config/deck.hpp"

namespace throng {

SampleStream::SampleStream(const Deck& deck, const StreamPlan& plan, const SampleMix& mix, int64_t index,
                           const Communicator& readers, IoQueue& io, Range mine, int64_t first_step)
    : plan_(plan),
      mix_(mix),
      index_(index),
      batch_(deck.train.batch),
      mine_(mine),
      share_bytes_(load_of(plan, mix, batch_, mine.size()).share_bytes()),
      io_(io),
      order_(plan.part->dataset.blocks, plan.seed, plan.window_bytes, first_pass(first_step)),
      reader_(plan, deck.data, readers, mine, [this](int64_t number) { return mix_.sample_of({index_, number}); }) {
  io_.run("reading", [this] { reader_.check_shards(); });
}

SampleStream::~SampleStream() {
  if (last_read_.valid()) last_read_.wait();
}

Range SampleStream::numbers_of(int64_t step) const {
  return mix_.numbers_in(index_, {step * batch_, (step + 1) * batch_});
}

/// A resumed run reads the same passes together as an unbroken one, and so replaces a damaged image alike.
int64_t SampleStream::first_pass(int64_t first_step) const {
  const int64_t pass = numbers_of(first_step).begin / plan_.pass_samples;
  return pass - pass % plan_.passes_in_window;
}

void SampleStream::prepare(int64_t step) {
  const Range numbers = numbers_of(step);
  while (!slots_.empty() && slots_.front().numbers.end <= numbers.begin) {
    idle_.splice(idle_.end(), slots_, slots_.begin());
  }
  while (!window_ends_.empty() && window_ends_.front() <= numbers.begin) window_ends_.pop_front();
  while (window_ends_.size() < 2 || window_ends_.back() < numbers.end) read_window(numbers.begin);
}

SampleStream::Sample SampleStream::wait_for(int64_t number) const {
  const Slot& slot = *std::ranges::find_if(slots_, [&](const Slot& one) { return one.numbers.contains(number); });
  slot.ready.wait();
  const WindowShare::Sample& sample = slot.share.at(number);
  return {slot.share.bytes_of(sample), plan_.part->label_of(sample.label), sample.source_row,
          slot.share.caption_of(sample)};
}

/// Queues the next window's read, unless all of it lies before `first_number` or among what a pass leaves out.
void SampleStream::read_window(int64_t first_number) {
  std::vector<Window> passes(plan_.passes_in_window);
  for (Window& pass : passes) pass = order_.next();
  const auto number_at = [&](const Window& pass, int64_t position) {
    return pass.epoch * plan_.pass_samples + std::min(position, plan_.pass_samples);
  };
  const Range wanted{std::max(first_number, number_at(passes.front(), passes.front().positions.begin)),
                     number_at(passes.back(), passes.back().positions.end)};
  if (wanted.begin >= wanted.end) return;
  window_ends_.push_back(wanted.end);
  // Where a batch spans many windows, most hold nothing for this rank. Those get no slot, or the slots would rotate
  // until each had touched a full share of memory.
  Slot* slot = has_any_of(wanted) ? &take_slot() : nullptr;
  WindowShare* share = slot != nullptr ? &slot->share : &no_samples_;
  last_read_ = io_.submit("reading",
                          [this, passes = std::move(passes), wanted, share] { reader_.read(passes, wanted, *share); });
  if (slot == nullptr) return;
  slot->numbers = wanted;
  slot->ready = last_read_;
}

/// Whether this rank gets one of these samples.
bool SampleStream::has_any_of(Range numbers) const {
  for (int64_t number = numbers.begin; number < numbers.end;) {
    const int64_t step = mix_.sample_of({index_, number}) / batch_;
    if (!mix_.numbers_in(index_, mine_.shifted(step * batch_)).intersect(numbers).empty()) return true;
    number = numbers_of(step).end;
  }
  return false;
}

SampleStream::Slot& SampleStream::take_slot() {
  // Reserving stops the vector from doubling as it grows, and pages that are never touched cost no memory.
  if (idle_.empty()) idle_.emplace_back().share.bytes.reserve(share_bytes_ + share_bytes_ / 2 + kMaxBlockBytes);
  slots_.splice(slots_.end(), idle_, idle_.begin());
  return slots_.back();
}

}  // namespace throng
