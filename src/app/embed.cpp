#include "app/embedding_arguments.hpp"
#include "core/text.hpp"
#include "device/device.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "io/output_file.hpp"

namespace throng {
namespace {

class Embed final : public Command {
 public:
  void declare(Arguments& arguments) override {
    model_.declare(arguments);
    arguments.add("--data", data_, "A packed data set").required().path();
    arguments.add("--out", out_, "F.npy, or F.h5, which also gets the labels and names").required().path();
    arguments.flag("--flip", flip_, "Add the embedding of each mirrored image");
    arguments.flag("--force", force_, "Replace the output if it exists");
  }

  Result run(const Context& context) override {
    if (!is_named_hdf5(out_) && lower_case(Path(out_).extension().string()) != ".npy") {
      throw InputError("--out {} names no format that embed writes. End it in .npy or .h5.", out_);
    }
    const DatasetInfo dataset = open_whole_dataset(data_, context.world, context.io);
    OutputFile output(out_, {force_, {model_.path()}}, context.world);
    ImageEmbedder embedder = model_.load(context, flip_, [&](int64_t count, Framing framing) {
      return sample_dataset(dataset, count, framing, context.world, context.io, context.device);
    });
    write_dataset_embeddings(dataset, embedder, context.world, context.io, output.staged());
    output.commit();
    Result result{
        {{"images", dataset.images},
         {"dimensions", embedder.dimensions()},
         {"out", out_},
         {"peak_bytes", context.world.all_gather(peak_bytes(context.device))}},
        fmt::format("Wrote {} embeddings of {} dimensions to {}", dataset.images, embedder.dimensions(), out_)};
    model_.report_precision(result.json);
    return result;
  }

 private:
  EmbeddingArguments model_;
  std::string data_;
  std::string out_;
  bool flip_ = false;
  bool force_ = false;
};

const Registration<Embed> kEmbed({"embed", "Write a unit-length embedding for each image of a packed data set",
                                  "throng embed --model runs/faces --data data/test --out test.h5"});

}  // namespace
}  // namespace throng
