#include <fmt/ranges.h>

#include <cmath>
#include <cstdlib>
#include <fstream>

#include "app/census_result.hpp"
#include "app/command.hpp"
#include "app/home.hpp"
#include "config/deck.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "data/dataset.hpp"
#include "data/load/loader.hpp"
#include "formats/images/image.hpp"
#include "io/checkpoint_file.hpp"
#include "io/output_file.hpp"
#include "tower/tower_checkpoint.hpp"
#include "weights/chosen_checkpoint.hpp"
#include "weights/exported_file.hpp"
#include "weights/initial_weights.hpp"

namespace throng {
namespace {

constexpr int64_t kMostPreviewed = 64;
constexpr int kPreviewGap = 2;

/// A batch's images in a square grid.
Image contact_sheet(Buffer images, ImageSize size) {
  const auto columns = static_cast<int>(std::ceil(std::sqrt(images.rows)));
  const auto rows = static_cast<int>(ceil_div(images.rows, columns));
  const auto across = static_cast<int>(size.width) + kPreviewGap;
  const auto down = static_cast<int>(size.height) + kPreviewGap;
  Image sheet;
  sheet.reshape(columns * across - kPreviewGap, rows * down - kPreviewGap);
  std::ranges::fill(sheet.pixels, 255);
  for (int index = 0; index < images.rows; ++index) {
    for (int y = 0; y < size.height; ++y) {
      std::copy_n(images.as<uint8_t>() + index * images.columns + 3 * y * size.width, 3 * size.width,
                  sheet.row(index / columns * down + y) + 3 * (index % columns) * across);
    }
  }
  return sheet;
}

class Inspect final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("path", path_, "A packed data set, a checkpoint, a run folder (its newest checkpoint) or a .pt2")
        .required()
        .path();
    arguments.add("overrides", overrides_, "key=value, for the preview");
    arguments.flag("--best", best_, "Take a run folder's best checkpoint in validation, RUN/best.h5");
    arguments.flag("--verify", verify_, "Read everything against its checksums, and find a data set's exact copies");
    arguments.add("--read-limit", read_limit_,
                  "Without --verify, a larger data set's images are only sampled, and copies are not looked for");
    arguments.add("--memory", memory_, "What a rank may hold to find copies");
    arguments.add("--scratch", scratch_, "The folder for what does not fit there; by default $TMPDIR, or /tmp").path();
    arguments.add("--preview", preview_, "Draw the first batch, as the network will see it, into this .png").path();
    arguments.add("--deck", deck_, "The deck whose size and augmentations the preview has").path();
    arguments.flag("--force", force_, "Replace the preview if it exists");
  }

  Result run(const Context& context) override {
    if (preview_.empty() && (!deck_.empty() || !overrides_.empty())) {
      throw InputError("inspect takes one path; a deck and its keys serve only --preview F.png.");
    }
    const bool is_run =
        best_ || (std::filesystem::is_directory(path_) ? !list_checkpoints(path_).empty() : names_best_link(path_));
    const bool is_file = std::filesystem::is_regular_file(path_) && !is_dataset(Path(path_).parent_path());
    if (!is_run && !is_file) return inspect_dataset(context);
    if (!preview_.empty()) throw InputError("--preview draws a data set, and {} is none. Name a packed one.", path_);
    Result result;
    context.world.agree_on_root([&] {
      const std::optional<ChosenCheckpoint> chosen = is_run ? choose_checkpoint(path_, {.best = best_}) : std::nullopt;
      const Path file = chosen ? chosen->path : Path(path_);
      result = is_exported_file(file) ? inspect_exported(file) : inspect_checkpoint(file);
    });
    return result;
  }

 private:
  census::Request census_request(const DatasetInfo& dataset) const {
    const char* temporary = std::getenv("TMPDIR");
    census::Request request{
        .read_all = dataset.blocks.first_byte.back() <= parse_bytes(read_limit_, "--read-limit") || verify_,
        .memory_bytes = parse_bytes(memory_, "--memory"),
        .scratch = !scratch_.empty() ? scratch_ : (temporary != nullptr && *temporary != 0 ? temporary : "/tmp")};
    if (!Range{16 * kKiB, 16 * kGiB + 1}.contains(request.memory_bytes)) {
      throw InputError("--memory {} must be from 16KiB to 16GiB. Give it a unit, as in 128MiB.", memory_);
    }
    return request;
  }

