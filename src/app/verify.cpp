#include "app/embedding_arguments.hpp"
#include "app/rate_argument.hpp"
#include "app/verify_result.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "eval/pairs/pair_page.hpp"
#include "io/output_file.hpp"

namespace throng {
namespace {

class Verify final : public Command {
 public:
  void declare(Arguments& arguments) override {
    model_.declare(arguments);
    arguments.add("--pairs", pairs_, "One or more sets: insightface's .bin, a pairs.txt, or CFP's folder Split/FP")
        .required()
        .path();
    arguments
        .add("--images", images_, "The folder, tar or zip that a pairs.txt refers to: one for all sets, or one each")
        .path();
    arguments.add("--columns", columns_,
                  "What a text's columns hold, as in first,second,same or different,-,first,second");
    arguments.flag("--no-flip", no_flip_, "Do not add the embedding of each mirrored image");
    arguments.add("--far", fars_, "False accept rates, as 1e-3,1e-2, at which to give the TAR and the threshold");
    arguments.add("--out", out_, "A .csv for each pair's score, a .html for a page of the worst pairs, or both").path();
    arguments.add("--worst", worst_, "How many matches of a set the page shows, and how many mismatches")
        .between(0, 10000);
    arguments.flag("--force", force_, "Replace the outputs if they exist");
  }

  Result run(const Context& context) override {
    if (images_.size() > 1 && images_.size() != pairs_.size()) {
      throw InputError("--images has {} values for {} sets. Give one for all, or one for each.", images_.size(),
                       pairs_.size());
    }
    const std::vector<double> fars = parse_rates(fars_);
    std::optional<OutputFile> table;
    std::optional<OutputFile> page;
    open_outputs(table, page, context.world);

    const std::vector<std::string> names = set_names(pairs_);
    const std::vector<PairSet> sets = open_sets(names, fars, context.world);
    ImageEmbedder embedder = model_.load(context, !no_flip_, [&](int64_t count, Framing framing) {
      std::vector<uint8_t> pixels;
      for (const PairSet& set : sets) {
        std::ranges::copy(set.sample(ceil_div(count, std::ssize(sets)), framing), std::back_inserter(pixels));
      }
      return pixels;
    });
    std::vector<ScoredPairs> scored;
    for (size_t i = 0; i < sets.size(); ++i) {
      std::vector<double> distances = sets[i].distances(embedder);
      if (distances.empty()) model_.refuse_not_finite();
      scored.emplace_back(names[i], sets[i], std::move(distances), fars);
    }

    Result result = verify_result(scored);
    model_.report_precision(result.json);
    if (table) {
      context.world.agree_on_root([&] { write_pair_table(scored, table->staged()); });
      table->commit();
    }
    if (page) {
      const std::string html = pair_page(model_.path(), scored, worst_, context.world);
      context.world.agree_on_root([&] { write_file(page->staged(), html); });
      page->commit();
    }
    for (const std::string& path : out_) result.text += fmt::format("Wrote {}\n", path);
    return result;
  }

 private:
  void open_outputs(std::optional<OutputFile>& table, std::optional<OutputFile>& page,
                    const Communicator& ranks) const {
    OutputRules rules{force_, {pairs_.begin(), pairs_.end()}};
    rules.inputs.insert(rules.inputs.end(), images_.begin(), images_.end());
    rules.inputs.emplace_back(model_.path());
    // All names are checked before a file is opened.
    std::string table_path;
    std::string page_path;
    for (const std::string& path : out_) {
      const std::string extension = lower_case(Path(path).extension().string());
      if (extension != ".csv" && extension != ".html" && extension != ".htm") {
        throw InputError("--out {} must end in .csv, for each pair's score, or in .html, for the worst pairs.", path);
      }
      std::string& chosen = extension == ".csv" ? table_path : page_path;
      if (!chosen.empty()) throw InputError("--out has {} and {}. One file holds all sets, so name one.", chosen, path);
      chosen = path;
    }
    if (!table_path.empty()) table.emplace(table_path, rules, ranks);
    if (!page_path.empty()) page.emplace(page_path, rules, ranks);
  }

  std::vector<PairSet> open_sets(const std::vector<std::string>& names, const std::vector<double>& fars,
                                 const Communicator& ranks) const {
    std::vector<PairSet> sets;
    sets.reserve(pairs_.size());
    for (size_t i = 0; i < pairs_.size(); ++i) {
      const PairList& list =
          sets.emplace_back(pairs_[i], images_of_list(images_, i), "--images", ranks, columns_).list();
      for (const double far : fars) {
        if (can_measure(far, list.same)) continue;
        log_warning("{} cannot measure a FAR of {:g}: {}. Give a higher rate, or a larger set.", names[i], far,
                    why_not_measurable(far, list.same));
      }
    }
    return sets;
  }

  EmbeddingArguments model_;
  std::vector<std::string> pairs_;
  std::vector<std::string> images_;
  std::string columns_;
  bool no_flip_ = false;
  std::vector<std::string> fars_;
  std::vector<std::string> out_;
  int64_t worst_ = 20;
  bool force_ = false;
};

const Registration<Verify> kVerify({"verify", "Score a model on pairs of faces, by the ten-fold protocol",
                                    "throng verify --model runs/faces --pairs lfw.bin cfp_fp.bin --far 1e-3 --out "
                                    "worst.html"});

}  // namespace
}  // namespace throng
