#include <algorithm>
#include <iterator>
#include <set>

#include "app/search_arguments.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "device/device.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/pairs/all_pairs.hpp"
#include "eval/pairs/roc.hpp"
#include "eval/retrieval/neighbour_file.hpp"
#include "eval/retrieval/retrieval_metrics.hpp"
#include "eval/retrieval/search_files.hpp"
#include "io/output_file.hpp"

namespace throng {
namespace {

constexpr int64_t kListsShown = 5;
constexpr int64_t kNeighboursShown = 5;

std::string describe(const char* direction, const nlohmann::json& metrics, int64_t k) {
  std::string text = fmt::format("{}, {} queries:", direction, metrics["queries"].get<int64_t>());
  for (const int64_t within : std::set<int64_t>{1, 5, 10, k}) {
    text += fmt::format(" R@{} {:.4f},", within, metrics[fmt::format("R@{}", within)].get<double>());
  }
  for (const char* key : {"MRR", "R-precision", "MAP@R"}) {
    if (metrics.contains(key)) text += fmt::format(" {} {:.4f},", key, metrics[key].get<double>());
  }
  return text + fmt::format(" mean rank {:.2f}, median rank {}\n", metrics["mean_rank"].get<double>(),
                            metrics["median_rank"].get<int64_t>());
}

/// The first lists, for a search that has nothing else to show.
std::string preview(const NeighbourLists& lists) {
  std::string text;
  for (int64_t i = 0; i < std::min(lists.queries.size(), kListsShown); ++i) {
    text += fmt::format("Query {}:", lists.queries.begin + i);
    for (int64_t at = i * lists.length; at < i * lists.length + std::min(lists.length, kNeighboursShown); ++at) {
      text += fmt::format(" {} ({:.4f})", lists.ids[at], lists.scores[at]);
    }
    text += '\n';
  }
  return text;
}

class Retrieve final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments
        .add("--queries", queries_,
             "Embeddings: .npy, .npz, .fvecs, .safetensors, .pt or HDF5; FILE:ARRAY picks an array")
        .required()
        .path();
    arguments
        .add("--gallery", gallery_, "One or more such files; without it the queries are searched against each other")
        .path();
    search_.declare(arguments);
    arguments.add("--labels", labels_.array, "The array beside the embeddings that holds their labels");
    arguments
        .add("--labels-by", labels_.compared_by,
             "How labels of several files are compared; auto takes names if all have them")
        .one_of({"auto", "names", "numbers"});
    arguments.add("--unlabelled", labels_.unlabelled,
                  "The label that means none: a number, none, or auto for the only negative one or -1");
    arguments.flag("--no-map-at-r", no_map_at_r_, "Leave out MAP@R and R-precision, which are slow with large classes");
    arguments.flag("--all-pairs", all_pairs_, "Also give TAR at FAR over every pair, by the labels");
    arguments.add("--out", out_, "An .h5 file for the neighbours' ids and scores").path();
    arguments.flag("--force", force_, "Replace the output if it exists");
  }

  Result run(const Context& context) override {
    SweepOptions sweep = search_.sweep();
    const SearchFiles files = open_search_files(queries_, gallery_, labels_, context.world);
    const std::unique_ptr<Collectives> collectives = make_collectives(context.world, context.device);
    const Search search{*files.queries, files.gallery ? *files.gallery : *files.queries, context.world, context.device,
                        *collectives};
    const Matching matching = matching_of(search);
    std::optional<OutputFile> output;
    if (!out_.empty()) output.emplace(out_, output_rules(files), context.world);

    enter_phase("evaluation");
    if (context.device.space == Space::kCuda) sweep.room_bytes = spare_bytes(search, sweep);  // for both searches
    Result result = find_neighbours(search, {.sweep = sweep, .matching = matching, .top_r = !no_map_at_r_}, output);
    if (all_pairs_) add_all_pairs(score_all_pairs(search, sweep), result);
    result.json["peak_bytes"] = context.world.all_gather(peak_bytes(context.device));
    return result;
  }