  Result inspect_dataset(const Context& context) const {
    const DatasetInfo dataset = open_dataset(path_, context.world);
    context.world.agree_on_root([&] { check_class_names(dataset.folder); });
    const census::Census found = census::take_census(dataset, census_request(dataset), context.world);
    std::vector<std::string> faults = found.lost_shards;
    if (verify_) faults.insert(faults.end(), found.damage.begin(), found.damage.end());
    if (!faults.empty()) {
      throw AgreedError(fmt::format("{} is damaged:\n  {}\n{}", path_, fmt::join(faults, "\n  "), kRepackAdvice),
                        ExitStatus::kBadInput);
    }
    // Without --verify the status must not depend on how much a set's size allows to be read.
    if (!found.damage.empty()) {
      log_warning("{}. The figures leave out what is damaged, and --verify lists all of it.", found.damage.front());
    }
    Result result;
    context.world.agree_on_root([&] { result = census_result(dataset, found); });
    result.json["verified"] = verify_;
    if (verify_) result.text += "Every image matches its checksum.\n";
    if (!preview_.empty()) {
      draw_preview(dataset, context);
      result.text += fmt::format("Wrote {}\n", preview_);
    }
    return result;
  }

  void draw_preview(const DatasetInfo& dataset, const Context& context) const {
    if (lower_case(Path(preview_).extension().string()) != ".png") {
      throw InputError("--preview {} would be a PNG file. End its name in .png.", preview_);
    }
    std::vector<std::string> keys{"data.train=" + path_, "data.weights=[]"};
    keys.insert(keys.end(), overrides_.begin(), overrides_.end());
    Deck deck;
    context.world.agree([&] {
      deck = deck_.empty() ? parse_deck("", "the defaults", keys) : load_training_deck(find_deck(deck_), keys);
    });
    OutputFile output(preview_, {force_, {deck_}}, context.world);
    // An image's place decides what it meets, so the first of a short batch are those of the deck's own.
    deck.train.batch = std::min({deck.train.batch, dataset.images, kMostPreviewed});
    if (context.world.is_root()) {
      const Communicator alone = Communicator::self();
      Loader loader(deck, training_set_of(dataset), alone, context.io, context.device, {0, deck.train.batch}, 0);
      write_file(output.staged(), encode_png(contact_sheet(loader.next()[kPixels], deck.data.framing.size)));
    }
    output.commit();
  }

  /// Reading it checks every member and every operator.
  static Result inspect_exported(const Path& path) {
    const std::shared_ptr<const TowerSpec> tower = read_exported_file(path, {}).tower;
    return {{{"kind", "exported"},
             {"path", path.string()},
             {"parameters", count_parameters(tower->entries)},
             {"dimensions", tower->dimensions},
             {"input_size", nlohmann::json::parse(to_setting(tower->image.framing.size))}},
            describe_exported(*tower)};
  }

  Result inspect_checkpoint(const Path& path) const {
    if (!h5::File::is_hdf5(path) && checkpoint_step(path) < 0 && std::ifstream(path)) {
      throw InputError(
          "{} is neither a checkpoint nor a packed data set. `throng pack` reads images, and "
          "`throng export` weights files.",
          path.string());
    }
    const CheckpointReader checkpoint(path);
    const nlohmann::json& header = checkpoint.header();
    const Deck deck = parse_deck(header.at("deck"), path.string());
    if (verify_) checkpoint.verify_all();
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path));
    Result result{{{"kind", "checkpoint"},
                   {"path", path.string()},
                   {"arch", deck.backbone.arch},
                   {"bytes", bytes},
                   {"verified", verify_}}};
    for (const char* key : {"step", "cursor", "loss", "best", "deck"}) {
      result.json[key] = header.value(key, nlohmann::json());
    }
    if (header.contains("best_averaged")) result.json["best_averaged"] = header["best_averaged"];
    result.json["sub_centres"] = deck.head.sub_centres;
    if (deck.head.sub_centres > 1) log_info("Its head has {} centres for each class.", deck.head.sub_centres);
    result.json["has_average"] = has_averaged_weights(checkpoint);
    if (has_averaged_weights(checkpoint)) log_info("It also holds the average of train.ema, which --averaged takes.");
    result.json.update(header.at("data"));
    result.text = fmt::format(
        "{}: step {}, loss {}, {}\n{} from {} pixels to {} dimensions, trained on {} images of {} classes (fingerprint "
        "{})\n{}",
        path.string(), header.at("step").dump(), result.json["loss"].dump(), format_bytes(bytes), deck.backbone.arch,
        deck.data.framing.size, deck.backbone.embedding, result.json["images"].dump(), result.json["classes"].dump(),
        result.json["fingerprint"].get<std::string>(), verify_ ? "Every array matches its checksum.\n" : "");
    return result;
  }

  std::string path_;
  std::vector<std::string> overrides_;
  bool best_ = false;
  bool verify_ = false;
  std::string read_limit_ = "1GiB";
  std::string memory_ = "128MiB";
  std::string scratch_;
  std::string preview_;
  std::string deck_;
  bool force_ = false;
};

const Registration<Inspect> kInspect({"inspect", "Describe or check a packed data set, a checkpoint or a .pt2",
                                      "throng inspect data/faces --verify --preview batch.png --deck my.toml", false});

}  // namespace
}  // namespace throng
