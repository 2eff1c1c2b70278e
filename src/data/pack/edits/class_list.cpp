#include "data/pack/edits/class_list.hpp"

#include <xxhash.h>

#include <algorithm>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "data/pack/sources/labels.hpp"

namespace throng::pack {

ClassList::ClassList(const std::string& path, const Communicator& ranks)
    : ranks_(ranks), files_{{"the list of classes " + path}, {0}} {
  ranks.agree_on_root([&] {
    TableReader table(path, "the list of classes");
    table.split_only_at('\n');
    for (; table.next(); beat()) {
      const std::string& cell = table.fields()[0];
      digest_ = XXH3_64bits_withSeed(cell.data(), cell.size(), digest_);
      files_.see(0, cell);
      lines_.add(cell, {0, table.line()});
    }
    if (lines_.size() == 0) throw InputError("{} is empty. Write a class's name on each line.", files_.titles[0]);
  });
  ranks.broadcast(host_buffer(files_.keeps_zeros));
  lines_.share(ranks);
}

std::vector<int32_t> ClassList::labels(const ClassNames& names, const Lookup& lookup, const ClassEdits& edits) {
  std::vector<int32_t> labels = lines_.find(names, lookup.is_apart, files_, lookup.is_repeat, ranks_);
  const bool may_be_header = labels.size() > 1 && !named_like_labels({std::string(trim(lines_.cell(0)))}).empty();
  const bool has_header = may_be_header && labels[0] == ClassMentions::kMissing;
  if (has_header) labels[0] = 0;  // any label, so that it is not refused
  if (!lookup.may_be_missing()) {
    lines_.refuse_missing(labels, names, files_, "Mend or remove the line, which must hold one name and no more.",
                          ranks_);
  }
  if (has_header) labels.erase(labels.begin());
  std::erase(labels, ClassMentions::kMissing);
  for (int32_t& label : labels) label = edits.label_after(label);
  std::ranges::sort(labels);
  return labels;
}

}  // namespace throng::pack
