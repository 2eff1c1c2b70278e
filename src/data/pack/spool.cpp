#include "data/pack/spool.hpp"

#include <sys/resource.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "data/pack/messages.hpp"

namespace throng::pack {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kAttemptPrefix = "attempt-";
constexpr std::string_view kFilePrefix = "runs-";
/// An image's overhead in memory while its shard is written. Changing it changes where the shards are cut.
constexpr int64_t kSampleWeight = 384;
/// An image's overhead in memory while its run is collected.
constexpr int64_t kWaitingSampleBytes = 64;
constexpr int64_t kWriteBytes = 4 * kMiB;
constexpr int64_t kBytesBetweenMarks = 256 * kKiB;

/// Precedes each image's name and bytes in a run.
struct RecordHeader {
  uint64_t key;
  uint32_t arrival;
  uint32_t name_size;
  uint32_t size;
  uint32_t checksum;

  uint32_t checksum_of(std::string_view body) const {
    return static_cast<uint32_t>(XXH3_64bits_withSeed(body.data(), body.size(), key + arrival + name_size));
  }
};

uint64_t checksum_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string seal_of(const RunHeader& header, std::string_view note) {
  return with_header(checksum_of(with_header(header, note)));
}

/// The numbers of those entries of `folder` that are named `prefix` and a number, in ascending order.
std::vector<int64_t> numbered_entries(const Path& folder, std::string_view prefix) {
  std::vector<int64_t> numbers;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(prefix)) numbers.push_back(std::strtoll(name.c_str() + prefix.size(), nullptr, 10));
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace

int64_t sum_of(const std::vector<Run>& runs, int64_t RunHeader::* field) {
  int64_t sum = 0;
  for (const Run& run : runs) sum += run.header.*field;
  return sum;
}

void append_caption(std::string& image, std::string_view caption) {
  append_little_endian(image.append(caption), static_cast<uint32_t>(caption.size()));
}

std::string_view take_caption(Bytes& bytes) {
  const auto size = front_value<uint32_t>(as_text(bytes.last(sizeof(uint32_t))));
  const Bytes tail = bytes.last(size + sizeof size);
  bytes = bytes.first(bytes.size() - tail.size());
  return as_text(tail.first(size));
}

Path attempt_folder(const Path& scratch, int64_t attempt) {
  return scratch / fmt::format("{}{}", kAttemptPrefix, attempt);
}

Path spool_file(const Path& scratch, Writer writer) {
  return attempt_folder(scratch, writer.attempt) / fmt::format("{}{}", kFilePrefix, writer.rank);
}

std::vector<Writer> find_writers(const Path& scratch) {
  std::vector<Writer> writers;
  for (const int64_t attempt : numbered_entries(scratch, kAttemptPrefix)) {
    for (const int64_t rank : numbered_entries(attempt_folder(scratch, attempt), kFilePrefix)) {
      writers.push_back({attempt, rank});
    }
  }
  return writers;
}

void remove_all_but_spool(const Path& scratch) {
  for (const int64_t attempt : numbered_entries(scratch, kAttemptPrefix)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(attempt_folder(scratch, attempt))) {
      std::error_code ignored;
      if (!entry.path().filename().string().starts_with(kFilePrefix)) fs::remove(entry, ignored);
    }
  }
}

RunWriter::RunWriter(const Path& scratch, Writer writer, int64_t run_bytes)
    : path_(spool_file(scratch, writer)), writer_(writer), run_bytes_(run_bytes) {
  records_.reserve(run_bytes + kWriteBytes);
}

void RunWriter::add(Position position, uint64_t key, const std::string& class_key, std::string_view name, Bytes bytes,
                    int64_t pixels, int64_t stored_row) {
  manifest_.add(position, class_key, name, stored_row);
  const int64_t offset = std::ssize(records_);
  RecordHeader record{key, static_cast<uint32_t>(header_.images++), static_cast<uint32_t>(name.size()),
                      static_cast<uint32_t>(bytes.size()), 0};
  records_.append(sizeof record, '\0').append(name).append(as_text(bytes));
  waiting_.push_back({key, {offset, std::ssize(records_)}});
  record.checksum = record.checksum_of(std::string_view(records_).substr(offset + sizeof record));
  std::memcpy(records_.data() + offset, &record, sizeof record);
  header_.weight += std::ssize(bytes) + kSampleWeight;
  header_.most_pixels = std::max(header_.most_pixels, pixels);
}

