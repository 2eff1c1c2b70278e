#include "app/dataset_argument.hpp"
#include "app/embedding_arguments.hpp"
#include "app/source_arguments.hpp"
#include "device/device.hpp"
#include "eval/embed/caption_file.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/embed/embed_to_file.hpp"
#include "eval/embed/source_embedding.hpp"

namespace throng {
namespace {

class Embed final : public Command {
 public:
  void declare(Arguments& arguments) override {
    model_.declare(arguments);
    arguments.add("--data", data_.sources, "A packed data set, or images, folders, archives and all that pack reads")
        .required();
    arguments.add("--out", out_, "F.h5, or F.npy, whose names and classes go to F.npy.names.csv").required().path();
    arguments
        .add("--side", side_, "Of a two-tower model; text takes a packed set's captions, or a file with one a line")
        .one_of({"image", "text"});
    arguments.flag("--flip", flip_, "Add the embedding of each mirrored image");
    data_.declare(arguments);
    data_.declare_labels(arguments);
    arguments.flag("--force", force_, "Replace the output if it exists");
  }

  Result run(const Context& context) override {
    if (is_text() && flip_) throw InputError("--flip mirrors images, and --side text embeds none. Leave it out.");
    const pack::Options options = data_.options();
    if (const std::optional<DatasetInfo> dataset = open_if_packed(options, context)) {
      return is_text() ? embed_packed_captions(*dataset, options, context) : embed_packed(*dataset, options, context);
    }
    return is_text() ? embed_caption_file(options, context) : embed_unpacked(options, context);
  }

 private:
  bool is_text() const { return side_ == "text"; }

  /// Call it once the model is loaded.
  EmbeddingJob job(const pack::Options& options, const Context& context, EmbeddingOutput& output) const {
    return {model_.stamp(), pack::LabelRule(options.label_from).kind(), context.world, output};
  }

  Result embed_packed(const DatasetInfo& dataset, const pack::Options& options, const Context& context) {
    EmbeddingOutput output(out_, {force_, {model_.path()}}, context.world);
    ImageEmbedder embedder = model_.load(context, flip_, [&](int64_t count, Framing framing) {
      return sample_dataset(dataset, count, framing, context.world, context.io, context.device);
    });
    return report(embed_to_file(dataset, context.io, embedder, job(options, context, output)), embedder.dimensions(),
                  output, context);
  }

  Result embed_unpacked(const pack::Options& options, const Context& context) {
    const ImageSources sources(options, data_.password(context.world), context.world);
    sources.introduce();
    OutputRules rules{force_, {model_.path()}};
    for (const std::string& source : sources.origin().sources) rules.inputs.emplace_back(source);
    EmbeddingOutput output(out_, rules, context.world);
    ImageEmbedder embedder = model_.load(
        context, flip_, [&](int64_t count, Framing framing) { return sample_sources(sources, count, framing); });
    return report(embed_to_file(sources, embedder, job(options, context, output)), embedder.dimensions(), output,
                  context);
  }

  Result embed_packed_captions(const DatasetInfo& dataset, const pack::Options& options, const Context& context) {
    if (!dataset.has_captions) {
      throw InputError("{} has no captions for --side text. Pack its source with --captions.", options.sources[0]);
    }
    EmbeddingOutput output(out_, {force_, {model_.path()}}, context.world);
    model_.require_text_side("--side text");
    TextEmbedder embedder = model_.load_text(context);
    return report(embed_to_file(dataset, context.io, embedder, job(options, context, output)), embedder.dimensions(),
                  output, context);
  }

  Result embed_caption_file(const pack::Options& options, const Context& context) {
    if (options.sources.size() > 1 || options.sources[0].starts_with("pipe:")) {
      throw InputError(
          "--side text takes one text file or one packed set. Join the files, or pack the sources with --captions.");
    }
    const pack::LabelRule::Kind label_from = pack::LabelRule(options.label_from).kind();
    if ((label_from != pack::LabelRule::Kind::kAuto && label_from != pack::LabelRule::Kind::kNone) ||
        !options.lists.label_column.empty() || !options.lists.columns.empty()) {
      throw InputError(
          "a file of captions has no labels or columns. Leave out --label-from, --label-column and --columns.");
    }
    const TextLines captions = read_caption_file(options.sources[0], context.world);
    EmbeddingOutput output(out_, {force_, {model_.path(), options.sources[0]}}, context.world);
    model_.require_text_side("--side text");
    TextEmbedder embedder = model_.load_text(context);
    return report(embed_to_file(captions, embedder, job(options, context, output)), embedder.dimensions(), output,
                  context);
  }

  Result report(const EmbeddedCounts& counts, int64_t dimensions, const EmbeddingOutput& output,
                const Context& context) const {
    Result result{{{is_text() ? "captions" : "images", counts.rows},
                   {"side", side_},
                   {"classes", counts.classes},
                   {"skipped", counts.skipped},
                   {"dimensions", dimensions},
                   {"out", out_},
                   {"peak_bytes", context.world.all_gather(peak_bytes(context.device))}},
                  fmt::format("Wrote {} embeddings of {} dimensions to {}", counts.rows, dimensions, out_)};
    if (const Path& names = output.names_path(); !names.empty()) {
      result.json["names"] = names.string();
      result.text += fmt::format(", and their names to {}", names.string());
    }
    if (is_text()) result.json["cut_captions"] = counts.cut;
    if (counts.cut > 0) result.text += fmt::format("\ncut to the context: {}", counts.cut);
    if (counts.skipped > 0) result.text += fmt::format("\nskipped as bad: {}", counts.skipped);
    model_.report_precision(result.json);
    return result;
  }

  EmbeddingArguments model_;
  SourceArguments data_;
  std::string out_;
  std::string side_ = "image";
  bool flip_ = false;
  bool force_ = false;
};

const Registration<Embed> kEmbed({"embed",
                                  "Write a unit-length embedding for each image or caption, with its name and class",
                                  "throng embed --model runs/faces --data photos --out photos.h5"});

}  // namespace
}  // namespace throng
