#include "data/pack/survey.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "core/log.hpp"
#include "core/timer.hpp"
#include "data/pack/intake.hpp"
#include "data/pack/sources/landmark_rows.hpp"

namespace throng::pack {
namespace {

constexpr int kArgumentsIntroduced = 4;
constexpr int64_t kPartsCompared = 8;
constexpr int64_t kSamplesIntroduced = 64;
constexpr double kPreview_s = 10;
constexpr int64_t kBadSamplesShown = 5;

struct Enough {};

/// Gives `sink` the source's samples without their images. Returns false if `is_enough` ended that early.
/// `reading` gets how the source was understood.
bool read_names(const Job& job, const Source& source, std::string& reading, const std::function<bool()>& is_enough,
                const Sink& sink) {
  const auto takes = [&](int64_t /*piece*/) { return is_enough() ? throw Enough() : true; };
  const auto say = [&](const std::string& how) { reading += (reading.empty() ? "" : "; ") + how; };
  try {
    read_source(source,
                {takes, /*names_only=*/true, is_enough, job.password, job.options.lists, job.labels,
                 job.unused_label_files, say},
                [&](RawSample&& sample) { is_enough() ? throw Enough() : sink(std::move(sample)); });
  } catch (const Enough&) {
    return false;
  }
  return true;
}

void log_reading(const Source& source, const std::string& reading) {
  if (!reading.empty()) log_info("In {}, {}.", source.shown, reading);
}

std::string reading_of(const Job& job, const Source& source) {
  std::string reading;
  int64_t samples = 0;
  const auto count = [&](RawSample&& /*sample*/) { ++samples; };
  read_names(job, source, reading, [&] { return samples >= kSamplesIntroduced; }, count);
  return reading;
}

/// `parts` are the sources that one argument stands for. Some of them are compared with the first.
void introduce_argument(const Job& job, std::span<const Source> parts) {
  const std::string first = reading_of(job, parts.front());
  log_reading(parts.front(), first);
  for (int64_t i = std::ssize(parts) - 1; i > 0; i -= ceil_div(std::ssize(parts), kPartsCompared)) {
    const std::string other = reading_of(job, parts[i]);
    if (other == first || other.empty() || first.empty()) continue;
    return log_warning("{} is read otherwise, so one class may get two names: {}.", parts[i].shown, other);
  }
}

void warn_of_unused_options(const Job& job) {
  const ListOptions& lists = job.options.lists;
  const auto has_columns = [](const Source& one) {
    return one.kind == SourceKind::kList || one.kind == SourceKind::kParquet;
  };
  if ((lists.label_column.empty() && lists.columns.empty()) || std::ranges::any_of(job.sources, has_columns)) return;
  log_warning("no source has columns, so {} is not used. For a key in .json files, pass --label-from json:KEY.",
              lists.columns.empty() ? "--label-column" : "--columns");
}

void introduce_landmarks(const Options& options) {
  if (!options.landmarks.empty()) log_line(LandmarkRows(options.landmarks, options.landmark_columns).reading());
}

/// The labels that a preview has seen, in the form in which the spool would list them.
class SeenLabels {
 public:
  explicit SeenLabels(const Job& job) : job_(job) {}

  void add(int64_t source, const RawSample& sample) {
    const Options& options = job_.options;
    const std::string key = class_key(options.classes, static_cast<int>(options.sources.size()),
                                      job_.sources[source].argument, sample.label, sample.label_is_folder);
    const auto [entry, is_new] = numbers_.emplace(key, numbers_.size());
    if (is_new) {
      manifest_.class_keys.push_back(key);
      first_names_.push_back(stored_name(job_.sources, source, sample.name));
    }
    manifest_.classes.push_back(entry->second);
  }

  bool empty() const { return numbers_.empty(); }

  void summarise(Preview& preview) const {
    const Communicator alone = Communicator::self();
    const ClassTable table([this](const auto& visit) { visit(manifest_); }, job_.options.classes,
                           static_cast<int>(job_.options.sources.size()), alone);
    const std::vector<Destination> destinations = table.destinations(manifest_.class_keys);
    std::vector<Example> kept;
    for (int64_t key = 0; key < first_names_.size(); ++key) {
      const auto [output, label] = destinations[key];
      if (output >= 0) {
        kept.push_back({std::string(first_names_[key]), std::string(table.classes().own_names[output][label])});
      }
    }
    preview.spread = table.classes().spread;
    preview.examples = choose_examples({kept.front(), kept[kept.size() / 2], kept.back()});
  }

 private:
  const Job& job_;
  Manifest manifest_;
  std::unordered_map<std::string, int32_t> numbers_;  ///< by class key
  StringTable first_names_;                           ///< [class keys] the name of the first image of each
};

}  // namespace

void introduce_sources(const Job& job) {
  for (int argument = 0; argument < kArgumentsIntroduced; ++argument) {
    const std::span<const Source> parts = std::ranges::equal_range(job.sources, argument, {}, &Source::argument);
    if (!parts.empty() && std::ranges::count(parts, SourceKind::kCommand, &Source::kind) == 0) {
      introduce_argument(job, parts);
    }
  }
  warn_of_unused_options(job);
  introduce_landmarks(job.options);
}

Preview preview_sources(const Job& job) {
  introduce_sources(job);
  const Stopwatch clock;
  Preview preview{.is_whole = true};
  SeenLabels labels(job);
  for (int64_t number = 0; number < std::ssize(job.sources) && preview.is_whole; ++number) {
    const Source& source = job.sources[number];
    const auto take = [&](RawSample&& sample) {
      if (sample.problem.empty()) return labels.add(number, sample);
      if (++preview.bad_samples <= kBadSamplesShown) {
        log_info("bad: {}, {}: {}", source.shown, sample.name, sample.problem);
      }
    };
    std::string reading;
    preview.is_whole = read_names(job, source, reading, [&] { return clock.seconds() > kPreview_s; }, take);
    if (number == 0 && source.kind == SourceKind::kCommand) log_reading(source, reading);
  }
  if (labels.empty())
    throw InputError("no image with a label was found{}. Check the sources and --label-from.",
                     preview.is_whole ? "" : " in the time of a dry run");
  labels.summarise(preview);
  return preview;
}

}  // namespace throng::pack
