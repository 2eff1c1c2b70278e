#include "data/pack/selection.hpp"

#include <algorithm>
#include <utility>

#include "core/log.hpp"
#include "core/random.hpp"
#include "data/pack/row_order.hpp"

namespace throng::pack {
namespace {

void note_shared(const FoundClasses& found, bool has_packed_source) {
  if (found.shared == 0) return;
  if (has_packed_source && !found.doubtful_name.empty()) {
    return log_warning(
        "{} classes have one name in several sources, and are merged. One is \"{}\", so each source may have numbered "
        "its own. If they are not the same, pass --classes apart.",
        found.shared, found.doubtful_name);
  }
  log_info(
      "{} classes have one name in several sources, and are merged. If they are not the same, pass --classes apart.",
      found.shared);
}

}  // namespace

Selector::Selector(const Options& options, const std::vector<Source>& sources, const Communicator& ranks)
    : options_(options), sources_(sources), ranks_(ranks), naming_(options, sources) {
  if (!options.labels.empty()) clusters_.emplace(options.labels, ranks);
  if (!options.edits.empty()) edits_.emplace(options.edits, options.new_classes, ranks);
  if (!options.keep_classes.empty()) class_list_.emplace(options.keep_classes, ranks);
  if (clusters_ && !clusters_->has_names()) {
    log_warning("{} has no names, so only its number of rows shows that it is for this source.", options.labels);
  }
}

uint64_t Selector::digest() const {
  uint64_t all = split_mix(clusters_ ? clusters_->digest() : 0);
  all = split_mix(all + (edits_ ? edits_->digest() : 0));
  return all + (class_list_ ? class_list_->digest() : 0);
}

ClassNames Selector::name_classes(const Manifests& manifests, int64_t rows, Selection& selection) const {
  if (clusters_) {
    ClassNames names = clusters_->apply(manifests, rows, selection.assignments);
    selection.counts.unclustered_images = count_dropped(selection.assignments, ranks_);
    return names;
  }
  FoundClasses found = number_classes(manifests, naming_, selection.assignments, ranks_);
  selection.counts.shared_classes = found.shared;
  if (!is_repeat_) note_shared(found, naming_.has_stored_names());
  return std::move(found.names);
}

Selection Selector::select(const Manifests& manifests, int64_t skipped, bool is_whole) {
  Selection selection{.counts = {.skipped = skipped}};
  Assignments& assignments = selection.assignments;
  Counts& counts = selection.counts;
  std::vector<int64_t> stored_images(sources_.size());
  std::ranges::transform(sources_, stored_images.begin(),
                         [](const Source& source) { return source.kind == SourceKind::kPacked ? source.size : 0; });
  const int64_t rows = number_rows(manifests, stored_images, assignments, ranks_);
  ClassNames names = name_classes(manifests, rows, selection);
  selection.source_classes = names.count();

  const Lookup lookup{naming_.is_apart(), is_repeat_, skipped > 0};
  Edits::Outcome edited;
  if (edits_) edited = edits_->apply(manifests, lookup, names, assignments);
  std::optional<std::vector<int32_t>> listed;
  if (class_list_) listed = class_list_->labels(names, lookup, edited.classes);

  const ClassOptions cuts = is_whole ? options_.classes : ClassOptions();
  ChosenClasses chosen = choose_classes(names, cuts, listed, assignments, ranks_);
  selection.class_names = std::move(chosen.names);
  selection.spread = chosen.spread;
  counts.too_rare = chosen.too_rare;
  counts.cut = chosen.cut;
  counts.edits = edited.counts;
  if (edits_) counts.edits.dropped_classes = chosen.empty_classes - counts.edits.merged_classes;
  if (chosen.spread.images < rows || selection.class_names.size() > 1) close_row_gaps(rows, assignments, ranks_);
  is_repeat_ = true;
  return selection;
}

}  // namespace throng::pack
