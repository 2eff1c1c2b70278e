#include "data/pack/caption_survey.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"
#include "data/dataset.hpp"
#include "data/pack/sources/caption_table.hpp"
#include "data/pack/survey.hpp"

namespace throng::pack {
namespace {

constexpr int kArgumentsSurveyed = 4;
constexpr int64_t kSamplesSurveyed = 64;

/// What the first samples of a source show. It is empty if they took too long to read.
struct Start {
  int64_t samples = 0;
  int64_t captions = 0;
  CaptionFaults faults;
  std::string example;
};

Start read_start(const Job& job, const Source& source) {
  Start start;
  std::string reading;
  const auto take = [&](RawSample&& sample) {
    ++start.samples;
    start.faults.count(sample.problem);
    if (!sample.caption.empty() && start.captions++ == 0) start.example = sample.caption;
  };
  return read_first_names(job, source, kSamplesSurveyed, reading, take) ? start : Start();
}

/// Whether a folder's files include a .txt file. It stops at the first.
bool has_caption_files(const Source& folder) {
  return any_file(folder.location, [](const std::string& name) { return is_caption_file(name); });
}

void require_captions(const Job& job, const Source& source) {
  const Start start = read_start(job, source);
  if (start.samples == 0 || start.faults.missing < start.samples) return;
  const std::string finding =
      fmt::format("none of the first {} images of {} has a caption", start.samples, source.shown);
  // Later images may have one, and the user has said what to do with the others.
  if (job.options.skip_bad && start.samples == kSamplesSurveyed) return log_warning("{}.", finding);
  throw InputError(
      "{}. An image's caption is in a .txt file of the same name. If a table has the captions, give that CSV file as "
      "the "
      "source, unpacked. If there are none, leave out --captions.",
      finding);
}

void warn_of_unused_captions(const Job& job, const Source& source) {
  Options options = job.options;
  options.captions = {.wanted = true, .only_obvious = true};
  std::vector<Source> sources{source};
  take_metadata_tables(options, sources);
  Start start;
  try {
    start = read_start({options, sources, job.password, job.labels, job.unused_label_files, job.ranks, 1}, sources[0]);
  } catch (const InputError&) {
    return;  // it cannot be read for captions
  }
  if (2 * start.captions <= start.samples) return;
  log_warning(
      "{} has captions, such as {}. Pass --captions to store them as captions, or --no-captions if they are none.",
      source.shown, shown_caption(start.example));
}

}  // namespace

Options settle_captions(Options options, const std::vector<Source>& sources, const Communicator& ranks) {
  const bool is_asked = options.captions.wanted;
  if (options.no_captions) return options;
  int has_captions = 0;
  ranks.agree_on_root([&] {
    const Source* with = nullptr;
    const Source* without = nullptr;
    for (const Source& source : sources) {
      const bool gives_captions = source.kind == SourceKind::kPacked ? open_dataset(source.location).has_captions
                                                                     : is_asked && source.kind != SourceKind::kRecordIo;
      const Source*& first = gives_captions ? with : without;
      if (first == nullptr) first = &source;
    }
    has_captions = with != nullptr ? 1 : 0;
    if (without == nullptr || (with == nullptr && !is_asked)) return;
    if (with == nullptr) {
      throw InputError("{} has no captions. Leave out --captions, or pack a source that has them.", without->shown);
    }
    const bool may_have_some = without->kind != SourceKind::kPacked && without->kind != SourceKind::kRecordIo;
    throw InputError(
        "{} has captions, and {} {}. Either all images of a data set have a caption or none has. {}, or pass "
        "--no-captions to pack the images alone.",
        with->shown, without->shown, may_have_some ? "is read without" : "has none",
        may_have_some ? "Pass --captions to read its captions too" : "Leave it out");
  });
  options.captions.wanted = ranks.all_reduce(has_captions, Reduction::kMax) > 0;
  return options;
}

void take_metadata_tables(const Options& options, std::vector<Source>& sources) {
  CaptionOptions obvious = options.captions;
  obvious.only_obvious = true;
  for (Source& source : sources) {
    const Path table = Path(source.location) / "metadata.csv";
    std::error_code ignored;
    if (source.kind != SourceKind::kFolder || !std::filesystem::exists(table, ignored)) continue;
    try {
      find_caption_table(table, options.lists, obvious);
    } catch (const InputError&) {
      // Then the captions may be in .txt files. If there are none, the table's own fault is the better message.
      if (options.captions.only_obvious || has_caption_files(source)) continue;
    }
    source = {
        .kind = SourceKind::kList, .location = table.string(), .argument = source.argument, .shown = table.string()};
  }
}

void survey_captions(const Job& job) {
  const Options& options = job.options;
  const bool says_what_to_read = options.no_captions || job.labels.kind() != LabelRule::Kind::kAuto ||
                                 !options.lists.label_column.empty() || !options.lists.columns.empty();
  for (int argument = 0; argument < kArgumentsSurveyed; ++argument) {
    const auto first = std::ranges::find(job.sources, argument, &Source::argument);
    if (first == job.sources.end() || first->kind == SourceKind::kCommand || first->kind == SourceKind::kPacked ||
        first->kind == SourceKind::kRecordIo) {
      continue;
    }
    if (options.captions.wanted) {
      require_captions(job, *first);
    } else if (!says_what_to_read) {
      warn_of_unused_captions(job, *first);
    }
  }
}

}  // namespace throng::pack
