#include "data/pack/pack.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "data/dataset.hpp"
#include "data/pack/bad_samples.hpp"
#include "data/pack/caption_survey.hpp"
#include "data/pack/checks.hpp"
#include "data/pack/messages.hpp"
#include "data/pack/reading.hpp"
#include "data/pack/sources/password.hpp"
#include "data/pack/survey.hpp"

namespace throng::pack {
namespace {

/// Every zip is tried now, so that a password that is wrong for the last one is not found hours later.
std::string agree_on_password(const Options& options, const std::vector<Source>& sources, const Communicator& ranks) {
  std::string password;
  if (!options.password_file.empty()) ranks.agree_on_root([&] { password = read_password(options.password_file); });
  password = ranks.broadcast(std::move(password));
  const Range mine = Partition(std::ssize(sources), ranks.size())[ranks.rank()];
  ranks.agree([&] {
    for (int64_t index = mine.begin; index < mine.end; ++index) check_password(sources[index], password);
  });
  return password;
}

/// A shard that is lost would otherwise show only after all the others have been read.
void require_packed_sources(const Options& options, const std::vector<Source>& sources, const Communicator& ranks) {
  for (const Source& source : sources) {
    if (source.kind != SourceKind::kPacked || options.skip_bad) continue;
    require_shards(open_dataset(source.location, ranks), ranks,
                   "Copy the data again, or pass --on-bad skip to pack the rest.");
  }
}

/// The RunHeader::weight of the images that are written, roughly, so that a set which is cut down gets fewer shards and
/// not smaller ones. Rare classes stay in it: a set's fingerprint depends on where its shards are cut.
int64_t weight_to_write(const std::vector<Run>& runs, const Selection& selection) {
  const int64_t images = sum_of(runs, &RunHeader::images);
  const int64_t weight = sum_of(runs, &RunHeader::weight);
  const int64_t left_out = images - selection.spread.images - selection.counts.too_rare.images;
  return weight - weight / images * left_out;
}

/// Collective. Each rank writes its part of the class names to `folder`, so that rank 0 can read one part at a time.
StringParts share_names(const StringTable& own_names, const Path& folder, const Communicator& ranks) {
  const auto file_of = [folder](int64_t rank) { return folder / fmt::format("names-{}", rank); };
  ranks.agree([&] {
    std::string bytes;
    append_strings(bytes, own_names);
    write_file(file_of(ranks.rank()), bytes);
  });
  return {ranks.size(), [file_of](int64_t rank) {
            const std::string bytes = read_file(file_of(rank), "the scratch file");
            ByteReader in(bytes, file_of(rank).string());
            return take_strings(in);
          }};
}

/// The phases of a pack. Each resumes from what earlier attempts have saved, and returns false if it was stopped.
class Phases {
 public:
  Phases(const Job& job, Selector& selector, const Outputs& outputs, SavedWork& work)
      : job_(job), selector_(selector), outputs_(outputs), work_(work) {}

  Report run() {
    if (!read() || (!work_.written() && !write())) return report_;
    stop_.reset();  // what is left is too quick to be worth stopping
    report_.counts = work_.written()->counts;
    report_.spread = work_.written()->spread;
    report_.datasets = publish(outputs_, job_.ranks);
    job_.ranks.agree_on_root([&] {
      report_.examples = read_examples(report_.datasets[0]);
      report_.caption_examples = read_caption_examples(report_.datasets[0]);
    });
    return report_;
  }

  /// Whether an error from run() means that these sources can never be packed with these options.
  bool is_checking_input() const { return is_checking_input_; }

 private:
  void begin() {
    stop_.emplace(attempt_folder(work_.scratch(), work_.attempt()) / "stop");
    writer_.emplace(outputs_, work_.attempt(), job_.ranks, job_.options.captions.wanted);
    report_.at_start = report_.at_end = {sum_of(work_.runs(), &RunHeader::images), writer_->shards_written()};
    if (work_.written()) report_.at_start = report_.at_end = work_.written()->saved;
    if (work_.runs().empty() && !work_.written()) return;
    int64_t finished = 0;
    for (int64_t source = 0; source < std::ssize(job_.sources); ++source) {
      finished += work_.bookmarks().remainders(source).empty() ? 1 : 0;
    }
    log_info("Resuming the pack in {}: {} images are read, {} of {} sources to their end, and {} shards are written.",
             outputs_[0]->staging().string(), report_.at_start.images, finished, job_.sources.size(),
             report_.at_start.shards);
  }

  bool read() {
    enter_phase("reading the sources");
    for (;;) {
      begin();
      ReadingResult result = check_files(job_, work_.bookmarks(), *stop_);
      if (!result.stopped && result.changed_source.empty()) result = read_sources(job_, work_, *stop_);
      if (!work_.written()) report_.at_end.images = sum_of(work_.runs(), &RunHeader::images);
      if (result.changed_source.empty()) return !result.stopped;
      work_.start_afresh(fmt::format("read {}, which has changed since", result.changed_source));
    }
  }

  bool write() {
    if (must_stop()) return false;
    enter_phase("numbering the classes");
    const Options& options = job_.options;
    std::optional<SpoolShare> spool(std::in_place, work_.scratch(), work_.runs(), job_.ranks);
    is_checking_input_ = true;
    const CaptionFaults bad_captions =
        report_bad_samples(*spool, options, job_.sources, outputs_[0]->staging() / kSkippedName, job_.ranks);
    Selection selection = selector_.select(spool->manifests(), sum_of(work_.runs(), &RunHeader::bad_samples));
    selection.counts.bad_captions = bad_captions;
    is_checking_input_ = false;
    if (!write_shards(*spool, std::move(selection.assignments), weight_to_write(work_.runs(), selection))) return false;
    spool.reset();  // which closes its files before they are removed
    write_indexes(selection);
    return true;
  }

