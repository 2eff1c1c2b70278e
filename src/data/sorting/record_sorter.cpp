#include "data/sorting/record_sorter.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <queue>

#include "core/activity.hpp"
#include "core/partition.hpp"

namespace throng {
namespace {

/// The most runs that are merged at once. More are first merged into longer ones.
constexpr int64_t kMostRuns = 128;
constexpr int64_t kArrivalBytes = 8 * kMiB;

/// In memory, in files and in messages, a record is this and then its payload.
struct Header {
  SortKey key;
  int64_t payload_bytes;
};

int64_t payload_bytes(std::initializer_list<Bytes> parts) {
  int64_t bytes = 0;
  for (const Bytes part : parts) bytes += std::ssize(part);
  return bytes;
}

void append_record(const SortKey& key, std::initializer_list<Bytes> parts, std::string& to) {
  to += as_text(bytes_of(Header{key, payload_bytes(parts)}));
  for (const Bytes part : parts) to += as_text(part);
}

/// Removes the first record from `records`, and visits it.
void take_record(Bytes& records, const RecordSorter::Visit& visit) {
  const auto header = take_front<Header>(records);
  visit(header.key, records.first(header.payload_bytes));
  records = records.subspan(header.payload_bytes);
}

/// Reads one run of a file through a buffer.
class RunReader {
 public:
  RunReader(const PlainFile& file, Range run, int64_t buffer_bytes)
      : file_(&file), unread_(run), buffer_bytes_(buffer_bytes) {}

  /// Moves to the next record. False at the end.
  bool next() {
    if (unread_.empty() && cursor_ == buffer_.size()) return false;
    Bytes start = take(sizeof(Header));
    const auto header = take_front<Header>(start);
    key = header.key;
    payload = take(header.payload_bytes);
    return true;
  }

  SortKey key{};
  Bytes payload;

 private:
  Bytes take(size_t count) {
    if (const size_t left = buffer_.size() - cursor_; left < count) {
      const int64_t wanted = std::max<int64_t>(buffer_bytes_, count) - left;
      buffer_.erase(0, std::exchange(cursor_, 0));
      buffer_.resize(left + std::min(wanted, unread_.size()));
      file_->read(unread_.begin, std::as_writable_bytes(std::span(buffer_)).subspan(left));
      unread_.begin += buffer_.size() - left;
    }
    return as_bytes(buffer_).subspan(std::exchange(cursor_, cursor_ + count), count);
  }

