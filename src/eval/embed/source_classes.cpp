#include "eval/embed/source_classes.hpp"

#include <algorithm>

#include "core/log.hpp"

namespace throng {

SourceClasses::SourceClasses(const ImageSources& sources)
    : sources_(sources),
      is_stated_(sources.options().label_rule().kind() != pack::LabelRule::Kind::kAuto),
      evidence_(sources.all().size(), kNoClass) {}

bool SourceClasses::see(int64_t source, const pack::RawSample& sample) {
  if (!is_stated_ && (sources_.is_single(source) || sample.label == pack::kUnlabelled)) {
    ++(sources_.is_single(source) ? singles_ : unlabelled_);
    return false;
  }
  const bool is_flat = !is_stated_ && sample.label_is_folder && sample.name.find('/') == std::string::npos;
  evidence_[source] = std::max<int64_t>(evidence_[source], is_flat ? kFlat : kClasses);
  return true;
}

void SourceClasses::settle(const Communicator& ranks, bool explains) {
  if (const int64_t count = ranks.all_reduce(singles_, Reduction::kSum); count > 0 && explains) {
    log_info("{} images have no labels, since a single file has no class.", count);
  }
  if (const int64_t count = ranks.all_reduce(unlabelled_, Reduction::kSum); count > 0 && explains) {
    log_info("{} images have no labels, since their class is \"{}\".", count, pack::kUnlabelled);
  }
  ranks.all_reduce(host_buffer(evidence_), Reduction::kMax);
  const int64_t flat = std::ranges::count(evidence_, kFlat);
  if (flat == 0) return;
  if (flat > 1 && std::ranges::count(evidence_, kClasses) == 0) {
    if (explains)
      log_info("Each of {} sources without folders is a class. If they are not, pass --label-from none.", flat);
    return;
  }
  const pack::Source& first = sources_.all()[std::ranges::find(evidence_, kFlat) - evidence_.begin()];
  std::ranges::replace(evidence_, kFlat, kNoClass);
  if (!explains) return;
  log_info(
      "The images of {}{} have no labels, since they lie in no folders that could be classes (--label-from folder "
      "labels them \"{}\").",
      first.shown, flat > 1 ? fmt::format(" and {} more sources", flat - 1) : "", pack::source_stem(first));
}

std::vector<pack::Source> SourceClasses::with_classes() const {
  std::vector<pack::Source> found;
  for (int64_t source = 0; source < std::ssize(evidence_); ++source) {
    if (has_classes(source)) found.push_back(sources_.all()[source]);
  }
  return found;
}

}  // namespace throng