  bool write_shards(SpoolShare& spool, Assignments assignments, int64_t weight) {
    enter_phase("writing shards");
    const int64_t shards = Shuffle::count_shards(weight, job_.options.shard_bytes);
    if (writer_->shards_written() == shards) return true;
    Shuffle shuffle(spool, std::move(assignments), shards, writer_->shards_written(), job_.ranks);
    for (Progress progress("writing shards", shards, writer_->shards_written()); writer_->shards_written() < shards;) {
      if (must_stop()) return false;
      writer_->write_round(shuffle, shards, weight);
      const int64_t written = report_.at_end.shards = writer_->shards_written();
      job_.ranks.agree_on_root(
          [&] { work_.note_progress(fmt::format("{} of {} shards are written", written, shards)); });
      progress.update(written);
    }
    return true;
  }

  void write_indexes(const Selection& selection) {
    int64_t most_pixels = 0;
    for (const Run& run : work_.runs()) most_pixels = std::max(most_pixels, run.header.most_pixels);
    std::vector<std::string> fingerprints;
    for (int output = 0; output < std::ssize(outputs_); ++output) {
      const Path folder = attempt_folder(outputs_[output]->scratch(), work_.attempt());
      const ClassNames& classes = selection.class_names[output];
      const StringParts names = share_names(classes.own(), folder, job_.ranks);
      fingerprints.push_back(writer_->write_index(output, classes.count(), names, most_pixels));
    }
    work_.record_written({selection.counts, selection.spread, report_.at_end, fingerprints});
  }

  bool must_stop() { return job_.ranks.all_reduce<int64_t>(stop_->is_raised() ? 1 : 0, Reduction::kMax) > 0; }

  const Job& job_;
  Selector& selector_;
  const Outputs& outputs_;
  SavedWork& work_;
  std::optional<StopFlag> stop_;
  std::optional<DatasetWriter> writer_;
  Report report_;
  bool is_checking_input_ = false;
};

}  // namespace

std::vector<Source> agree_on_sources(const Options& options, const Communicator& ranks) {
  std::string bytes;
  ranks.agree_on_root([&] {
    check_options(options);
    std::vector<Source> found = find_sources(options.sources);
    check_sources(options, found);
    if (options.captions.wanted) take_metadata_tables(options, found);
    for (const Source& source : found) {
      append_little_endian(bytes, source.kind);
      append_list(bytes, source.location);
      append_little_endian(bytes, source.argument);
      append_list(bytes, source.parts);
      append_list(bytes, source.shown);
      append_little_endian(bytes, source.size);
    }
  });
  bytes = ranks.broadcast(std::move(bytes));
  std::vector<Source> sources;
  for (ByteReader in(bytes, "the sources"); !in.rest().empty();) {
    sources.push_back({in.read<SourceKind>(), take_list<std::string>(in), in.read<int>(), take_list<std::string>(in),
                       take_list<std::string>(in), in.read<int64_t>()});
  }
  return sources;
}

Preview preview(const Options& given, const Communicator& ranks) {
  const std::vector<Source> sources = agree_on_sources(given, ranks);
  const Options options = settle_captions(given, sources, ranks);
  const std::string password = agree_on_password(options, sources, ranks);
  require_packed_sources(options, sources, ranks);
  UnusedLabelFiles unused;
  const auto preview_on = [&](const Communicator& readers) {
    Selector selector(options, sources, readers);
    return preview_sources({options, sources, password, options.label_rule(), unused, readers, 1}, selector);
  };
  if (options.refers_to_names()) return preview_on(ranks);
  Preview found;
  ranks.agree_on_root([&] { found = preview_on(Communicator::self()); });
  return found;
}

Report run(const Options& given, const Communicator& ranks, int threads) {
  const std::vector<Source> sources = agree_on_sources(given, ranks);
  const Options options = settle_captions(given, sources, ranks);
  const std::string password = agree_on_password(options, sources, ranks);
  require_packed_sources(options, sources, ranks);
  UnusedLabelFiles unused;
  const Job job{options, sources, password, options.label_rule(), unused, ranks, threads};
  ranks.agree_on_root([&] {
    survey_captions(job);
    introduce_sources(job);
  });
  unused.has_warned = ranks.all_reduce(unused.has_warned ? 1 : 0, Reduction::kMax) > 0;
  Selector selector(options, sources, ranks);
  check_names(job, selector);

  OutputFolder out(options.out, options.force, ranks);
  std::optional<OutputFolder> held_out;
  Outputs outputs{&out};
  std::optional<SavedWork> work;
  std::optional<Phases> phases;
  try {
    if (!options.holdout_out.empty()) outputs.push_back(&held_out.emplace(options.holdout_out, options.force, ranks));
    work.emplace(options, selector.digest(), sources, outputs, ranks);
    Report report = phases.emplace(job, selector, outputs, *work).run();
    if (!report.datasets.empty()) ranks.agree_on_root([&] { close_outputs(outputs); });
    return report;
  } catch (const AgreedError& error) {
    // Saved work is kept after an error such as a full disk or a mistyped command, but not if the sources must change.
    const bool is_hopeless = phases && phases->is_checking_input() && error.status() == ExitStatus::kBadInput;
    ranks.agree_on_root([&] {
      if (is_hopeless || !has_progress(out)) return close_outputs(outputs);
      for (OutputFolder* output : outputs) output->unlock();
      log_info("The work so far is kept in {}, for the same command to resume.", out.staging().string());
    });
    throw;
  }
}

}  // namespace throng::pack
