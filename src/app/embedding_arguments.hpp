// The options of the commands that run a model over images or captions.
#pragma once

#include <memory>

#include "app/model_arguments.hpp"
#include "eval/embed/image_embedder.hpp"
#include "eval/embed/provenance.hpp"
#include "eval/embed/text_embedder.hpp"
#include "eval/embed/tf32_trial.hpp"

namespace throng {

class EmbeddingArguments {
 public:
  void declare(Arguments& arguments);
  /// Loads the model, which lives as long as this does. `--precision auto` tries TF32 on `sample`. Collective.
  ImageEmbedder load(const Context& context, bool flip, const SampleImages& sample);
  /// Makes loading refuse a model without a text side. `use` is what needs one, as in "--text".
  void require_text_side(std::string use) { text_use_ = std::move(use); }
  /// After that and load(), the model's other side. It takes TF32 only if that was asked for by name.
  TextEmbedder text_side(const Context& context);
  /// After require_text_side(), in place of load(), for a command that embeds no image. Collective.
  TextEmbedder load_text(const Context& context);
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
  bool may_use_tf32() const { return precision_ == "tf32" || precision_ == "auto"; }
  void load_tower(const Context& context, bool flip);
  int64_t batch(const Context& context) const;
  bool wants_tf32(const Context& context, ImageEmbedder& embedder, const SampleImages& sample);

  ModelArguments model_arguments_;
  std::string precision_ = "fp32";
  double tf32_bound_ = 1e-3;
  Tf32Trial trial_;
  int64_t batch_ = 0;
  std::unique_ptr<Tower> model_;
  std::string text_use_;
  std::shared_ptr<const Tokenizer> tokenizer_;  ///< if the model has a text side
  bool text_takes_tf32_ = false;
  ModelStamp stamp_;
  Path checkpoint_;
};

}  // namespace throng
