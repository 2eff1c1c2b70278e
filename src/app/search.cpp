#include "app/embedding_arguments.hpp"
#include "app/search_arguments.hpp"
#include "app/source_arguments.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "eval/embed/source_embedding.hpp"
#include "eval/embed/text_lines.hpp"
#include "eval/retrieval/common_labels.hpp"
#include "eval/retrieval/image_search.hpp"
#include "eval/retrieval/search_page.hpp"
#include "formats/tables/csv_writer.hpp"
#include "io/output_file.hpp"

namespace throng {
namespace {

nlohmann::json json_of(const std::vector<QueryResult>& results) {
  nlohmann::json all = nlohmann::json::array();
  for (const QueryResult& query : results) {
    nlohmann::json neighbours = nlohmann::json::array();
    for (const auto& [image, row, score] : query.neighbours) {
      const nlohmann::json class_name = image.class_name.empty() ? nlohmann::json() : nlohmann::json(image.class_name);
      neighbours.push_back({{"name", image.name}, {"class", class_name}, {"score", score}, {"row", row}});
    }
    all.push_back({{"query", query.shown}, {"neighbours", std::move(neighbours)}});
  }
  return all;
}

/// A caption may hold line breaks and control codes.
std::string one_line(std::string_view name) {
  std::string line = printable(name);
  std::ranges::replace(line, '\n', ' ');
  return line;
}

std::string text_of(const std::vector<QueryResult>& results) {
  std::string text;
  for (const QueryResult& query : results) {
    text += one_line(query.shown) + '\n';
    for (int rank = 1; const auto& [image, row, score] : query.neighbours) {
      text += fmt::format("{:4}  {:7.4f}  {}{}\n", rank++, score, one_line(image.name),
                          image.class_name.empty() ? "" : fmt::format("  (class {})", image.class_name));
    }
  }
  return text;
}

void write_table(const Path& path, const std::vector<QueryResult>& results) {
  CsvWriter table(path, {"query", "rank", "name", "class", "score"});
  for (const QueryResult& query : results) {
    for (int rank = 1; const auto& [image, row, score] : query.neighbours) {
      table.add({query.shown, rank++, image.name, image.class_name, score});
    }
  }
  table.close();
}

class SearchCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("queries", queries_.sources, "What to search for: images, or folders or archives of them");
    arguments.add("--text", captions_, "Or a caption, with a two-tower model; repeat it for several").repeated();
    model_.declare(arguments);
    arguments.add("--gallery", gallery_, "What `throng embed` wrote, or any file that retrieve reads")
        .required()
        .path();
    arguments.add("-k", search_.k, "The neighbours to find for each query").between(1, kMostNeighbours);
    arguments.add("--out", out_, "F.csv for a table, or F.html for a page of pictures").path();
    arguments.add("--images", images_, "For the page: where the gallery's images are now").path();
    arguments.flag("--flip", flip_, "Add the embedding of each mirrored image; without it, as the gallery says");
    arguments.flag("--allow-mismatch", allows_mismatch_, "Search a gallery of another model or preprocessing too");
    queries_.declare(arguments);
    search_.declare_sweep(arguments);
    arguments.flag("--force", force_, "Replace the output if it exists");
  }

  Result run(const Context& context) override {
    const Communicator& ranks = context.world;
    check_options();
    const SweepOptions sweep = search_.sweep();
    pack::Options options = queries_.options();
    options.label_from = "none";
    const std::string password = queries_.password(ranks);
    std::optional<ImageSources> queries;
    if (captions_.empty()) queries.emplace(options, password, ranks);
    std::optional<EmbeddingFile> opened;
    ranks.agree([&] { opened.emplace(gallery_, LabelOptions().array); });
    const EmbeddingFile& gallery = *opened;
    log_info("{} is {}.", gallery.path().string(), gallery.reading());
    std::optional<OutputFile> output;
    if (!out_.empty()) output.emplace(out_, output_rules(queries, gallery), ranks);
    const ImageSearchResults found =
        queries ? search_by_images(*queries, gallery, sweep, context) : search_by_captions(gallery, sweep, context);
    Result result{{{"queries", found.queries.size()},
                   {"gallery", gallery.rows()},
                   {"skipped", found.skipped},
                   {"flip", model_.stamp().flip},
                   {"results", json_of(found.queries)}}};
    if (!queries) result.json["cut_captions"] = found.cut;
    if (output) {
      ranks.agree_on_root([&] {
        if (!writes_page()) return write_table(output->staged(), found.queries);
        const SearchPage page{queries ? &*queries : nullptr, gallery, images_, options.lists.root, password, doubt_};
        write_file(output->staged(), page.html(found.queries, context.io));
      });
      output->commit();
      result.json["out"] = out_;
      result.text = fmt::format("Wrote {} neighbours a query to {}\n", std::min(search_.k, gallery.rows()), out_);
    } else {
      result.text = text_of(found.queries);
    }
    if (found.skipped > 0) result.text += fmt::format("skipped as bad: {}\n", found.skipped);
    model_.report_precision(result.json);
    return result;
  }