void RunWriter::add_bad(Position position, std::string_view line) {
  manifest_.add_bad(position, std::ssize(line));
  bad_lines_ += line;
  ++header_.bad_samples;
}

bool RunWriter::is_full(int64_t more_bytes) const {
  return std::ssize(records_) + std::ssize(bad_lines_) + header_.images * kWaitingSampleBytes + more_bytes >=
         run_bytes_;
}

std::vector<Manifest::Mark> RunWriter::sort_records() {
  std::ranges::sort(waiting_, {}, &Waiting::key);
  std::vector<Manifest::Mark> marks;
  int64_t offset = 0;
  for (const Waiting& one : waiting_) {
    if (marks.empty() || offset - marks.back().offset >= kBytesBetweenMarks) marks.push_back({one.key, offset});
    offset += one.bytes.size();
  }
  return marks;
}

void RunWriter::write_records() {
  std::string chunk;
  for (const Waiting& one : waiting_) {
    chunk.append(records_, one.bytes.begin, one.bytes.size());
    if (std::ssize(chunk) < kWriteBytes && &one != &waiting_.back()) continue;
    file_->append(as_bytes(chunk));
    chunk.clear();
  }
}

void RunWriter::seal(std::string_view note) {
  start_sealing(note, [] {});
  finish_sealing();
}

void RunWriter::finish_sealing() {
  if (sealing_.valid()) sealing_.get();
}

void RunWriter::start_sealing(std::string_view note, std::function<void()> when_sealed) {
  finish_sealing();
  if (!file_) {
    file_.emplace(path_, PlainFile::Mode::kCreate);
    sync_to_disk(path_.parent_path());
  }
  const Manifest contents = manifest_.take();
  std::string manifest;
  append_list(manifest, contents.stretches);
  append_strings(manifest, contents.class_keys);
  append_list(manifest, contents.classes);
  append_strings(manifest, contents.names);
  append_list(manifest, contents.stored_rows);
  append_list(manifest, sort_records());
  header_.record_bytes = std::ssize(records_);
  header_.bad_line_bytes = std::ssize(bad_lines_);
  header_.manifest_bytes = std::ssize(manifest);
  header_.note_bytes = std::ssize(note);
  header_.manifest_checksum = checksum_of(manifest);

  file_->append(as_bytes(with_header(header_)));
  const Run run{writer_, file_->size(), header_};
  write_records();
  file_->append(as_bytes(bad_lines_.append(manifest).append(note)));
  sealing_ = std::async(std::launch::async, [this, seal = seal_of(header_, note), done = std::move(when_sealed)] {
    // A disk may store writes in any order, so the seal is written only when all the rest is safe.
    file_->sync();
    file_->append(as_bytes(seal));
    file_->sync();
    done();
  });
  runs_.push_back(run);

  header_ = {};
  records_.clear();
  waiting_.clear();
  bad_lines_.clear();
}

std::vector<Run> find_runs(const Path& scratch, Writer writer, std::string& notes) {
  const PlainFile file(spool_file(scratch, writer));
  std::vector<Run> runs;
  for (int64_t offset = 0; offset + int64_t{sizeof(RunHeader)} <= file.size(); beat()) {
    const Run run{writer, offset + int64_t{sizeof(RunHeader)},
                  front_value<RunHeader>(file.read(offset, sizeof(RunHeader)))};
    const RunHeader& header = run.header;
    offset = run.offset;
    for (const int64_t bytes : {header.record_bytes, header.bad_line_bytes, header.manifest_bytes, header.note_bytes}) {
      if (bytes < 0 || bytes > file.size() - offset) return runs;
      offset += bytes;
    }
    const std::string note = file.read(offset - header.note_bytes, header.note_bytes);
    const std::string seal = seal_of(header, note);
    if (file.read(offset, std::ssize(seal)) != seal) break;
    offset += std::ssize(seal);
    runs.push_back(run);
    notes += note;
  }
  return runs;
}

