// The options of the commands that run a model over images.
#pragma once

#include <memory>

#include "app/model_arguments.hpp"
#include "eval/embed/image_embedder.hpp"

namespace throng {

class EmbeddingArguments {
 public:
  void declare(Arguments& arguments);
  /// Loads the model, which lives as long as this does. Collective.
  ImageEmbedder load(const Context& context, bool flip);
  const std::string& path() const { return model_arguments_.path; }
  /// Ends a command whose model gave a value that is not finite.
  [[noreturn]] void refuse_not_finite() const;

 private:
  ModelArguments model_arguments_;
  int64_t batch_ = 0;
  double centre_crop_ = -1;
  std::unique_ptr<Tower> model_;
};

}  // namespace throng
