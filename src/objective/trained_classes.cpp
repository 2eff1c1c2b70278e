#include "objective/trained_classes.hpp"

#include <numeric>

#include "core/error.hpp"
#include "core/log.hpp"
#include "data/dataset.hpp"
#include "io/hdf5_strings.hpp"
#include "objective/stored_names.hpp"

namespace throng {
namespace {

void check_vectors(const Classifier& part, const Path& checkpoint) {
  require_finite(part.weights, "the class centres", checkpoint);
  require_finite(part.biases, "the class biases", checkpoint);
}

}  // namespace

TrainedClasses::TrainedClasses(const Path& checkpoint)
    : checkpoint_(checkpoint), deck_(stored_deck(checkpoint_)), objective_(class_vectors_spec(deck_)) {}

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
  const std::optional<StoredNames> stored = StoredNames::find(checkpoint_, {moved_to});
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
  {
    const int64_t dimensions = deck_.backbone.embedding;
    const h5::Dataset centres = file.create_dataset("embeddings", DType::kFloat32, {classes(), dimensions});
    std::vector<float> biases;
    objective_->read_class_vectors(checkpoint_, [&](Range rows, const Classifier& part) {
      check_vectors(part, checkpoint_.path());
      centres.write(rows, host_buffer(part.weights, dimensions));
      biases.insert(biases.end(), part.biases.begin(), part.biases.end());
    });
    if (kind() == ClassVectors::kClassifier) {
      file.create_dataset("biases", DType::kFloat32, {classes()}).write({0, classes()}, host_buffer(biases));
    }
  }
  std::vector<int64_t> labels(classes());
  std::iota(labels.begin(), labels.end(), 0);
  file.create_dataset("labels", DType::kInt64, {classes()}).write({0, classes()}, host_buffer(labels));
  for (const char* name : {"class_names", "names"}) h5::write_strings(file, name, names);
  file.close();
}

}  // namespace throng
