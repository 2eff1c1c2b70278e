#include "data/pack/cluster_labels.hpp"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "data/pack/messages.hpp"
#include "formats/bytes/plain_file.hpp"
#include "io/hdf5_strings.hpp"

namespace throng::pack {
namespace {

constexpr int64_t kRowsAtOnce = 1 << 16;
/// The label that scikit-learn and others give a row that is in no cluster.
constexpr int64_t kNoise = -1;
constexpr int kLeastDigits = 6;
constexpr std::string_view kCure = "Give the output of `throng cluster` for the embeddings of this source.";

uint64_t hash_of(std::string_view name) { return XXH3_64bits(name.data(), name.size()); }

struct Question {
  int64_t row;
  uint64_t name_hash;
};

struct Answer {
  int32_t label;
  int32_t has_other_name;
};

h5::Dataset open_labels(const h5::File& file) {
  const std::string path = file.path().string();
  if (!file.has_dataset("labels")) throw InputError("--labels {} has no array \"labels\". {}", path, kCure);
  if (file.has_dataset("embeddings") && !file.has_dataset("centroids")) {
    throw InputError("--labels {} holds embeddings, and no clusters. {}", path, kCure);
  }
  h5::Dataset labels = file.dataset("labels");
  labels.require_known_filters();
  const bool is_whole =
      !h5::holds_strings(labels) &&
      (labels.type() == DType::kInt64 || labels.type() == DType::kInt32 || labels.type() == DType::kUInt8);
  if (labels.shape().empty() || labels.columns() != 1 || !is_whole) {
    throw InputError("the labels of {} are not one whole number for each row. {}", path, kCure);
  }
  return labels;
}

}  // namespace

ClusterLabels::ClusterLabels(Path path, const Communicator& ranks) : path_(std::move(path)), ranks_(ranks) {
  ranks.agree([&] {
    std::error_code ignored;
    if (!std::filesystem::exists(path_, ignored))
      throw InputError("--labels {} does not exist. Check the path.", path_.string());
    try {
      if (!h5::File::is_hdf5(path_)) throw InputError("--labels {} is no HDF5 file. {}", path_.string(), kCure);
      read();
    } catch (const Error& error) {
      if (error.status() == ExitStatus::kBadInput) throw;
      throw InputError("--labels {} cannot be read: {}. {}", path_.string(), error.what(), kCure);
    }
  });
  clusters_ = ranks.all_reduce(clusters_, Reduction::kMax);
  digest_ = file_stamp(path_);
}

void ClusterLabels::read() {
  const h5::File file = h5::File::open(path_);
  const h5::Dataset labels = open_labels(file);
  rows_ = labels.rows();
  has_names_ = file.has_dataset("names");
  if (has_names_) {
    const h5::Dataset names = file.dataset("names");
    if (!h5::holds_strings(names) || names.shape() != std::vector{rows_}) {
      throw InputError("the names of {} are not one string for each of its {} labels. {}", path_.string(), rows_,
                       kCure);
    }
  }
  const int64_t limit =
      std::min<int64_t>(file.has_dataset("centroids") ? file.dataset("centroids").rows() : rows_, INT32_MAX);
  for (const Range rows : chunks(Partition(rows_, ranks_.size())[ranks_.rank()], kRowsAtOnce)) {
    std::vector<int64_t> values(rows.size());
    labels.read(rows, host_buffer(values));
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (values[i] < kNoise || values[i] >= limit) {
        throw InputError(
            "row {} of {} has the label {}. Number the clusters from 0 to {}, with -1 for an image to leave out.",
            rows.begin + i, path_.string(), values[i], limit - 1);
      }
      labels_.push_back(static_cast<int32_t>(values[i]));
      clusters_ = std::max(clusters_, values[i] + 1);
    }
    beat();
    if (!has_names_) continue;
    for (const std::string& name : h5::read_strings(file.dataset("names"), rows, "its names")) {
      name_hashes_.push_back(hash_of(name));
    }
  }
}

ClassNames ClusterLabels::apply(const Manifests& manifests, int64_t rows, Assignments& assignments) const {
  ranks_.agree_on_root([&] {
    if (rows == rows_) return;
    throw InputError("--labels {} has {} rows, and the source has {} images. {}{}", path_.string(), rows_, rows, kCure,
                     rows > rows_
                         ? " If `embed` left out bad images, pass --on-bad skip, and no --dry-run, which cannot "
                           "tell them."
                         : "");
  });
  const Partition owners(rows_, ranks_.size());
  std::pair<int64_t, std::string> first_wrong{INT64_MAX, {}};  // a row, and the name of its image
  int64_t wrong = 0;
  manifests([&](int64_t turn, const Manifest& manifest) {
    std::vector<Assignment>& images = assignments[turn];
    MessageExchange exchange(ranks_);
    for (int64_t i = 0; i < std::ssize(images); ++i) {
      exchange.add_value(owners.owner(images[i].row), Question{images[i].row, hash_of(manifest.names[i])});
    }
    std::vector<Answer> answers;
    for (const auto& [row, name_hash] : exchange.deliver_values<Question>()) {
      const int64_t index = row - owners[ranks_.rank()].begin;
      answers.push_back({labels_[index], has_names_ && name_hashes_[index] != name_hash ? 1 : 0});
    }
    answers = exchange.reply(answers);
    for (int64_t i = 0; i < std::ssize(images); ++i) {
      images[i].label = answers[i].label;
      if (answers[i].label == kNoise) images[i].output = Assignment::kDropped;
      wrong += answers[i].has_other_name;
      if (answers[i].has_other_name != 0 && images[i].row < first_wrong.first) {
        first_wrong = {images[i].row, std::string(manifest.names[i])};
      }
    }
  });
  wrong = ranks_.all_reduce(wrong, Reduction::kSum);
  if (wrong > 0) refuse_other_names(first_wrong.first, first_wrong.second, wrong);

  const int digits = std::max(kLeastDigits, static_cast<int>(std::to_string(clusters_ - 1).size()));
  const Range mine = Partition(clusters_, ranks_.size())[ranks_.rank()];
  StringTable names;
  for (int64_t label = mine.begin; label < mine.end; ++label)
    names.push_back(fmt::format("cluster_{:0{}}", label, digits));
  return {std::move(names), ranks_};
}

/// Collective. `row` is this rank's first that has another name in the file than the image's `name`.
void ClusterLabels::refuse_other_names(int64_t row, const std::string& name, int64_t count) const {
  const std::vector<int64_t> rows = ranks_.all_gather(row);
  const auto first = std::ranges::min_element(rows);
  const std::string image = ranks_.broadcast(name, static_cast<int>(first - rows.begin()));
  ranks_.agree_on_root([&] {
    const h5::File file = h5::File::open(path_);
    throw InputError(
        R"(--labels {} is for other images, or another order: its row {} is "{}", where the source has "{}". {} of the {} names differ. {})",
        path_.string(), *first, h5::read_strings(file.dataset("names"), {*first, *first + 1}, "its names").at(0), image,
        count, rows_, kCure);
  });
}

}  // namespace throng::pack
