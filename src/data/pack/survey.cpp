#include "data/pack/survey.hpp"

#include <algorithm>
#include <span>
#include <unordered_set>
#include <utility>

#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/timer.hpp"
#include "data/pack/bad_samples.hpp"
#include "data/pack/caption_survey.hpp"
#include "data/pack/intake.hpp"
#include "data/pack/messages.hpp"
#include "data/pack/sources/landmark_rows.hpp"

namespace throng::pack {
namespace {

constexpr int kArgumentsIntroduced = 4;
constexpr int64_t kPartsCompared = 8;
constexpr int64_t kSamplesIntroduced = 64;
constexpr double kPreview_s = 10;
constexpr double kFirstCaptions_s = 1;
constexpr int64_t kBadSamplesShown = 5;
constexpr int64_t kImagesInManifest = 1 << 16;

struct Enough {};

void log_reading(const Source& source, const std::string& reading) {
  if (!reading.empty()) log_info("In {}, {}.", source.shown, reading);
}

std::string reading_of(const Job& job, const Source& source) {
  std::string reading;
  read_first_names(job, source, kSamplesIntroduced, reading, [](RawSample&& /*sample*/) {});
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
  if (std::ranges::any_of(job.sources, has_columns)) return;
  if (const CaptionOptions& captions = job.options.captions;
      !captions.column.empty() || !captions.image_column.empty() || captions.separator != 0) {
    log_warning("no source has columns, so --caption-column, --image-column and --separator are not used.");
  }
  if (lists.label_column.empty() && lists.columns.empty()) return;
  log_warning("no source has columns, so {} is not used. For a key in .json files, pass --label-from json:KEY.",
              lists.columns.empty() ? "--label-column" : "--columns");
}

void introduce_landmarks(const Options& options) {
  if (!options.landmarks.empty()) log_line(LandmarkRows(options.landmarks, options.landmark_columns).reading());
}

/// This rank's share of the sources' names and labels, in the form in which the spool would list them.
class Listing {
 public:
  /// Collective. It stops after kPreview_s, unless the options refer to names. Only a preview shows bad samples.
  Listing(const Job& job, bool is_preview) : job_(job), naming_(job.options, job.sources), is_preview_(is_preview) {
    const Communicator& ranks = job.ranks;
    ranks.agree([&] {
      for (const Task& task : deal_tasks(job.sources, {}, ranks.rank(), ranks.size())) {
        if (is_whole_) read(task);
      }
    });
    manifests_.push_back(builder_.take());
    manifests_.resize(ranks.all_reduce(std::ssize(manifests_), Reduction::kMax));
    images_ = ranks.all_reduce(images_, Reduction::kSum);
    bad_samples_ = ranks.all_reduce(bad_samples_, Reduction::kSum);
    bad_captions_ = sum_over_ranks(bad_captions_, ranks);
  }

  int64_t images() const { return images_; }
  int64_t bad_samples() const { return bad_samples_; }
  const CaptionFaults& bad_captions() const { return bad_captions_; }
  /// The first that this rank has met.
  const std::vector<CaptionExample>& caption_examples() const { return caption_examples_; }
  bool is_whole() const { return is_whole_; }

  Manifests manifests() const {
    return [this](const auto& visit) {
      for (int64_t turn = 0; turn < std::ssize(manifests_); ++turn, beat()) visit(turn, manifests_[turn]);
    };
  }

  /// Collective. The first images of the first, the middle and the last class that some rank has met and that is kept.
  std::vector<Example> examples(const Selection& selection) const {
    const Communicator& ranks = job_.ranks;
    std::vector<std::pair<Assignment, std::string_view>> firsts;
    std::unordered_set<int64_t> seen;
    manifests()([&](int64_t turn, const Manifest& manifest) {
      for (int64_t i = 0; i < manifest.names.size(); ++i) {
        const Assignment& image = selection.assignments[turn][i];
        if (image.is_kept() && seen.insert(int64_t{image.label} * kMaxOutputs + image.output).second) {
          firsts.emplace_back(image, manifest.names[i]);
        }
      }
    });
    const int teller = ranks.all_reduce(firsts.empty() ? ranks.size() : ranks.rank(), Reduction::kMin);
    if (firsts.empty()) firsts.emplace_back();
    std::vector<Example> candidates;
    for (const auto& [own_image, name] : {firsts.front(), firsts[firsts.size() / 2], firsts.back()}) {
      const std::string told = ranks.broadcast(with_header(own_image, name), teller);
      const auto image = front_value<Assignment>(told);
      candidates.push_back({told.substr(sizeof image), selection.class_names[image.output].name(image.label)});
    }
    return choose_examples(candidates);
  }

 private:
  void read(const Task& task) {
    const Source& source = job_.sources[task.source];
    Position position{task.source, -1, 0};
    const auto take = [&](RawSample&& sample) {
      if (sample.piece != position.piece) position = {task.source, sample.piece, 0};
      add(position, sample);
      ++position.sample;
      beat();
    };
    const auto is_enough = [this] { return !job_.options.refers_to_names() && clock_.seconds() > kPreview_s; };
    std::string reading;
    is_whole_ = read_names(job_, source, task.buckets, reading, is_enough, take);
    if (task.source == 0 && source.kind == SourceKind::kCommand) log_reading(source, reading);
  }

