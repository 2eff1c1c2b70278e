#include "objective/stored_names.hpp"

#include <malloc.h>

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "weights/model_file.hpp"

namespace throng {
namespace {

constexpr const char* kClassNames = "head/names";
constexpr const char* kClassSets = "class_sets";
constexpr int64_t kNamesReadTogether = 1 << 16;

/// Visits the names of `labels`. A zero byte, which would end a stored name, becomes a space.
void visit_names(const TrainingSet& set, Range labels, const StoredNames::Visit& visit) {
  for (const Range some : chunks(labels, kNamesReadTogether)) {
    StringTable names = class_names(set, some);
    std::ranges::replace(names.bytes, '\0', ' ');
    for (int64_t index = 0; index < some.size(); ++index) visit(some.begin + index, names[index]);
  }
}

}  // namespace

OwnNames::OwnNames(const TrainingSet& set, Range labels, const Communicator& ranks) {
  names_.offsets.reserve(labels.size() + 1);
  for (const Range some : chunks({0, set.classes}, kNamesReadTogether)) {
    std::string slab;
    ranks.agree_on_root([&] {
      visit_names(set, some, [&](int64_t /*label*/, std::string_view name) { slab.append(name).push_back('\0'); });
    });
    slab = ranks.broadcast(std::move(slab));
    std::string_view rest = slab;
    for (int64_t label = some.begin; label < std::min(some.end, labels.end); ++label) {
      const size_t bytes = rest.find('\0') + 1;
      if (labels.contains(label)) names_.push_back(rest.substr(0, bytes));
      rest.remove_prefix(bytes);
    }
  }
  names_.bytes.shrink_to_fit();
  malloc_trim(0);  // what the names have outgrown may lie in the heap, and would count towards the run's peak
  const std::vector<int64_t> bytes = ranks.all_gather<int64_t>(std::ssize(names_.bytes));
  first_byte_ = std::accumulate(bytes.begin(), bytes.begin() + ranks.rank(), int64_t{0});
  total_bytes_ = std::accumulate(bytes.begin(), bytes.end(), int64_t{0});
  for (const TrainingSet::Part& part : set.parts) {
    sets_.push_back({{"name", part.name}, {"fingerprint", part.dataset.fingerprint}, {"prefix", part.class_prefix}});
  }
}

void OwnNames::save(CheckpointWriter& writer, nlohmann::json& header) const {
  const auto fill = [this](Range bytes, Buffer slab) {
    names_.bytes.copy(slab.as<char>(), bytes.size(), bytes.begin - first_byte_);
  };
  const Range mine = Range{0, std::ssize(names_.bytes)}.shifted(first_byte_);
  writer.add({kClassNames, DType::kUInt8, {total_bytes_}, mine, fill});
  header[kClassSets] = sets_;
}

std::optional<StoredNames> StoredNames::find(const CheckpointReader& checkpoint, std::vector<std::string> folders) {
  StoredNames names(checkpoint);
  if (checkpoint.has(kClassNames)) {
    for (const nlohmann::json& set : checkpoint.header().at(kClassSets)) {
      names.sets_.push_back({set.at("name"), set.at("fingerprint"), set.at("prefix")});
    }
    return names;
  }
  folders.push_back(stored_deck(checkpoint).data.train.front());
  const std::string fingerprint = checkpoint.header().at("data").at("fingerprint");
  for (const std::string& folder : folders) {
    if (folder.empty() || !is_dataset(folder)) continue;
    DatasetInfo dataset = open_dataset(folder);
    if (dataset.fingerprint != fingerprint) continue;
    check_class_names(folder);
    names.trained_on_ = training_set_of(std::move(dataset));
    names.sets_.push_back({names.trained_on_->parts.front().name, fingerprint, ""});
    return names;
  }
  return std::nullopt;
}

void StoredNames::for_each(const Visit& visit) const {
  const int64_t classes = checkpoint_->header().at("data").at("classes");
  if (trained_on_) return visit_names(*trained_on_, {0, classes}, visit);
  int64_t label = 0;
  std::string name;  // which may span two slabs
  const auto take = [&](Range /*bytes*/, Buffer slab) {
    for (const char byte : std::span(slab.as<char>(), slab.rows)) {
      if (byte != '\0') {
        name += byte;
        continue;
      }
      if (label < classes) visit(label, name);
      ++label;
      name.clear();
    }
  };
  checkpoint_->verify(kClassNames, checkpoint_->read(kClassNames, {0, checkpoint_->shape(kClassNames).at(0)}, take));
  require(label == classes, "a checkpoint must have a name for each class");
}

}  // namespace throng
