#include "data/pack/saved_work.hpp"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>

#include "comm/gather.hpp"
#include "core/files.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "data/pack/messages.hpp"

namespace throng::pack {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Removed, classes, images)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EditCounts, dropped_images, relabelled_images, merged_classes, dropped_classes,
                                   new_classes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CaptionFaults, missing, empty, overlong, not_utf8)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counts, skipped, bad_captions, shared_classes, unclustered_images, edits, too_rare,
                                   cut)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Spread, classes, images, least, median, most, single_image_classes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Saved, images, shards)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Written, counts, spread, saved, fingerprints, stamp_sums)

namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::string_view kStateName = "pack.json";
/// Raise it whenever a scratch file's layout or meaning changes.
constexpr int kScratchVersion = 3;

std::string program_digest() { return fmt::format("{}/{}", program_version(), kScratchVersion); }

template <class... Values>
uint64_t digest(uint64_t seed, const Values&... values) {
  const std::string text = fmt::format("{}", std::tie(values...));
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

/// Hashes every option that affects the data sets. The password does not, and so leaves no trace here.
uint64_t digest_of(const Options& options) {
  const ClassOptions& classes = options.classes;
  // Work without captions has the digest that it had before there were any, so that it can still be resumed.
  const CaptionOptions& captions = options.captions;
  const uint64_t seed =
      captions.wanted ? digest(0, captions.column, captions.image_column, int{captions.separator}, captions.encoding)
                      : 0;
  return digest(seed, options.skip_bad, classes.apart, classes.min_images, classes.max_images, classes.max_classes,
                options.new_classes, options.labels.empty(), classes.holdout, classes.seed,
                real_path(options.holdout_out), real_path(options.lists.root), options.lists.label_column,
                options.lists.columns, options.label_from, options.landmark_columns, options.max_side, options.quality,
                options.shard_bytes, options.landmarks.empty() ? 0 : file_stamp(options.landmarks));
}

/// A command's text is left out, since guesses at a token in it could be tried against the digest. Its output, and the
/// files of a folder or a list, are compared with their bookmarks' stamps instead.
uint64_t digest_of(const std::vector<Source>& sources) {
  uint64_t all = 0;
  for (const Source& source : sources) {
    all = digest(all, static_cast<int>(source.kind), source.argument, source.parts);
    if (source.kind == SourceKind::kCommand) continue;
    const Path path = source.location;
    all = digest(all, real_path(path), source_stem(path));
    if (source.kind == SourceKind::kPacked) {
      const DatasetInfo dataset = read_index(path);
      all = digest(all, file_stamp(path / kIndexName));
      for (const int64_t number : dataset.shard_numbers) all = digest(all, file_stamp(shard_path(path, number)));
      continue;
    }
    if (source.kind != SourceKind::kFolder) all = digest(all, path.filename().string(), file_stamp(path));
    if (source.kind == SourceKind::kRecordIo) all = digest(all, file_stamp(Path(path).replace_extension(".idx")));
  }
  return all;
}

void remove_state(const OutputFolder& out) {
  fs::remove(out.folder() / kProgressName);
  fs::remove(out.scratch() / kStateName);
}

}  // namespace

SavedWork::SavedWork(const Options& options, uint64_t files_digest, const std::vector<Source>& sources, Outputs outputs,
                     const Communicator& ranks)
    : outputs_(std::move(outputs)), ranks_(ranks), sources_(std::ssize(sources)) {
  std::string state;
  ranks.agree_on_root([&] {
    options_digest_ = fmt::format("{:016x}", digest_of(options));
    files_digest_ = fmt::format("{:016x}", files_digest);
    sources_digest_ = fmt::format("{:016x}", digest(digest_of(sources), options.sources.size()));
    if (fs::exists(scratch() / kStateName)) state = read_file(scratch() / kStateName, "the unfinished pack's state");
  });
  state = ranks.broadcast(std::move(state));
  if (state.empty()) {
    start_afresh("");
  } else if (const std::string obstacle = try_to_resume(state); !obstacle.empty()) {
    start_afresh(obstacle);
  } else {
    begin_attempt();
  }
}

/// Returns why the saved work cannot be used, or an empty string if it can.
std::string SavedWork::try_to_resume(const std::string& state_text) {
  json state = json::parse(state_text, nullptr, false);
  if (!state.is_object() || state.value("program", "") != program_digest()) return "is from another version of Throng";
  if (json& written = state.at("written"); written.is_object()) {
    written.at("counts").emplace("bad_captions", CaptionFaults());  // which an earlier release's state lacks
    written_ = written.get<Written>();
  }
  std::string obstacle;
  ranks_.agree_on_root([&] {
    if (state.at("files") != files_digest_) obstacle = "had other edits, labels or classes to keep";
    if (state.at("options") != options_digest_) obstacle = "had other options";
    if (state.at("sources") != sources_digest_) obstacle = "had other sources, or they have changed";
    for (size_t output = 0; obstacle.empty() && written_ && output < outputs_.size(); ++output) {
      if (!is_written(*outputs_[output], written_->fingerprints[output])) obstacle = "has lost some of its files";
    }
  });
  if (obstacle = ranks_.broadcast(obstacle); !obstacle.empty()) return obstacle;
  if (written_) {
    for (int64_t source = 0; source < sources_; ++source) {
      bookmarks_.add(
          {.task = {source, {0, kBuckets}}, .piece = Bookmark::kEnd, .stamp_sum = written_->stamp_sums[source]});
    }
    return {};
  }
  // A bookmark also covers what earlier attempts read, so none of their runs may be missing. The state gives their
  // number, except for an attempt that was cut off while reading.
  find_earlier_runs();
  const auto is_counted = [cut_off = state.at("reading_attempt").get<int64_t>()](const Run& run) {
    return run.writer.attempt != cut_off;
  };
  return state.at("runs") == std::ranges::count_if(runs_, is_counted) ? "" : "has lost some of its files";
}

