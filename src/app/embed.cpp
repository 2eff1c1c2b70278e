#include "app/embedding_arguments.hpp"
#include "app/source_arguments.hpp"
#include "device/device.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/embed/embed_to_file.hpp"
#include "eval/embed/source_embedding.hpp"

namespace throng {
namespace {

/// Whether `path` is a packed data set, or an unfinished or broken one or a file of one, as open_dataset() explains.
bool is_meant_as_dataset(const Path& path) {
  std::error_code ignored;
  const auto exists = [&](const Path& file) { return std::filesystem::exists(file, ignored); };
  return is_dataset(path) || exists(shard_path(path, 0)) || exists(partial_path(path / "dataset")) ||
         (!exists(path) && exists(partial_path(path))) || (path.extension() == ".h5" && is_dataset(folder_of(path)));
}

class Embed final : public Command {
 public:
  void declare(Arguments& arguments) override {
    model_.declare(arguments);
    arguments.add("--data", data_.sources, "A packed data set, or images, folders, archives and all that pack reads")
        .required();
    arguments.add("--out", out_, "F.h5, or F.npy, whose names and classes go to F.npy.names.csv").required().path();
    arguments.flag("--flip", flip_, "Add the embedding of each mirrored image");
    data_.declare(arguments);
    data_.declare_labels(arguments);
    arguments.flag("--force", force_, "Replace the output if it exists");
  }

  Result run(const Context& context) override {
    const pack::Options options = data_.options();
    int64_t is_packed = 0;
    context.world.agree_on_root(
        [&] { is_packed = options.sources.size() == 1 && is_meant_as_dataset(options.sources[0]) ? 1 : 0; });
    return context.world.all_reduce(is_packed, Reduction::kMax) > 0 ? embed_packed(options, context)
                                                                    : embed_unpacked(options, context);
  }

 private:
  Result embed_packed(const pack::Options& options, const Context& context) {
    using Kind = pack::LabelRule::Kind;
    const DatasetInfo dataset = open_whole_dataset(options.sources[0], context.world, context.io);
    const Kind label_from = pack::LabelRule(options.label_from).kind();
    const bool keeps_classes = label_from == Kind::kAuto || (label_from == Kind::kFolder && dataset.classes == 1);
    if ((!keeps_classes && label_from != Kind::kNone) || !options.lists.label_column.empty() ||
        !options.lists.columns.empty()) {
      throw InputError(
          "{} is packed, and has its labels already. Leave out --label-from, --label-column and --columns, or pack it "
          "again with them.",
          options.sources[0]);
    }
    EmbeddingOutput output(out_, {force_, {model_.path()}}, context.world);
    ImageEmbedder embedder = model_.load(context, flip_, [&](int64_t count, Framing framing) {
      return sample_dataset(dataset, count, framing, context.world, context.io, context.device);
    });
    const EmbeddingJob job{embedder, model_.stamp(), label_from, context.world, output};
    return report(embed_to_file(dataset, context.io, job), job, context);
  }

  Result embed_unpacked(const pack::Options& options, const Context& context) {
    const ImageSources sources(options, data_.password(context.world), context.world);
    sources.introduce();
    OutputRules rules{force_, {model_.path()}};
    for (const std::string& source : sources.origin().sources) rules.inputs.emplace_back(source);
    EmbeddingOutput output(out_, rules, context.world);
    ImageEmbedder embedder = model_.load(
        context, flip_, [&](int64_t count, Framing framing) { return sample_sources(sources, count, framing); });
    const EmbeddingJob job{embedder, model_.stamp(), pack::LabelRule(options.label_from).kind(), context.world, output};
    return report(embed_to_file(sources, job), job, context);
  }

  Result report(const EmbeddedCounts& counts, const EmbeddingJob& job, const Context& context) const {
    const int64_t dimensions = job.embedder.dimensions();
    Result result{{{"images", counts.images},
                   {"classes", counts.classes},
                   {"skipped", counts.skipped},
                   {"dimensions", dimensions},
                   {"out", out_},
                   {"peak_bytes", context.world.all_gather(peak_bytes(context.device))}},
                  fmt::format("Wrote {} embeddings of {} dimensions to {}", counts.images, dimensions, out_)};
    if (const Path& names = job.output.names_path(); !names.empty()) {
      result.json["names"] = names.string();
      result.text += fmt::format(", and their names to {}", names.string());
    }
    if (counts.skipped > 0) result.text += fmt::format("\nskipped as bad: {}", counts.skipped);
    model_.report_precision(result.json);
    return result;
  }

  EmbeddingArguments model_;
  SourceArguments data_;
  std::string out_;
  bool flip_ = false;
  bool force_ = false;
};

const Registration<Embed> kEmbed({"embed", "Write a unit-length embedding for each image, with its name and class",
                                  "throng embed --model runs/faces --data photos --out photos.h5"});

}  // namespace
}  // namespace throng
