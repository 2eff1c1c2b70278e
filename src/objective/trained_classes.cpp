#include "objective/trained_classes.hpp"

#include "core/error.hpp"
#include "core/log.hpp"
#include "data/dataset.hpp"
#include "io/hdf5_strings.hpp"
#include "objective/classes/head_checkpoint.hpp"

namespace throng {
namespace {

void check_vectors(const Classifier& part, const Path& checkpoint) {
  require_finite(part.weights, "the class centres", checkpoint);
  require_finite(part.biases, "the class biases", checkpoint);
}

}  // namespace

TrainedClasses::TrainedClasses(const Path& checkpoint)
    : checkpoint_(checkpoint), deck_(stored_deck(checkpoint_)), objective_(class_vectors_spec(deck_)) {}

std::vector<float> TrainedClasses::centres(Range classes) const {
  StoredHead stored(checkpoint_);
  require(classes.begin >= 0 && classes.end <= stored.classes(), "the classes asked for must be the checkpoint's");
  std::vector<float> centres;
  centres.reserve(classes.size() * sub_centres() * dimensions());
  for (const Range some : chunks(classes, stored.slab_rows())) {
    const std::vector<float> weights = stored.read(some).weights;
    for (auto centre = weights.begin(); centre != weights.end(); centre += stored.width()) {
      centres.insert(centres.end(), centre, centre + dimensions());
    }
  }
  return centres;
}

void TrainedClasses::verify_centres() const {
  objective_->read_class_vectors(
      checkpoint_, [&](Range /*rows*/, const Classifier& part) { check_vectors(part, checkpoint_.path()); });
}

void TrainedClasses::warn_if_outdated() const {
  const std::string name = checkpoint_.path().string();
  if (checkpoint_.header().at("step") == 0) {
    log_warning(
        "{} is the run's start, so its head has not been trained on the run's data. For one that has, name the "
        "run folder.",
        name);
  }
  const std::vector<Path> of_run = list_checkpoints(folder_of(checkpoint_.path()));
  try {
    if (of_run.empty() || CheckpointReader(of_run.front()).header().at("data") == checkpoint_.header().at("data"))
      return;
  } catch (const Error&) {
    return;  // an earlier checkpoint may be wanted just because the newest is damaged
  }
  log_warning(
      "{} is from before the run changed its data, so its {} classes are those of the old data. For the present "
      "ones, name the run folder.",
      name, classes());
}

Classifier TrainedClasses::classifier() const {
  Classifier whole;
  objective_->read_class_vectors(checkpoint_, [&](Range /*rows*/, const Classifier& part) {
    check_vectors(part, checkpoint_.path());
    whole.weights.insert(whole.weights.end(), part.weights.begin(), part.weights.end());
    whole.biases.insert(whole.biases.end(), part.biases.begin(), part.biases.end());
  });
  return whole;
}

std::vector<std::string> TrainedClasses::class_names(const std::string& moved_to) const {
  if (!moved_to.empty() &&
      open_dataset(moved_to).fingerprint != checkpoint_.header().at("data").at("fingerprint").get<std::string>()) {
    throw InputError("{} is not the data set that {} was trained on. Name that one with --data, or leave it out.",
                     moved_to, checkpoint_.path().string());
  }
  const std::optional<StoredNames> stored = stored_names({moved_to});
  if (!stored) {
    throw InputError("the classes' names are in the training set, which is no longer at {}. Name it with --data.",
                     deck_.data.train.front());
  }
  std::vector<std::string> names;
  stored->for_each([&](int64_t /*label*/, std::string_view name) { names.emplace_back(name); });
  return names;
}

void TrainedClasses::write_centres(const std::vector<std::string>& names, const Path& path) const {
  h5::File file = h5::File::create(path);
  const int64_t count = classes() * sub_centres();
  {
    const h5::Dataset centres = file.create_dataset("embeddings", DType::kFloat32, {count, dimensions()});
    std::vector<float> biases;
    objective_->read_class_vectors(checkpoint_, [&](Range rows, const Classifier& part) {
      check_vectors(part, checkpoint_.path());
      centres.write({rows.begin * sub_centres(), rows.end * sub_centres()}, host_buffer(part.weights, dimensions()));
      biases.insert(biases.end(), part.biases.begin(), part.biases.end());
    });
    if (kind() == ClassVectors::kClassifier) {
      file.create_dataset("biases", DType::kFloat32, {classes()}).write({0, classes()}, host_buffer(biases));
    }
  }
  std::vector<int64_t> labels(count);
  std::vector<std::string> row_names(count);
  for (int64_t row = 0; row < count; ++row) {
    labels[row] = row / sub_centres();
    row_names[row] = names[labels[row]];
  }
  file.create_dataset("labels", DType::kInt64, {count}).write({0, count}, host_buffer(labels));
  h5::write_strings(file, "class_names", names);
  h5::write_strings(file, "names", row_names);
  file.close();
}

}  // namespace throng
