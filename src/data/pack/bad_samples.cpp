#include "data/pack/bad_samples.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <map>
#include <optional>

#include "comm/gather.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace throng::pack {
namespace {

constexpr size_t kMostReasonsCounted = 1000;
constexpr int64_t kShownWhenAllAreBad = 100;

std::string on_one_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace_if(line, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  return line;
}

/// Where the bad samples' lines of one Manifest::Stretch lie in the spool.
struct Extent {
  Position first;
  int64_t run;  ///< an index into SpoolShare::all_runs()
  Range bytes;
};

/// Logs the first `most_shown` lines, and writes all of them to `copy` unless that is empty. Returns how often each
/// reason occurred, ignoring the details in brackets, and adds to `faults`.
std::map<std::string, int64_t> list_lines(SpoolShare& spool, std::vector<Extent> extents, int64_t most_shown,
                                          const Path& copy, CaptionFaults& faults) {
  std::ranges::sort(extents, {}, &Extent::first);
  std::optional<PlainFile> copy_file;
  if (!copy.empty() && !extents.empty()) copy_file.emplace(copy, PlainFile::Mode::kCreate);
  std::map<std::string, int64_t> reasons;
  for (const Extent& extent : extents) {
    const std::string lines = spool.reader().bad_lines(spool.all_runs()[extent.run], extent.bytes);
    if (copy_file) copy_file->append(as_bytes(lines));
    for (size_t begin = 0, end = 0; begin < lines.size(); begin = end + 1) {
      end = std::min(lines.find('\n', begin), lines.size());
      const size_t tab = std::min(lines.find('\t', begin), end - 1);
      const std::string reason = lines.substr(tab + 1, end - tab - 1);
      if (most_shown-- > 0) log_info("bad: {}: {}", lines.substr(begin, tab - begin), reason);
      faults.count(reason);
      const std::string kind = reason.substr(0, reason.find(" ("));
      if (reasons.size() < kMostReasonsCounted || reasons.contains(kind)) ++reasons[kind];
    }
  }
  if (copy_file) copy_file->sync();
  return reasons;
}

void refuse_samples(const Options& options, int64_t good, int64_t bad, const std::map<std::string, int64_t>& reasons,
                    const CaptionFaults& faults) {
  if (good == 0 && bad == 0) {
    std::vector<std::string> shown(options.sources.size());
    std::ranges::transform(options.sources, shown.begin(), shown_argument);
    throw InputError(
        "there is no image in {}. Give identity folders, their tar or zip, RecordIO, WebDataset or a list.",
        fmt::join(shown, ", "));
  }
  if (good == 0) {
    const auto& [reason, count] = *std::ranges::max_element(reasons, {}, [](const auto& one) { return one.second; });
    throw InputError("every sample is bad, and {} the same reason: {}. Mend that, and pack again.",
                     count == bad ? fmt::format("all {} for", bad) : fmt::format("{} of the {} for", count, bad),
                     reason);
  }
  if (bad > 0 && !options.skip_bad) {
    throw InputError("{} of {} samples {} bad, as listed above{}. Mend or remove them, or pass --on-bad skip.", bad,
                     good + bad, bad == 1 ? "is" : "are",
                     faults.total() > 0 ? fmt::format(" (captions: {})", faults.describe()) : "");
  }
}

}  // namespace

std::string bad_line(std::string_view name, std::string_view reason) {
  return fmt::format("{}\t{}\n", on_one_line(name), on_one_line(reason));
}

CaptionFaults sum_over_ranks(CaptionFaults faults, const Communicator& ranks) {
  for (int64_t* count : {&faults.missing, &faults.empty, &faults.overlong, &faults.not_utf8}) {
    *count = ranks.all_reduce(*count, Reduction::kSum);
  }
  return faults;
}

CaptionFaults report_bad_samples(SpoolShare& spool, const Options& options, const std::vector<Source>& sources,
                                 const Path& skipped_file, const Communicator& ranks) {
  std::vector<int64_t> images_by_argument(options.sources.size());
  std::vector<Extent> extents;
  spool.for_each_manifest([&](int64_t run, const Manifest& manifest) {
    Range bytes;
    for (const Manifest::Stretch& stretch : manifest.stretches) {
      images_by_argument[sources[stretch.first.source].argument] += stretch.images;
      bytes = {bytes.end, bytes.end + stretch.bad_line_bytes};
      if (!bytes.empty()) extents.push_back({stretch.first, run, bytes});
    }
  });
  ranks.all_reduce(host_buffer(images_by_argument), Reduction::kSum);
  extents = gather_on_root(ranks, extents);
  CaptionFaults faults;
  ranks.agree_on_root([&] {
    const int64_t good = sum_of(spool.all_runs(), &RunHeader::images);
    const int64_t most_shown = good > 0 ? std::numeric_limits<int64_t>::max() : kShownWhenAllAreBad;
    const std::map<std::string, int64_t> reasons =
        list_lines(spool, std::move(extents), most_shown, options.skip_bad ? skipped_file : Path(), faults);
    refuse_samples(options, good, sum_of(spool.all_runs(), &RunHeader::bad_samples), reasons, faults);
  });
  for (size_t argument = 0; argument < images_by_argument.size(); ++argument) {
    if (images_by_argument[argument] == 0) log_warning("{} gave no image.", shown_argument(options.sources[argument]));
  }
  return sum_over_ranks(faults, ranks);
}

}  // namespace throng::pack