  void add(Position position, const RawSample& sample) {
    if (!sample.problem.empty()) {
      bad_captions_.count(sample.problem);
      if (++bad_samples_ > kBadSamplesShown || !is_preview_) return;
      return log_info("bad: {}, {}: {}", job_.sources[position.source].shown, sample.name, sample.problem);
    }
    builder_.add(position, naming_.key_of(position.source, sample),
                 stored_name(job_.sources, position.source, sample.name),
                 sample.stored ? sample.stored->source_row : kNoStoredRow);
    if (!sample.caption.empty() && caption_examples_.size() < kExamples) {
      caption_examples_.push_back({stored_name(job_.sources, position.source, sample.name), sample.caption});
    }
    ++images_;
    if (builder_.images() == kImagesInManifest) manifests_.push_back(builder_.take());
  }

  const Job& job_;
  ClassNaming naming_;
  bool is_preview_;
  Stopwatch clock_;
  ManifestBuilder builder_;
  std::vector<Manifest> manifests_;
  int64_t images_ = 0;
  int64_t bad_samples_ = 0;
  CaptionFaults bad_captions_;
  std::vector<CaptionExample> caption_examples_;
  bool is_whole_ = true;
};

}  // namespace

bool read_names(const Job& job, const Source& source, Range buckets, std::string& reading,
                const std::function<bool()>& is_enough, const Sink& sink) {
  const auto takes = [&](int64_t piece) { return is_enough() ? throw Enough() : buckets.contains(bucket_of(piece)); };
  const auto say = [&](const std::string& how) { reading += (reading.empty() ? "" : "; ") + how; };
  try {
    read_source(source,
                {takes, /*names_only=*/true, is_enough, job.password, job.options.lists, job.labels,
                 job.unused_label_files, say, job.options.captions},
                [&](RawSample&& sample) { is_enough() ? throw Enough() : sink(std::move(sample)); });
  } catch (const Enough&) {
    return false;
  }
  return true;
}

bool read_first_names(const Job& job, const Source& source, int64_t count, std::string& reading, const Sink& sink) {
  const bool is_timed = job.options.captions.wanted && source.kind == SourceKind::kArchive;
  const Stopwatch clock;
  int64_t samples = 0;
  const auto is_enough = [&] { return samples >= count || (is_timed && clock.seconds() > kFirstCaptions_s); };
  const auto take = [&](RawSample&& sample) {
    ++samples;
    sink(std::move(sample));
  };
  return read_names(job, source, {0, kBuckets}, reading, is_enough, take) || samples >= count;
}

void introduce_sources(const Job& job) {
  const std::string& labels = job.options.labels;
  if (!labels.empty()) log_info("An image's class is the cluster of its row in {}.", labels);
  for (int argument = 0; argument < kArgumentsIntroduced && labels.empty(); ++argument) {
    const std::span<const Source> parts = std::ranges::equal_range(job.sources, argument, {}, &Source::argument);
    if (!parts.empty() && std::ranges::count(parts, SourceKind::kCommand, &Source::kind) == 0) {
      introduce_argument(job, parts);
    }
  }
  warn_of_unused_options(job);
  introduce_landmarks(job.options);
}

Preview preview_sources(const Job& job, Selector& selector) {
  job.ranks.agree_on_root([&] {
    survey_captions(job);
    introduce_sources(job);
  });
  const Listing listing(job, /*is_preview=*/true);
  job.ranks.agree_on_root([&] {
    if (listing.images() > 0) return;
    const std::string_view when = listing.is_whole() ? "" : " in the time of a dry run";
    if (job.options.captions.wanted) {
      throw InputError("no image with a good caption was found{}. Mend what is listed above as bad.", when);
    }
    throw InputError("no image with a label was found{}. Check the sources and --label-from.", when);
  });
  Selection selection = selector.select(listing.manifests(), listing.bad_samples(), listing.is_whole());
  selection.counts.bad_captions = listing.bad_captions();
  return {listing.images(),
          selection.source_classes,
          selection.spread,
          listing.examples(selection),
          selection.counts,
          listing.is_whole(),
          job.options.captions.wanted,
          listing.caption_examples()};
}

void check_names(const Job& job, Selector& selector) {
  const Options& options = job.options;
  const auto count = [&](SourceKind kind) { return std::ranges::count(job.sources, kind, &Source::kind); };
  // A raw source's rows are those of its good images, and only decoding shows which they are.
  const bool rows_may_shift = options.skip_bad && count(SourceKind::kPacked) < std::ssize(job.sources);
  if (!options.refers_to_names() || count(SourceKind::kCommand) > 0 || (!options.labels.empty() && rows_may_shift))
    return;
  enter_phase("checking the names");
  const Listing listing(job, /*is_preview=*/false);
  // Otherwise the pack will fail for its bad samples, and they are the better reason to give.
  if (listing.images() > 0 && (listing.bad_samples() == 0 || options.skip_bad)) {
    selector.select(listing.manifests(), listing.bad_samples());
  }
}

}  // namespace throng::pack