 private:
  std::string out_extension() const { return lower_case(Path(out_).extension().string()); }
  bool writes_page() const { return out_extension() == ".html" || out_extension() == ".htm"; }

  ImageSearchResults search_by_images(const ImageSources& queries, const EmbeddingFile& gallery,
                                      const SweepOptions& sweep, const Context& context) {
    ImageEmbedder embedder = model_.load(context, flips(gallery), [&](int64_t count, Framing framing) {
      return sample_sources(queries, count, framing);
    });
    context.world.agree_on_root([&] { doubt_ = check_model(embedder.dimensions(), gallery); });
    return search_images(queries, embedder, gallery, search_.k, sweep, context.world);
  }

  ImageSearchResults search_by_captions(const EmbeddingFile& gallery, const SweepOptions& sweep,
                                        const Context& context) {
    model_.require_text_side("--text");
    TextEmbedder embedder = model_.load_text(context);
    context.world.agree_on_root([&] { doubt_ = check_model(embedder.dimensions(), gallery); });
    return search_captions(captions_, embedder, gallery, search_.k, sweep, context.world, context.device);
  }

  void check_queries() const {
    if (captions_.empty() && queries_.sources.empty()) {
      throw InputError("search needs queries. Name images, or give --text \"a caption\". See `throng search --help`.");
    }
    if (captions_.empty()) return;
    if (!queries_.sources.empty()) {
      throw InputError(
          "search takes images or --text, but has both --text {} and {}. Put a caption of several words in quotes.",
          in_quotes(captions_.back()), in_quotes(pack::shown_argument(queries_.sources[0])));
    }
    if (std::ranges::any_of(captions_, [](const std::string& caption) { return trim(caption).empty(); })) {
      throw InputError("--text is empty. Give a caption.");
    }
    if (flip_) throw InputError("--flip mirrors images, and --text embeds none. Leave it out.");
  }

  void check_options() const {
    check_queries();
    if (!out_.empty() && !writes_page() && out_extension() != ".csv") {
      throw InputError("--out {} names no format that search writes. End it in .csv or .html.", out_);
    }
    if (!images_.empty() && !writes_page()) {
      throw InputError("--images says where a page finds the gallery's pictures. Give --out F.html, or leave it out.");
    }
    if (std::error_code ignored; !images_.empty() && !std::filesystem::exists(images_, ignored)) {
      throw InputError("--images {} does not exist. Check the path.", pack::shown_argument(images_));
    }
  }

  OutputRules output_rules(const std::optional<ImageSources>& queries, const EmbeddingFile& gallery) const {
    OutputRules rules{force_, {model_.path(), images_}};
    std::ranges::copy(gallery.files(), std::back_inserter(rules.inputs));
    if (queries) std::ranges::copy(queries->origin().sources, std::back_inserter(rules.inputs));
    if (gallery.provenance()) std::ranges::copy(gallery.provenance()->images.sources, std::back_inserter(rules.inputs));
    return rules;
  }

  bool flips(const EmbeddingFile& gallery) const {
    if (flip_ || !gallery.provenance() || !gallery.provenance()->model.flip) return flip_;
    log_info("{} was made with --flip, so the images get it too.", gallery.name());
    return true;
  }

  /// Refuses a gallery of another model. Returns the warning that it has logged, if any.
  std::string check_model(int64_t dimensions, const EmbeddingFile& gallery) const {
    if (dimensions != gallery.dimensions()) {
      throw InputError("{} has {} dimensions, but the model {} gives {}. Embed the gallery with this model.",
                       gallery.name(), gallery.dimensions(), model_.path(), dimensions);
    }
    std::string doubt;
    if (gallery.provenance()) {
      const std::string difference = describe_difference(gallery.provenance()->model, model_.stamp());
      if (difference.empty()) return {};
      doubt = fmt::format("{} and this search are made {}.", gallery.name(), difference);
      if (!allows_mismatch_) {
        throw InputError("{} Give the gallery's model and options, embed the gallery again, or pass --allow-mismatch.",
                         doubt);
      }
    } else {
      doubt = fmt::format(
          "{} does not record its model, as `throng embed --out F.h5` would. The scores mean something only if it was "
          "made with this one{}.",
          gallery.name(), captions_.empty() ? fmt::format(", and {} --flip", flip_ ? "with" : "without") : "");
    }
    log_warning("{}", doubt);
    return doubt;
  }

  SourceArguments queries_;
  std::vector<std::string> captions_;
  EmbeddingArguments model_;
  std::string gallery_;
  SearchArguments search_{.k = 5};
  std::string out_;
  std::string images_;
  bool flip_ = false;
  bool allows_mismatch_ = false;
  bool force_ = false;
  std::string doubt_;  ///< on rank 0: check_model()'s warning
};

const Registration<SearchCommand> kSearch({"search",
                                           "Show the rows of a gallery that are nearest to your own images or captions",
                                           "throng search --model runs/faces --gallery faces.h5 photo.jpg -k 5"});

}  // namespace
}  // namespace throng
