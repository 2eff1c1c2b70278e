#include "weights/export.hpp"

#include "app/model_arguments.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "io/output_file.hpp"
#include "objective/trained_classes.hpp"
#include "weights/exported_file.hpp"

namespace throng {
namespace {

class Export final : public Command {
 public:
  void declare(Arguments& arguments) override {
    model_.declare(arguments);
    arguments.add("--out", out_, "F.pt, F.safetensors, or F.onnx for a native network and F.pt2 for an exported one")
        .path();
    arguments.flag("--logits", logits_, "End the ONNX graph with a softmax head's class scores, not the embedding");
    arguments.add("--centres", centres_, "F.h5: write a checkpoint's class centres with their names").path();
    arguments.add("--data", data_, "The packed training set, if it has moved and the checkpoint lacks the names")
        .path();
    arguments.flag("--force", force_, "Replace the outputs if they exist");
  }

  Result run(const Context& context) override {
    Result result;
    const Communicator alone = context.world.split(context.world.rank());
    context.world.agree_on_root([&] { result = write_files(alone); });
    return result;
  }

 private:
  /// Whatever can be refused is refused before the first file appears.
  Result write_files(const Communicator& alone) const {
    check_options();
    // A running job may write a newer checkpoint meanwhile, and both files are to come from one.
    const std::optional<ChosenCheckpoint> checkpoint = model_.checkpoint();
    const std::optional<TrainedClasses> head =
        checkpoint ? std::make_optional<TrainedClasses>(checkpoint->path) : std::nullopt;
    if (!centres_.empty() && !head) {
      throw InputError("--centres needs a checkpoint or a run folder, and {} is a weights file.", model_.path);
    }
    if (!centres_.empty() && head->kind() == ClassVectors::kNone) {
      throw InputError("the objective of {} learns no class centres. Leave out --centres.", model_.path);
    }
    if (logits_ && !(head && head->kind() == ClassVectors::kClassifier)) {
      throw InputError("--logits needs a checkpoint trained with head.margin = \"softmax\". Leave it out.");
    }
    const std::vector<std::string> names = centres_.empty() ? std::vector<std::string>() : head->class_names(data_);
    const Path source = checkpoint ? checkpoint->path : Path(model_.path);
    std::optional<OutputFile> model_file;
    std::optional<OutputFile> centres_file;
    if (!out_.empty()) model_file.emplace(out_, OutputRules{force_, {source}}, alone);
    if (!centres_.empty()) centres_file.emplace(centres_, OutputRules{force_, {source}}, alone);
    const Model model = model_.read(checkpoint);
    for (size_t i = 0; i < model.tower->entries.size(); ++i) {
      require_finite(model.weights.values[i], model.tower->entries[i].name, source);
    }
    std::optional<OutputFile> projection_file;
    if (is_state_dict() && has_projection(*model.tower))
      projection_file.emplace(projection_path(), OutputRules{force_, {source}}, alone);

    Result result{{{"architecture", model.tower->architecture},
                   {"parameters", count_parameters(model.tower->entries)},
                   {"dimensions", model.tower->dimensions},
                   {"input_size", nlohmann::json::parse(to_setting(model.tower->image.framing.size))}}};
    if (model_file) write_model(model, head, model_file->staged(), result);
    if (projection_file) {
      export_projection(model, projection_file->staged());
      result.json["projection"] = projection_path().string();
      result.text += fmt::format("Wrote the linear layer that follows it to {}\n", projection_path().string());
    }
    if (centres_file) {
      head->write_centres(names, centres_file->staged());
      centres_file->commit();
      result.json.update({{"centres", centres_}, {"classes", names.size()}, {"sub_centres", head->sub_centres()}});
      result.text += head->sub_centres() == 1 ? fmt::format("Wrote {} class centres to {}\n", names.size(), centres_)
                                              : fmt::format("Wrote {} centres for each of {} classes to {}\n",
                                                            head->sub_centres(), names.size(), centres_);
    }
    if (checkpoint) describe_source(*checkpoint, *head, result);
    if (projection_file) projection_file->commit();
    if (model_file) model_file->commit();
    return result;
  }

  void describe_source(const ChosenCheckpoint& checkpoint, const TrainedClasses& head, Result& result) const {
    const bool averaged = checkpoint.weights == WeightsKind::kAveraged;
    result.json.update({{"checkpoint", checkpoint.path.string()}, {"averaged", averaged}});
    if (centres_.empty() && head.kind() != ClassVectors::kClassifier) return;
    head.warn_if_outdated();
    if (averaged) {
      log_info(
          "Only the backbone is averaged. The head is that step's own, as it is when validation scores the average.");
    }
  }

  bool is_state_dict() const {
    return !out_.empty() &&
           (export_format(out_) == ExportFormat::kTorch || export_format(out_) == ExportFormat::kSafetensors);
  }

  Path projection_path() const { return Path(out_).replace_extension(".projection" + Path(out_).extension().string()); }

  void check_options() const {
    if (out_.empty() && centres_.empty()) throw InputError("there is nothing to write. Give --out, --centres or both.");
    const bool onnx = !out_.empty() && export_format(out_) == ExportFormat::kOnnx;
    if (logits_ && !onnx) throw InputError("--logits is for ONNX. Give --out F.onnx, or leave it out.");
    if (!data_.empty() && centres_.empty()) {
      throw InputError("--data is for --centres. Give that too, or leave it out.");
    }
    if (!centres_.empty() && !is_named_hdf5(centres_)) {
      throw InputError("--centres {} names no format that centres are written in. End it in .h5.", centres_);
    }
  }

  void write_model(const Model& model, const std::optional<TrainedClasses>& head, const Path& path,
                   Result& result) const {
    const bool onnx = export_format(out_) == ExportFormat::kOnnx;
    const bool completes_state_dict =
        head && head->kind() == ClassVectors::kClassifier && !model.tower->classifier_prefix.empty();
    const bool with_head = onnx ? logits_ : completes_state_dict;
    export_model(model, with_head ? std::optional(head->classifier()) : std::nullopt, path);
    const bool bgr = model.tower->image.bgr;
    result.json.update({{"out", out_}, {"colour_order", bgr && !onnx ? "BGR" : "RGB"}});
    result.text = fmt::format("Wrote {} to {}{}{}\n", model.tower->summary, out_,
                              with_head ? ", with its softmax head as the last layer" : "",
                              bgr && onnx ? ". The graph takes RGB: its first weights are reordered." : "");
    if (const auto found = model.tower->metadata.find("loads_into");
        found != model.tower->metadata.end() && is_state_dict()) {
      result.text += fmt::format("It loads strictly into {}\n", printable(found->second));
    }
    if (is_state_dict() && !with_head && !model.tower->classifier_prefix.empty()) {
      result.text +=
          "It has no fc. Load it into timm's ResNet with num_classes=0, or torchvision's with fc = nn.Identity()\n";
    }
  }

  ModelArguments model_;
  std::string out_;
  std::string centres_;
  std::string data_;
  bool logits_ = false;
  bool force_ = false;
};

const Registration<Export> kExport({"export", "Write a model for PyTorch or ONNX Runtime, and its class centres",
                                    "throng export --model runs/faces --out faces.onnx --centres centres.h5", false});

}  // namespace
}  // namespace throng
