#include "data/pack/spool.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace throng::pack {
namespace {

/// A run opens with a Mark for each value of a key's leading bits, and one for its end. Shards are cut at these.
constexpr int kBucketBits = 16;
constexpr int64_t kBuckets = 1 << kBucketBits;
/// What a sample takes in memory beside its bytes, as its shard is written.
constexpr int64_t kSampleBytes = 384;

struct Mark {
  uint32_t offset;  ///< after the marks
  uint32_t samples;
};

/// Stands before each sample's name and bytes.
struct Header {
  uint64_t key;
  uint32_t name_size;
  uint32_t size;
};

/// A rank's second file has one for each sample, in the order of the first.
struct Assignment {
  Destination destination;
  int64_t row;
};

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  return std::as_bytes(std::span(values));
}

Header header_at(const std::string& records, size_t offset) {
  Header header{};
  std::memcpy(&header, records.data() + offset, sizeof header);
  return header;
}

size_t record_size(const Header& header) { return sizeof header + header.name_size + header.size; }

}  // namespace

Spool::Spool(Path scratch, const Communicator& ranks, SpoolSizes sizes)
    : scratch_(std::move(scratch)),
      ranks_(ranks),
      sizes_(sizes),
      file_(file_of("runs", ranks.rank()), PlainFile::Mode::kCreate) {
  records_.reserve(sizes.run_bytes);
}

Path Spool::file_of(const char* kind, int64_t rank) const { return scratch_ / fmt::format("{}-{}", kind, rank); }

void Spool::add(Piece piece, uint64_t key, int32_t own_class, std::string_view name, Bytes bytes) {
  const Header header{key, static_cast<uint32_t>(name.size()), static_cast<uint32_t>(bytes.size())};
  if (records_.size() + record_size(header) > static_cast<size_t>(sizes_.run_bytes)) write_run();
  if (pieces_.empty() || pieces_.back().piece != piece) pieces_.push_back({piece, 0});
  ++pieces_.back().samples;
  classes_.push_back(own_class);
  pending_.push_back({key, static_cast<uint32_t>(records_.size()), static_cast<uint32_t>(pending_.size())});
  records_.append(as_text(std::as_bytes(std::span(&header, 1)))).append(name).append(as_text(bytes));
  bytes_ += std::ssize(bytes) + kSampleBytes;
}

void Spool::write_run() {
  if (pending_.empty()) return;
  std::ranges::sort(pending_, {}, &Pending::key);
  runs_.push_back({ranks_.rank(), file_.size(), std::ssize(order_)});
  std::vector<Mark> marks(kBuckets + 1);
  for (const Pending& sample : pending_) {
    Mark& next = marks[(sample.key >> (64 - kBucketBits)) + 1];
    next.offset += record_size(header_at(records_, sample.offset));
    ++next.samples;
  }
  std::partial_sum(marks.begin(), marks.end(), marks.begin(),
                   [](Mark a, Mark b) { return Mark{a.offset + b.offset, a.samples + b.samples}; });
  file_.append(bytes_of(marks));

  std::string chunk;
  for (const Pending& sample : pending_) {
    order_.push_back(sample.index);
    chunk.append(records_, sample.offset, record_size(header_at(records_, sample.offset)));
    if (std::ssize(chunk) < 4 * kMiB && &sample != &pending_.back()) continue;
    file_.append(as_bytes(chunk));
    chunk.clear();
  }
  records_.clear();
  pending_.clear();
}

/// Each of this rank's samples' row in its output, by arrival.
std::deque<int64_t> Spool::number_rows(const std::vector<Destination>& destinations, int outputs) const {
  std::deque<int64_t> rows(classes_.size());
  for (int output = 0; output < outputs; ++output) {
    const auto kept = [&](int32_t own_class) { return destinations[own_class].output == output; };
    std::vector<PieceSize> mine;
    auto first = classes_.begin();
    for (const auto& [piece, samples] : pieces_) {
      mine.push_back({piece, std::count_if(first, first + samples, kept)});
      first += samples;
    }
    std::vector<PieceSize> all = gather_rows(ranks_, mine);
    std::ranges::sort(all, {}, &PieceSize::piece);

    int64_t row = 0;
    size_t sample = 0;
    auto own = pieces_.begin();
    for (const auto& [piece, samples] : all) {
      if (own == pieces_.end() || own->piece != piece) {
        row += samples;
        continue;
      }
      for (const size_t end = sample + own++->samples; sample < end; ++sample) {
        if (kept(classes_[sample])) rows[sample] = row++;
      }
    }
    require(own == pieces_.end(), "a rank's pieces rise");
  }
  return rows;
}

