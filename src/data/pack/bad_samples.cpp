#include "data/pack/bad_samples.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "comm/gather.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace throng::pack {
namespace {

constexpr size_t kMostReasonsCounted = 1000;

std::string on_one_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace_if(line, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  return line;
}

}  // namespace

BadSamples::BadSamples(Path scratch, const Communicator& ranks)
    : scratch_(std::move(scratch)), ranks_(ranks), file_(file_of(ranks.rank()), PlainFile::Mode::kCreate) {}

Path BadSamples::file_of(int64_t rank) const { return scratch_ / fmt::format("bad-{}", rank); }

void BadSamples::add(Piece piece, std::string_view name, std::string_view reason) {
  if (extents_.empty() || extents_.back().piece != piece || extents_.back().bytes.size() > kMiB) {
    extents_.push_back({piece, ranks_.rank(), {file_.size(), file_.size()}});
  }
  file_.append(as_bytes(fmt::format("{}\t{}\n", on_one_line(name), on_one_line(reason))));
  extents_.back().bytes.end = file_.size();
  ++count_;
}

BadSamples::Summary BadSamples::report(int64_t most_shown, const Path& copy) {
  file_.close();
  std::vector<Extent> extents = gather_rows(ranks_, extents_);
  Summary summary{ranks_.all_reduce(count_, Reduction::kSum)};
  if (!ranks_.is_root() || summary.count == 0) return summary;

  std::ranges::stable_sort(extents, {}, &Extent::piece);
  std::optional<PlainFile> copy_file;
  if (!copy.empty()) copy_file.emplace(copy, PlainFile::Mode::kCreate);
  std::map<std::string, int64_t> reasons;
  for (const Extent& extent : extents) {
    const std::string lines = PlainFile(file_of(extent.rank)).read(extent.bytes.begin, extent.bytes.size());
    if (copy_file) copy_file->append(as_bytes(lines));
    for (size_t begin = 0; begin < lines.size(); begin = lines.find('\n', begin) + 1) {
      const size_t tab = lines.find('\t', begin);
      const std::string reason = lines.substr(tab + 1, lines.find('\n', tab) - tab - 1);
      if (most_shown-- > 0) log_info("bad: {}: {}", lines.substr(begin, tab - begin), reason);
      const std::string kind = reason.substr(0, reason.find(" ("));
      if (reasons.size() < kMostReasonsCounted || reasons.contains(kind)) ++reasons[kind];
    }
  }
  if (copy_file) copy_file->close();
  std::tie(summary.commonest_reason, summary.with_that_reason) =
      *std::ranges::max_element(reasons, {}, [](const auto& entry) { return entry.second; });
  return summary;
}

}  // namespace throng::pack