void SavedWork::find_earlier_runs() {
  std::vector<Writer> writers;
  ranks_.agree_on_root([&] { writers = find_writers(scratch()); });
  writers = gather_rows(ranks_, writers);
  std::vector<Run> runs;
  Bookmarks bookmarks;
  ranks_.agree([&] {
    const Range mine = Partition(std::ssize(writers), ranks_.size())[ranks_.rank()];
    for (int64_t index = mine.begin; index < mine.end; ++index) {
      std::string notes;
      std::ranges::copy(find_runs(scratch(), writers[index], notes), std::back_inserter(runs));
      for (ByteReader in(notes, "the bookmarks"); !in.rest().empty();) bookmarks.add(in.read<Bookmark>());
    }
  });
  gather(runs, bookmarks.all());
}

void SavedWork::gather(const std::vector<Run>& own_runs, const std::vector<Bookmark>& own_bookmarks) {
  std::ranges::copy(gather_rows(ranks_, own_runs), std::back_inserter(runs_));
  for (const Bookmark& bookmark : gather_rows(ranks_, own_bookmarks)) bookmarks_.add(bookmark);
}

void SavedWork::start_afresh(const std::string& reason) {
  runs_.clear();
  bookmarks_ = {};
  written_.reset();
  ranks_.agree_on_root([&] {
    for (const OutputFolder* output : outputs_) output->refuse_contents();
    if (!reason.empty() && has_progress(*outputs_[0])) {
      log_info("The unfinished pack in {} {}. Starting from the beginning.", outputs_[0]->staging().string(), reason);
    }
    remove_state(*outputs_[0]);
    for (const OutputFolder* output : outputs_) output->clear();
  });
  begin_attempt();
}

void SavedWork::begin_attempt() {
  // The time gives each attempt a new number, so that a surviving rank of a killed job cannot write to its files.
  attempt_ = ranks_.all_reduce<int64_t>(std::chrono::system_clock::now().time_since_epoch().count(), Reduction::kMax);
  ranks_.agree_on_root([&] {
    if (!written_) {
      for (const OutputFolder* output : outputs_) output->refuse_contents();
    }
    for (const OutputFolder* output : outputs_) remove_all_but_spool(output->scratch());
    fs::create_directories(attempt_folder(scratch(), attempt_));
    write_state(true);
  });
}

void SavedWork::write_state(bool reading) const {
  const json state{{"program", program_digest()},
                   {"options", options_digest_},
                   {"files", files_digest_},
                   {"sources", sources_digest_},
                   {"reading_attempt", reading ? attempt_ : 0},
                   {"runs", runs_.size()},
                   {"written", written_ ? json(*written_) : json()}};
  write_file(scratch() / kStateName, state.dump() + "\n");
}

void SavedWork::add_runs(const std::vector<Run>& own_runs, const std::vector<Bookmark>& own_bookmarks) {
  gather(own_runs, own_bookmarks);
  ranks_.agree_on_root([&] { write_state(false); });
}

void SavedWork::record_written(Written written) {
  written_ = std::move(written);
  for (int64_t source = 0; source < sources_; ++source) written_->stamp_sums.push_back(bookmarks_.stamp_sum(source));
  std::string listing;
  ranks_.agree_on_root([&] {
    write_state(false);
    note_progress("all is written");
    append_list(listing, find_writers(scratch()));
  });
  // The spool is slow to remove. If that were left to the end, a kill could leave it beside a finished data set.
  listing = ranks_.broadcast(std::move(listing));
  ranks_.agree([&] {
    ByteReader in(listing, "the scratch files");
    const auto writers = take_list<std::vector<Writer>>(in);
    for (size_t index = ranks_.rank(); index < writers.size(); index += ranks_.size()) {
      std::error_code ignored;  // NFS keeps the files that are still open
      fs::remove(spool_file(scratch(), writers[index]), ignored);
    }
  });
}

void SavedWork::note_progress(std::string_view what) const {
  const Path own = attempt_folder(scratch(), attempt_) / fmt::format("progress-{}", ranks_.rank());
  PlainFile file(own, PlainFile::Mode::kCreate);
  file.append(as_bytes(fmt::format("attempt {}: {}\n", attempt_, what)));
  file.close();
  fs::create_directories(outputs_[0]->folder());
  fs::rename(own, outputs_[0]->folder() / kProgressName);
}

bool has_progress(const OutputFolder& out) { return fs::exists(out.folder() / kProgressName); }

void close_outputs(const Outputs& outputs) {
  for (size_t output = 1; output < outputs.size(); ++output) outputs[output]->close();
  remove_state(*outputs[0]);
  outputs[0]->close();
}

}  // namespace throng::pack