  const PlainFile* file_;
  Range unread_;
  int64_t buffer_bytes_;
  std::string buffer_;
  size_t cursor_ = 0;
};

/// `offsets` are the runs' starts, and the last one's end.
void merge_runs(const PlainFile& file, std::span<const int64_t> offsets, int64_t memory_bytes,
                const RecordSorter::Visit& visit) {
  const int64_t runs = std::ssize(offsets) - 1;
  std::vector<RunReader> readers;
  readers.reserve(runs);
  const auto comes_later = [](const RunReader* a, const RunReader* b) { return a->key > b->key; };
  std::priority_queue<RunReader*, std::vector<RunReader*>, decltype(comes_later)> heads;
  for (int64_t run = 0; run < runs; ++run) {
    RunReader& reader = readers.emplace_back(file, Range{offsets[run], offsets[run + 1]}, memory_bytes / runs);
    if (reader.next()) heads.push(&reader);
  }
  while (!heads.empty()) {
    RunReader* first = heads.top();
    heads.pop();
    visit(first->key, first->payload);
    if (first->next()) heads.push(first);
    beat();
  }
}

}  // namespace

RecordSorter::RecordSorter(int64_t memory_bytes, Path scratch)
    : memory_bytes_(memory_bytes), scratch_(std::move(scratch)) {}

void RecordSorter::add(const SortKey& key, std::initializer_list<Bytes> parts) {
  // An eighth of the memory is left for the writes.
  const int64_t room = memory_bytes_ - memory_bytes_ / 8;
  const int64_t used = records_.size() + held_.size() * sizeof(Held);
  if (!held_.empty() && used + payload_bytes(parts) + int64_t{sizeof(Header) + sizeof(Held)} > room) {
    write_run(runs_, [this](const Visit& write) { drain_held(write); });
  }
  // Reserved pages take no memory until they are written, whereas a vector that grows is briefly there twice.
  if (held_.empty()) {
    records_.reserve(room);
    held_.reserve(room / (sizeof(Header) + sizeof(Held)));
  }
  held_.push_back({key, std::ssize(records_)});
  append_record(key, parts, records_);
  ++size_;
}

void RecordSorter::drain_held(const Visit& visit) {
  std::ranges::sort(held_, {}, &Held::key);
  for (const Held& held : held_) {
    Bytes record = as_bytes(records_).subspan(held.offset);
    take_record(record, visit);
  }
  std::vector<Held>().swap(held_);
  std::string().swap(records_);
}

void RecordSorter::write_run(Runs& runs, const std::function<void(const Visit&)>& produce) const {
  if (!runs.file) {
    runs.file = std::make_unique<PlainFile>(scratch_, PlainFile::Mode::kCreate);
    std::filesystem::remove(scratch_);
  }
  std::string unwritten;
  produce([&](const SortKey& key, Bytes payload) {
    append_record(key, {payload}, unwritten);
    if (std::ssize(unwritten) < memory_bytes_ / 16) return;
    runs.file->append(as_bytes(unwritten));
    unwritten.clear();
  });
  runs.file->append(as_bytes(unwritten));
  runs.offsets.push_back(runs.file->size());
}

void RecordSorter::drain(const Visit& visit) {
  size_ = 0;
  if (!runs_.file) return drain_held(visit);
  write_run(runs_, [this](const Visit& write) { drain_held(write); });
  const int64_t reading_bytes = memory_bytes_ - memory_bytes_ / 8;
  Runs runs = std::exchange(runs_, {});
  while (std::ssize(runs.offsets) - 1 > kMostRuns) {
    Runs longer;
    for (const Range group : chunks({0, std::ssize(runs.offsets) - 1}, kMostRuns)) {
      const auto offsets = std::span(runs.offsets).subspan(group.begin, group.size() + 1);
      write_run(longer, [&](const Visit& write) { merge_runs(*runs.file, offsets, reading_bytes, write); });
    }
    runs = std::move(longer);
  }
  merge_runs(*runs.file, runs.offsets, reading_bytes, visit);
}

RoutedSorter::RoutedSorter(const Communicator& ranks, int64_t memory_bytes, const Path& scratch)
    : ranks_(ranks),
      outgoing_(ranks.size()),
      arrived_(memory_bytes, fmt::format("{}.{}.{}", scratch.string(), ranks.rank(), getpid())) {}

void RoutedSorter::send(int64_t rank, const SortKey& key, std::initializer_list<Bytes> parts) {
  append_record(key, parts, outgoing_[rank]);
}

void RoutedSorter::exchange() {
  std::vector<Bytes> unsent;
  unsent.reserve(outgoing_.size());
  for (const std::string& records : outgoing_) unsent.push_back(as_bytes(records));
  const auto has_unsent = [&] { return !std::ranges::all_of(unsent, &Bytes::empty); };
  std::vector<std::byte> incoming;
  do {
    std::string sent;
    std::vector<int64_t> bytes_for;
    for (Bytes& records : unsent) {
      const Bytes before = records;
      while (!records.empty() && std::ssize(before) - std::ssize(records) < kArrivalBytes / ranks_.size()) {
        take_record(records, [](const SortKey&, Bytes) {});
      }
      bytes_for.push_back(std::ssize(before) - std::ssize(records));
      sent += as_text(before.first(bytes_for.back()));
    }
    ranks_.all_to_all(as_bytes(sent), bytes_for, incoming);
    for (Bytes records = incoming; !records.empty();) {
      take_record(records, [this](const SortKey& key, Bytes payload) { arrived_.add(key, {payload}); });
    }
  } while (ranks_.all_reduce(int64_t{has_unsent()}, Reduction::kMax) > 0);
  for (std::string& records : outgoing_) std::string().swap(records);
}

}  // namespace throng
