// The options of the commands that run a model over images.
#pragma once

#include <memory>

#include "app/model_arguments.hpp"
#include "eval/embed/image_embedder.hpp"
#include "eval/embed/provenance.hpp"
#include "eval/embed/tf32_trial.hpp"

namespace throng {

class EmbeddingArguments {
 public:
  void declare(Arguments& arguments);
  /// Loads the model, which lives as long as this does. `--precision auto` tries TF32 on `sample`. Collective.
  ImageEmbedder load(const Context& context, bool flip, const SampleImages& sample);
  const std::string& path() const { return model_arguments_.path; }
  /// Of the model that load() gave.
  const ModelStamp& stamp() const { return stamp_; }
  /// The one that load() read, or empty for a weights file.
  const Path& checkpoint() const { return checkpoint_; }
  /// Adds `precision`, the one that load() took, and `tf32_trial` if it made one.
  void report_precision(nlohmann::json& result) const;
  /// Ends a command whose model gave a value that is not finite.
  [[noreturn]] void refuse_not_finite() const;

 private:
  bool wants_tf32(const Context& context, ImageEmbedder& embedder, const SampleImages& sample);

  ModelArguments model_arguments_;
  std::string precision_ = "fp32";
  double tf32_bound_ = 1e-3;
  Tf32Trial trial_;
  int64_t batch_ = 0;
  std::unique_ptr<Tower> model_;
  ModelStamp stamp_;
  Path checkpoint_;
};

}  // namespace throng
