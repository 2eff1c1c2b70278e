#include "data/pack/edits/edits.hpp"

#include <xxhash.h>

#include <map>
#include <optional>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "core/text.hpp"
#include "formats/tables/csv_writer.hpp"

namespace throng::pack {
namespace {

constexpr int64_t kRowsAtOnce = 1 << 16;

}  // namespace

Edits::Edits(const std::vector<std::string>& paths, bool allows_new_classes, const Communicator& ranks)
    : ranks_(ranks), allows_new_classes_(allows_new_classes) {
  files_.keeps_zeros.resize(paths.size());
  for (int64_t file = 0; file < std::ssize(paths); ++file) {
    files_.titles.push_back("the edits " + paths[file]);
    std::optional<EditFile> table;
    ranks.agree_on_root([&] { table.emplace(paths[file]); });
    for (int64_t rows = kRowsAtOnce; rows == kRowsAtOnce; beat()) {
      MessageExchange exchange(ranks);
      rows = 0;
      ranks.agree_on_root([&] {
        for (std::optional<EditRow> row; rows < kRowsAtOnce && (row = table->next()).has_value(); ++rows) {
          add(file, *row, exchange);
        }
      });
      images_.receive(exchange.deliver());
      rows = ranks.all_reduce(rows, Reduction::kMax);
    }
  }
  ranks.broadcast(host_buffer(files_.keeps_zeros));
  own_classes_.share(ranks);
  targets_.share(ranks);
  class_rows_ = gather_rows(ranks, class_rows_);
}

void Edits::add(int64_t file, const EditRow& row, MessageExchange& exchange) {
  digest_ = XXH3_64bits_withSeed(&row.source_row, sizeof row.source_row, digest_ + static_cast<uint64_t>(row.action));
  for (const std::string_view cell : {row.image, row.own_class, row.other}) {
    digest_ = XXH3_64bits_withSeed(cell.data(), cell.size(), digest_ + file);
    files_.see(file, cell);
  }
  ImageEdit edit{.place = {file, row.line}, .source_row = row.source_row, .action = row.action};
  if (!row.own_class.empty()) edit.own_class = own_classes_.add(row.own_class, edit.place);
  if (row.action == Action::kRelabel || row.action == Action::kMerge) edit.target = targets_.add(row.other, edit.place);
  if (row.action == Action::kMerge || (row.action == Action::kDrop && row.image.empty())) {
    class_rows_.push_back({edit.own_class, edit.target});
    edit.action = Action::kKeep;  // an image that a merge names must exist, and goes with its class
  }
  if (!row.image.empty()) ImageEdits::send(edit, row.image, ranks_.size(), exchange);
}

/// Gives the missing targets the next labels, in the order of their names. Returns how many classes that makes.
int64_t Edits::add_new_classes(std::vector<int32_t>& target_labels, ClassNames& names) const {
  std::map<std::string, std::vector<int64_t>> mentions_by_name;
  for (int64_t mention = 0; mention < targets_.size(); ++mention) {
    if (target_labels[mention] != ClassMentions::kMissing) continue;
    mentions_by_name[composed(trim(unguard_cell(targets_.cell(mention))))].push_back(mention);
  }
  for (const auto& [name, mentions] : mentions_by_name) {
    for (const int64_t mention : mentions) target_labels[mention] = static_cast<int32_t>(names.count());
    names.append(name);
  }
  return std::ssize(mentions_by_name);
}

ClassEdits Edits::class_edits(const std::vector<int32_t>& own_labels, const std::vector<int32_t>& target_labels) const {
  std::vector<std::pair<int32_t, int32_t>> merges;
  std::vector<int32_t> drops;
  for (const auto& [own_class, target] : class_rows_) {
    if (own_labels[own_class] == ClassMentions::kMissing) continue;
    if (target == ImageEdit::kNoClass) {
      drops.push_back(own_labels[own_class]);
    } else {
      merges.emplace_back(own_labels[own_class], target_labels[target]);
    }
  }
  return {merges, drops};
}

Edits::Outcome Edits::apply(const Manifests& manifests, const Lookup& lookup, ClassNames& names,
                            Assignments& assignments) {
  const std::vector<int32_t> own_labels = own_classes_.find(names, lookup.is_apart, files_, lookup.is_repeat, ranks_);
  if (!lookup.may_be_missing()) {
    own_classes_.refuse_missing(own_labels, names, files_,
                                "Mend or remove the row, or check that the edits are for this set.", ranks_);
  }
  std::vector<int32_t> target_labels = targets_.find(names, lookup.is_apart, files_, lookup.is_repeat, ranks_);
  Outcome outcome;
  if (allows_new_classes_) outcome.counts.new_classes = add_new_classes(target_labels, names);
  targets_.refuse_missing(target_labels, names, files_, "Mend the row, or pass --new-classes to make such a class.",
                          ranks_);

  outcome.classes = class_edits(own_labels, target_labels);
  const EditContext context{files_, own_labels, target_labels, outcome.classes, lookup.may_be_missing()};
  const int64_t relabelled = images_.apply(manifests, context, assignments, ranks_);
  outcome.counts.relabelled_images = ranks_.all_reduce(relabelled, Reduction::kSum);
  outcome.counts.dropped_images = count_dropped(assignments, ranks_);
  outcome.counts.merged_classes = outcome.classes.merged();
  return outcome;
}

}  // namespace throng::pack