void Spool::assign(const std::vector<Destination>& destinations, int outputs) {
  write_run();
  file_.close();
  std::string().swap(records_);
  outputs_ = outputs;
  const std::deque<int64_t> rows = number_rows(destinations, outputs);
  PlainFile file(file_of("rows", ranks_.rank()), PlainFile::Mode::kCreate);
  for (size_t run = 0; run < runs_.size(); ++run) {
    const int64_t first = runs_[run].first_sample;
    const int64_t end = run + 1 < runs_.size() ? runs_[run + 1].first_sample : std::ssize(order_);
    std::vector<Assignment> assignments;
    for (int64_t i = first; i < end; ++i) {
      assignments.push_back({destinations[classes_[first + order_[i]]], rows[first + order_[i]]});
    }
    file.append(bytes_of(assignments));
  }
  file.close();
  classes_.clear();
  order_.clear();
  runs_ = gather_rows(ranks_, runs_);
  bytes_ = ranks_.all_reduce(bytes_, Reduction::kSum);
}

int64_t Spool::total_bytes() const { return bytes_; }

/// The samples of a range of buckets, from all runs.
class Spool::Shard {
 public:
  Shard(const Spool& spool, Range buckets) {
    std::optional<PlainFile> runs;
    std::optional<PlainFile> rows;
    int64_t rank = -1;
    for (const Run& run : spool.runs_) {
      if (std::exchange(rank, run.rank) != run.rank) {
        runs.emplace(spool.file_of("runs", rank));
        rows.emplace(spool.file_of("rows", rank));
      }
      read(*runs, *rows, run, buckets);
      beat();
    }
    std::ranges::sort(samples_, {}, [](const Keyed& one) { return std::tuple(one.key, one.sample.source_row); });
  }

  std::vector<SampleToStore> samples_of(int output) const {
    std::vector<SampleToStore> chosen;
    for (const Keyed& one : samples_) {
      if (one.output == output) chosen.push_back(one.sample);
    }
    return chosen;
  }

 private:
  struct Keyed {
    uint64_t key;
    int output;
    SampleToStore sample;
  };

  void read(const PlainFile& runs, const PlainFile& rows, const Run& run, Range buckets) {
    const auto mark_offset = [&](int64_t bucket) { return run.offset + bucket * int64_t{sizeof(Mark)}; };
    const auto mark = [&](int64_t bucket) {
      Mark value{};
      runs.read(mark_offset(bucket), std::as_writable_bytes(std::span(&value, 1)));
      return value;
    };
    const Mark begin = mark(buckets.begin);
    const Mark end = mark(buckets.end);
    std::string& records = records_.emplace_back(end.offset - begin.offset, '\0');
    runs.read(mark_offset(kBuckets + 1) + begin.offset, std::as_writable_bytes(std::span(records)));
    std::vector<Assignment> assignments(end.samples - begin.samples);
    rows.read((run.first_sample + begin.samples) * int64_t{sizeof(Assignment)},
              std::as_writable_bytes(std::span(assignments)));

    size_t offset = 0;
    for (const auto& [destination, row] : assignments) {
      const Header header = header_at(records, offset);
      const std::string_view body = std::string_view(records).substr(offset + sizeof header);
      samples_.push_back({header.key,
                          destination.output,
                          {as_bytes(body.substr(header.name_size, header.size)), body.substr(0, header.name_size),
                           destination.label, row}});
      offset += record_size(header);
    }
  }

  std::deque<std::string> records_;
  std::vector<Keyed> samples_;
};

void Spool::collect(const ShardVisitor& visit) const {
  const Partition shards(kBuckets, std::clamp<int64_t>(ceil_div(bytes_, sizes_.shard_bytes), 1, kBuckets));
  Progress progress("writing shards", shards.parts());
  for (int64_t number = ranks_.rank(); number < shards.parts(); number += ranks_.size()) {
    progress.update(number);
    const Shard shard(*this, shards[number]);
    for (int output = 0; output < outputs_; ++output) {
      const std::vector<SampleToStore> samples = shard.samples_of(output);
      if (!samples.empty()) visit(number, output, samples);
    }
  }
}

}  // namespace throng::pack
