#include "objective/classes/trained_head.hpp"

#include <numeric>

#include "core/error.hpp"
#include "data/dataset.hpp"
#include "io/hdf5_strings.hpp"
#include "objective/classes/head_checkpoint.hpp"

namespace throng {

TrainedHead::TrainedHead(const Path& checkpoint)
    : checkpoint_(checkpoint), deck_(parse_deck(checkpoint_.header().at("deck"), checkpoint.string())) {}

void TrainedHead::for_each_slab(const std::function<void(Range, const Classifier&)>& take) const {
  const int64_t dimensions = deck_.backbone.embedding;
  read_centres(checkpoint_, dimensions + (is_softmax() ? 1 : 0), [&](Range rows, Buffer slab) {
    Classifier part;
    for (int64_t row = 0; row < rows.size(); ++row) {
      const float* centre = slab.as<float>() + row * slab.columns;
      part.weights.insert(part.weights.end(), centre, centre + dimensions);
      if (is_softmax()) part.biases.push_back(centre[dimensions]);
    }
    take(rows, part);
  });
}

Classifier TrainedHead::classifier() const {
  Classifier whole;
  for_each_slab([&](Range /*rows*/, const Classifier& part) {
    whole.weights.insert(whole.weights.end(), part.weights.begin(), part.weights.end());
    whole.biases.insert(whole.biases.end(), part.biases.begin(), part.biases.end());
  });
  return whole;
}

std::vector<std::string> TrainedHead::class_names(const std::string& moved_to) const {
  const std::string folder = moved_to.empty() ? deck_.data.train : moved_to;
  if (moved_to.empty() && !is_dataset(folder)) {
    throw InputError("the classes' names are in the training set, which is no longer at {}. Name it with --data.",
                     folder);
  }
  const DatasetInfo dataset = open_dataset(folder);
  if (dataset.fingerprint != checkpoint_.header().at("data").at("fingerprint").get<std::string>()) {
    throw InputError(
        "{} is not the data set that {} was trained on, so its names may be wrong. Name that one with --data.", folder,
        checkpoint_.path().string());
  }
  return throng::class_names(dataset);
}

void TrainedHead::write_centres(const std::vector<std::string>& names, const Communicator& alone,
                                const Path& path) const {
  PendingFile pending(path);
  h5::File file = h5::File::create(pending.path(), alone);
  {
    const int64_t dimensions = deck_.backbone.embedding;
    const h5::Dataset centres = file.create_dataset("embeddings", DType::kFloat32, {classes(), dimensions});
    std::vector<float> biases;
    for_each_slab([&](Range rows, const Classifier& part) {
      centres.write(rows, host_buffer(part.weights, dimensions));
      biases.insert(biases.end(), part.biases.begin(), part.biases.end());
    });
    if (is_softmax())
      file.create_dataset("biases", DType::kFloat32, {classes()}).write({0, classes()}, host_buffer(biases));
  }
  std::vector<int64_t> labels(classes());
  std::iota(labels.begin(), labels.end(), 0);
  file.create_dataset("labels", DType::kInt64, {classes()}).write({0, classes()}, host_buffer(labels));
  for (const char* name : {"class_names", "names"}) h5::write_strings(file, alone, name, names);
  file.close();
  pending.commit();
}

}  // namespace throng
