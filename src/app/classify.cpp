#include "app/dataset_argument.hpp"
#include "app/embedding_arguments.hpp"
#include "app/source_arguments.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "device/device.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/embed/source_embedding.hpp"
#include "eval/zero_shot/class_line.hpp"
#include "eval/zero_shot/classified_images.hpp"
#include "formats/tables/csv_writer.hpp"
#include "io/output_file.hpp"

namespace throng {
namespace {

constexpr size_t kMostPredictionsShown = 1000;

/// Takes the predictions on rank 0: all into a table, or without one the first into the result.
class PredictionList {
 public:
  PredictionList(const std::string& out, const OutputRules& rules, const Communicator& ranks)
      : out_(out), ranks_(ranks) {
    if (out.empty()) return;
    output_.emplace(out, rules, ranks);
    ranks.agree_on_root([&] {
      table_.emplace(output_->staged(),
                     std::initializer_list<CsvField>{"name", "class", "prediction", "words", "score", "place"});
    });
  }

  Path scratch() const { return output_ ? output_->staged() : temporary_scratch(); }

  void add(const ClassifiedImage& image) {
    const auto& [name, own_class, predicted, score, place] = image;
    if (table_) {
      return table_->add(
          {name, own_class, predicted.name, predicted.words, score, place > 0 ? CsvField(place) : CsvField("")});
    }
    if (shown_.size() == kMostPredictionsShown) return;
    shown_.push_back({{"name", name}, {"prediction", predicted.name}, {"words", predicted.words}, {"score", score}});
    text_ += fmt::format("{:7.4f}  {}  ({})\n", score, printable(name), printable(predicted.words));
  }

  /// Collective.
  void finish(int64_t images, Result& result) {
    if (output_) {
      ranks_.agree_on_root([&] { table_->close(); });
      output_->commit();
      result.json["out"] = out_;
      result.text += fmt::format("Wrote {} predictions to {}\n", images, out_);
    } else if (!shown_.empty()) {
      result.json["predictions"] = shown_;
      result.text += text_;
      if (images == std::ssize(shown_)) return;
      log_warning("only the first {} of {} predictions are shown. --out F.csv lists all.", shown_.size(), images);
    }
  }

 private:
  std::string out_;
  const Communicator& ranks_;
  std::optional<OutputFile> output_;
  std::optional<CsvWriter> table_;
  nlohmann::json shown_ = nlohmann::json::array();
  std::string text_;
};

Result result_of(const ZeroShotCounts& counts, size_t templates) {
  Result result{{{"images", counts.images},
                 {"labelled", counts.labelled},
                 {"classes", counts.classes},
                 {"templates", templates},
                 {"cut_prompts", counts.cut_prompts},
                 {"skipped", counts.skipped},
                 {"top1", nullptr},
                 {"top5", nullptr}}};
  if (counts.labelled > 0) {
    const double top1 = static_cast<double>(counts.first) / static_cast<double>(counts.labelled);
    const double top5 = static_cast<double>(counts.first_five) / static_cast<double>(counts.labelled);
    result.json["top1"] = top1;
    result.json["top5"] = top5;
    result.text = fmt::format("{} images in {} classes: top-1 {:.4f}, top-5 {:.4f}\n", counts.labelled, counts.classes,
                              top1, top5);
    if (counts.labelled < counts.images) {
      result.text += fmt::format("without a label, and not scored: {}\n", counts.images - counts.labelled);
    }
  }
  if (counts.skipped > 0) result.text += fmt::format("skipped as bad: {}\n", counts.skipped);
  return result;
}

class Classify final : public Command {
 public:
  void declare(Arguments& arguments) override {
    model_.declare(arguments);
    arguments.add("--data", data_.sources, "A packed data set, or a folder of class folders, or all that embed reads")
        .required();
    arguments
        .add("--templates", templates_,
             fmt::format("A file with a sentence a line, in which {{}} stands for the class; without it, \"{}\"",
                         kDefaultTemplate))
        .path();
    arguments.add("--class-names", class_names_, "A file with a line for each class, in place of the data's own names")
        .path();
    arguments.add("--out", out_, "F.csv, for each image's prediction").path();
    data_.declare(arguments);
    data_.declare_labels(arguments);
    arguments.flag("--force", force_, "Replace the output if it exists");
  }

  Result run(const Context& context) override {
    const Communicator& ranks = context.world;
    if (!out_.empty() && lower_case(Path(out_).extension().string()) != ".csv") {
      throw InputError("--out {} names no format that classify writes. End it in .csv.", out_);
    }
    const std::vector<PromptTemplate> templates = read_templates(ranks);
    std::optional<TextLines> class_names;
    if (!class_names_.empty()) class_names = TextLines::read(class_names_, "class names", ranks);
    if (class_names) ranks.agree([&] { check_class_lines(*class_names); });
    const pack::Options options = data_.options();
    const bool keeps_labels = pack::LabelRule(options.label_from).kind() != pack::LabelRule::Kind::kNone;
    if (!keeps_labels && !class_names) {
      throw InputError(
          "--label-from none leaves no classes. Give --class-names F with those to choose among, one a line.");
    }
    const std::optional<DatasetInfo> dataset = open_if_packed(options, context);
    std::optional<ImageSources> sources;
    OutputRules rules{force_, {model_.path(), templates_, class_names_}};
    if (!dataset) {
      sources.emplace(options, data_.password(ranks), ranks).introduce();
      for (const std::string& source : sources->origin().sources) rules.inputs.emplace_back(source);
    }
    PredictionList list(out_, rules, ranks);

    model_.require_text_side("classify");
    ImageEmbedder images = model_.load(context, /*flip=*/false, [&](int64_t count, Framing framing) {
      return dataset ? sample_dataset(*dataset, count, framing, ranks, context.io, context.device)
                     : sample_sources(*sources, count, framing);
    });
    TextEmbedder text = model_.text_side(context);
    const ZeroShotJob job{images,
                          text,
                          templates,
                          class_names,
                          ranks,
                          list.scratch(),
                          [&](const ClassifiedImage& image) { list.add(image); },
                          /*lists_all=*/!out_.empty()};
    const ZeroShotCounts counts =
        dataset ? classify_images(*dataset, keeps_labels, context.io, job) : classify_images(*sources, job);

    Result result = result_of(counts, templates.size());
    list.finish(counts.images, result);
    result.json["peak_bytes"] = ranks.all_gather(peak_bytes(context.device));
    model_.report_precision(result.json);
    return result;
  }

 private:
  std::vector<PromptTemplate> read_templates(const Communicator& ranks) const {
    if (templates_.empty()) {
      log_info("The one template is \"{}\". --templates F gives others.", kDefaultTemplate);
      return {PromptTemplate(kDefaultTemplate)};
    }
    const TextLines lines = TextLines::read(templates_, "templates", ranks);
    std::vector<PromptTemplate> templates;
    ranks.agree([&] { templates = parse_templates(lines); });
    log_info("{} has {} templates.", templates_, templates.size());
    return templates;
  }

  EmbeddingArguments model_;
  SourceArguments data_;
  std::string templates_;
  std::string class_names_;
  std::string out_;
  bool force_ = false;
};

const Registration<Classify> kClassify({"classify", "Classify images by their classes' names, with a two-tower model",
                                        "throng classify --model clip.pt2 --data pets --templates templates.txt"});

}  // namespace
}  // namespace throng