SpoolReader::SpoolReader(Path scratch) : scratch_(std::move(scratch)) {
  // A resumed pack on one rank may open the files of a thousand ranks, which exceeds the usual soft limit.
  if (rlimit open_files{}; getrlimit(RLIMIT_NOFILE, &open_files) == 0) {
    open_files.rlim_cur = open_files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &open_files);
  }
}

const PlainFile& SpoolReader::file(const Run& run) {
  return files_.try_emplace(run.writer, spool_file(scratch_, run.writer)).first->second;
}

void SpoolReader::refuse_damage() const {
  throw Error("the scratch files of the unfinished pack are damaged. Remove {}, and pack again.",
              scratch_.parent_path().string());
}

Manifest SpoolReader::manifest(const Run& run) {
  const RunHeader& header = run.header;
  const std::string bytes =
      file(run).read(run.offset + header.record_bytes + header.bad_line_bytes, header.manifest_bytes);
  if (checksum_of(bytes) != header.manifest_checksum) refuse_damage();
  ByteReader in(bytes, "a run's manifest");
  return {take_list<std::vector<Manifest::Stretch>>(in), take_strings(in),
          take_list<std::vector<int32_t>>(in),           take_strings(in),
          take_list<std::vector<int64_t>>(in),           take_list<std::vector<Manifest::Mark>>(in)};
}

std::string SpoolReader::bad_lines(const Run& run, Range bytes) {
  return file(run).read(run.offset + run.header.record_bytes + bytes.begin, bytes.size());
}

SpoolReader::Records::Records(SpoolReader& spool, const Run& run, uint64_t first_key)
    : spool_(&spool),
      file_(&spool.file(run)),
      start_(run.offset),
      unread_(Range{0, run.header.record_bytes}.shifted(run.offset)),
      read_bytes_(std::max(run.header.record_bytes / 512, 16 * kKiB)) {
  if (first_key > 0) {
    for (const Manifest::Mark& mark : spool.manifest(run).marks) {
      if (mark.key < first_key) unread_.begin = run.offset + mark.offset;
    }
  }
  do {
    advance();
  } while (current_ && current_->key < first_key);
}

std::string_view SpoolReader::Records::take(int64_t bytes) {
  if (const int64_t left = std::ssize(buffer_) - taken_; left < bytes) {
    if (bytes - left > unread_.size()) spool_->refuse_damage();
    const int64_t more = std::min(std::max(bytes, read_bytes_) - left, unread_.size());
    buffer_.erase(buffer_.begin(), buffer_.begin() + std::exchange(taken_, 0));
    buffer_.reserve(left + more);  // exactly, where resize() would double it
    buffer_.resize(left + more);
    // One large image must not keep the buffer large.
    if (std::cmp_greater(buffer_.capacity(), std::max(bytes, read_bytes_))) buffer_.shrink_to_fit();
    file_->read(unread_.begin, std::as_writable_bytes(std::span(buffer_)).subspan(left));
    unread_.begin += more;
    // From the start, because the system caches a file in large pieces and drops only whole ones.
    file_->forget(start_, unread_.begin - start_);
  }
  taken_ += bytes;
  return {buffer_.data() + taken_ - bytes, static_cast<size_t>(bytes)};
}

void SpoolReader::Records::advance() {
  current_.reset();
  if (unread_.empty() && taken_ == std::ssize(buffer_)) return;
  const auto header = front_value<RecordHeader>(take(sizeof(RecordHeader)));
  const std::string_view body = take(int64_t{header.name_size} + header.size);
  if (header.checksum_of(body) != header.checksum) spool_->refuse_damage();
  current_ = Record{header.key, header.arrival, body.substr(0, header.name_size), body.substr(header.name_size)};
}

}  // namespace throng::pack