 private:
  Matching matching_of(const Search& search) const {
    const bool labelled = search.queries.is_labelled() && search.gallery.is_labelled();
    if (all_pairs_ && search_.paired) {
      throw InputError("--all-pairs goes by labels, and --paired by rows. Give one of them.");
    }
    if (all_pairs_ && !labelled) {
      throw InputError("--all-pairs needs labels, and {} has none. Write it with `throng embed --out F.h5`.",
                       (search.queries.is_labelled() ? search.gallery : search.queries).name());
    }
    if (!search_.paired) return labelled ? Matching::kLabels : Matching::kNone;
    if (search.same_set()) throw InputError("--paired matches each query with a row of the gallery. Give --gallery.");
    if (search.queries.rows() != search.gallery.rows()) {
      throw InputError("--paired matches row i with row i, but {} has {} rows and {} has {}. Check the files.",
                       search.queries.name(), search.queries.rows(), search.gallery.name(), search.gallery.rows());
    }
    return Matching::kPaired;
  }

  OutputRules output_rules(const SearchFiles& inputs) const {
    if (!is_named_hdf5(out_)) throw InputError("--out {} would be an HDF5 file. End its name in .h5.", out_);
    OutputRules rules{force_};
    for (const auto& file : inputs.files) std::ranges::copy(file->files(), std::back_inserter(rules.inputs));
    return rules;
  }

  Result find_neighbours(const Search& search, RetrievalOptions options, std::optional<OutputFile>& output) const {
    Result result;
    std::optional<NeighbourFile> file;
    options.note_long_lists = [](int64_t length) {
      log_info("MAP@R and R-precision need each query's {} nearest rows, which is slow. --no-map-at-r leaves them out.",
               length);
    };
    if (output) {
      file.emplace(output->staged(), search, search_.k);
      options.take = [&](const NeighbourLists& lists) { file->write(lists); };
    } else if (options.matching == Matching::kNone) {
      log_info("There are no labels and no --paired, so there are no metrics. --out F.h5 keeps the neighbours.");
      options.take = [&](const NeighbourLists& lists) {
        result.text += lists.queries.begin == 0 ? preview(lists) : "";
      };
    }
    if (options.take) options.k = search_.k;
    const Retrieval retrieval = retrieve(search, options);
    if (file) {
      file->finish(retrieval);
      output->commit();
    }

    const nlohmann::json metrics = query_metrics(retrieval, search_.k);
    result.json = {{"queries", search.queries.rows()},
                   {"gallery", search.gallery.rows()},
                   {"query_to_gallery", metrics},
                   {"streamed", retrieval.streamed},
                   {"tiles", tiles_by_screen(retrieval)}};
    const int64_t matched = metrics["queries"];
    if (matched > 0) result.text += describe("Query to gallery", metrics, search_.k);
    if (options.matching == Matching::kLabels && no_map_at_r_) result.text += "MAP@R and R-precision were left out.\n";
    if (options.matching == Matching::kLabels && matched < search.queries.rows()) {
      log_warning("{} of {} queries have no match in the gallery, and are left out of the metrics.{}",
                  search.queries.rows() - matched, search.queries.rows(),
                  matched == 0 ? " Check that both sides name their classes alike." : "");
    }
    if (options.matching == Matching::kPaired) {
      result.json["gallery_to_query"] = rank_metrics(retrieval.gallery_ranks, search_.k);
      result.text += describe("Gallery to query", result.json["gallery_to_query"], search_.k);
    }
    if (file) result.text += fmt::format("Wrote {} neighbours a query to {}\n", list_length(search, search_.k), out_);
    return result;
  }

  static void add_all_pairs(const AllPairs& pairs, Result& result) {
    nlohmann::json& json = result.json["all_pairs"] = {
        {"genuine", pairs.genuine}, {"impostors", pairs.impostors}, {"tiles", tiles_by_screen(pairs)}};
    result.text += fmt::format("All pairs: {} genuine, {} impostors\n", pairs.genuine, pairs.impostors);
    for (const double far : kReportedFars) json[tar_name(far)] = nullptr;
    for (const auto& [far, tar, threshold] : pairs.points) {
      json[tar_name(far)] = tar;
      json["thresholds"][tar_name(far)] = threshold;
      result.text +=
          fmt::format("  {} {:.4f} from a score of {:.6g}{}\n", tar_name(far), tar, threshold,
                      allowed_false_accepts(far, pairs.impostors) == 0 ? " (too few pairs: no false accept)" : "");
    }
  }

  std::vector<std::string> queries_;
  std::vector<std::string> gallery_;
  SearchArguments search_;
  LabelOptions labels_;
  bool no_map_at_r_ = false;
  bool all_pairs_ = false;
  std::string out_;
  bool force_ = false;
};

const Registration<Retrieve> kRetrieve({"retrieve", "Find exact nearest neighbours, and score the search",
                                        "throng retrieve --queries images.npy --gallery texts.npy --paired"});

}  // namespace
}  // namespace throng
