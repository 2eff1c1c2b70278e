#include <algorithm>
#include <set>

#include "app/all_pairs_result.hpp"
#include "app/rate_argument.hpp"
#include "app/search_arguments.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "device/device.hpp"
#include "eval/retrieval/neighbour_output.hpp"
#include "eval/retrieval/retrieval_metrics.hpp"
#include "eval/retrieval/search_files.hpp"
#include "search/match_counts.hpp"

namespace throng {
namespace {

constexpr int64_t kListsShown = 5;
constexpr int64_t kNeighboursShown = 5;

std::string describe(const char* direction, const nlohmann::json& metrics, int64_t k) {
  std::string text = fmt::format("{}, {} queries:", direction, metrics["queries"].get<int64_t>());
  for (const int64_t within : std::set<int64_t>{1, 5, 10, k}) {
    text += fmt::format(" R@{} {:.4f},", within, metrics[fmt::format("R@{}", within)].get<double>());
  }
  for (const char* key : {"MRR", "R-precision", "MAP@R", "mAP"}) {
    if (metrics.contains(key)) text += fmt::format(" {} {:.4f},", key, metrics[key].get<double>());
  }
  return text + fmt::format(" mean rank {:.2f}, median rank {}\n", metrics["mean_rank"].get<double>(),
                            metrics["median_rank"].get<int64_t>());
}

/// The first lists, for a search that has nothing else to show.
std::string preview(const NeighbourLists& lists, const SearchFiles& files) {
  std::string text;
  for (int64_t i = 0; i < std::min(lists.queries.size(), kListsShown); ++i) {
    text += fmt::format("Query {}:", files.query_names->names(Range{i, i + 1}.shifted(lists.queries.begin))[0]);
    const auto ids = std::span(lists.ids).subspan(i * lists.length, std::min(lists.length, kNeighboursShown));
    for (int64_t at = i * lists.length; const RowName& neighbour : files.gallery_names->look_up(ids)) {
      text += fmt::format(" {} ({:.4f})", neighbour.name, lists.scores[at++]);
    }
    text += '\n';
  }
  return text;
}

/// Logs the rules with their counts, and returns the counts. Collective.
nlohmann::json report_rules(const SearchRules& rules, const SearchFiles& files, const Search& search) {
  for (const Embeddings* side : {&search.queries, &search.gallery}) {
    if (side->is_labelled()) continue;
    throw InputError(
        "--cameras, --junk and --distractors need labels, and {} has none. Write it with `throng embed "
        "--out F.h5`, or name its labels with --labels.",
        side->name());
  }
  const RuleCounts counts = RuleCounts::of(files.marks, count_matches(search).same_camera);
  rules.log("this search", counts);
  return counts.describe();
}

/// Images and captions share no names, so only one source for both shows that their rows are in one order.
void warn_of_other_sources(const SearchFiles& files, size_t query_files) {
  if (std::ranges::none_of(files.files, &EmbeddingFile::holds_captions)) return;
  std::vector<std::string> of_queries;
  std::vector<std::string> of_gallery;
  for (size_t number = 0; number < files.files.size(); ++number) {
    const std::optional<Provenance>& provenance = files.files[number]->provenance();
    if (!provenance) return;
    for (const std::string& source : provenance->images.sources) {
      const std::string path = source.ends_with('/') ? source.substr(0, source.size() - 1) : source;
      (number < query_files ? of_queries : of_gallery).push_back(path.empty() ? "a command" : path);
    }
  }
  if (of_queries == of_gallery || of_queries.empty() || of_gallery.empty()) return;
  const auto shown = [](const std::vector<std::string>& paths) {
    return paths[0] + (paths.size() > 1 ? " and more" : "");
  };
  log_warning(
      "--paired matches row i with row i, but the queries were embedded from {} and the gallery from {}. Unless those "
      "are in one order, the scores mean nothing: embed both sides from one packed set.",
      shown(of_queries), shown(of_gallery));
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
    arguments.add("--cameras", rules_.cameras,
                  "Leave a query's own camera's matches out. Cameras come from: market or msmt17 for such names, "
                  "name:REGEX, array, array:NAME, or none");
    arguments.add("--junk", rules_.junk, "The identity that is in no ranking, or none; auto is -1 with --cameras");
    arguments.add("--distractors", rules_.distractors,
                  "The identity that matches nothing, or none; auto is 0000 with --cameras market");
    arguments.flag("--no-map", no_map_, "Leave out mAP, which is slow with large classes");
    arguments.flag("--no-map-at-r", no_map_at_r_, "Leave out MAP@R and R-precision too, which is faster still");
    arguments.flag("--all-pairs", all_pairs_, "Also give TAR at FAR over every pair, by the labels");
    arguments.add("--far", far_,
                  "False accept rates, as 1e-3,1e-2, at which to give the TAR and the cosine over all pairs");
    arguments.add("--out", out_, "F.h5 or F.csv, for the neighbours' rows, names and scores").path();
    arguments.flag("--force", force_, "Replace the output if it exists");
  }

  Result run(const Context& context) override {
    const std::vector<double> fars = parse_rates(far_);
    all_pairs_ = all_pairs_ || !fars.empty();
    SweepOptions sweep = search_.sweep();
    const SearchRules rules = search_rules();
    const SearchFiles files = open_search_files(queries_, gallery_, labels_, rules, context.world);
    const std::unique_ptr<Collectives> collectives = make_collectives(context.world, context.device);
    const Search search{*files.queries, files.gallery ? *files.gallery : *files.queries, context.world, context.device,
                        *collectives};
    const Matching matching = matching_of(search);
    if (matching == Matching::kPaired) warn_of_other_sources(files, queries_.size());
    const nlohmann::json rule_counts = rules.any() ? report_rules(rules, files, search) : nlohmann::json();
    std::optional<NeighbourOutput> output;
    if (!out_.empty()) output.emplace(out_, force_, files, search, search_.k);

    enter_phase("evaluation");
    if (context.device.space == Space::kCuda) sweep.room_bytes = spare_bytes(search, sweep);  // for both searches
    Result result = find_neighbours(search, files, {.sweep = sweep, .matching = matching, .depth = depth()}, output);
    if (rules.any()) result.json["rules"] = rule_counts;
    if (all_pairs_) add_all_pairs(score_all_pairs(search, sweep, fars), fars, sweep.cosine, result);
    result.json["peak_bytes"] = context.world.all_gather(peak_bytes(context.device));
    return result;
  }

 private:
  Depth depth() const {
    if (no_map_at_r_) return Depth::kFirstMatch;
    return no_map_ ? Depth::kFirstR : Depth::kAllMatches;
  }

  SearchRules search_rules() const {
    if (!search_.paired) return {rules_, "--"};
    if (SearchRules(rules_, "--").any()) {
      throw InputError("--cameras, --junk and --distractors go by labels, and --paired by rows. Give one kind.");
    }
    return {{.cameras = "none"}, "--"};
  }

  Matching matching_of(const Search& search) const {
    const bool labelled = search.queries.is_labelled() && search.gallery.is_labelled();
    const Embeddings& unlabelled = search.queries.is_labelled() ? search.gallery : search.queries;
    if (all_pairs_ && search_.paired) {
      throw InputError("--all-pairs and --far go by labels, and --paired by rows. Give one kind.");
    }
    if (all_pairs_ && !labelled) {
      throw InputError("{} needs labels, and {} has none. Embed folders of classes with `throng embed --out F.h5`.",
                       far_.empty() ? "--all-pairs" : "--far", unlabelled.name());
    }
    if (!search_.paired) {
      if (labelled && !is_one_class(search.queries, search.gallery, search.ranks)) return Matching::kLabels;
      const std::string reason = labelled
                                     ? "All rows are of one class, or have no label"
                                     : fmt::format("{} has no labels, and there is no --paired", unlabelled.name());
      log_info("{}, so there are no metrics.{}", reason,
               out_.empty() ? " --out F.csv or F.h5 keeps the neighbours." : "");
      return Matching::kNone;
    }
    if (search.same_set()) throw InputError("--paired matches each query with a row of the gallery. Give --gallery.");
    if (search.queries.rows() != search.gallery.rows()) {
      throw InputError("--paired matches row i with row i, but {} has {} rows and {} has {}. Check the files.",
                       search.queries.name(), search.queries.rows(), search.gallery.name(), search.gallery.rows());
    }
    return Matching::kPaired;
  }

  Result find_neighbours(const Search& search, const SearchFiles& files, RetrievalOptions options,
                         std::optional<NeighbourOutput>& output) const {
    Result result;
    options.note_many_matches = [this](int64_t matches) {
      if (no_map_) {
        log_info(
            "MAP@R and R-precision need each query's {} nearest rows, which is slow. --no-map-at-r leaves them out.",
            matches);
      } else {
        log_info(
            "A query has up to {} matches, and mAP needs the place of each, which is slow. --no-map leaves it out, "
            "and --no-map-at-r also MAP@R and R-precision.",
            matches);
      }
    };
    if (output) {
      options.take = [&](const NeighbourLists& lists) { output->write(lists); };
    } else if (options.matching == Matching::kNone) {
      options.take = [&](const NeighbourLists& lists) {
        result.text += lists.queries.begin == 0 ? preview(lists, files) : "";
      };
    }
    if (options.take) options.k = search_.k;
    const Retrieval retrieval = retrieve(search, options);
    if (output) output->commit(retrieval);

    const nlohmann::json metrics = query_metrics(retrieval, search_.k);
    result.json = {{"queries", search.queries.rows()},
                   {"gallery", search.gallery.rows()},
                   {"query_to_gallery", metrics},
                   {"streamed", retrieval.streamed},
                   {"tiles", tiles_by_screen(retrieval)}};
    const int64_t matched = metrics["queries"];
    if (matched > 0) result.text += describe("Query to gallery", metrics, search_.k);
    if (options.matching == Matching::kLabels)
      add_labelled_results(retrieval, matched, search.queries.has_cameras(), result);
    if (options.matching == Matching::kPaired) {
      result.json["gallery_to_query"] = rank_metrics(retrieval.gallery_ranks, search_.k);
      result.text += describe("Gallery to query", result.json["gallery_to_query"], search_.k);
    }
    if (output) result.text += fmt::format("Wrote {} neighbours a query to {}\n", list_length(search, search_.k), out_);
    return result;
  }

  void add_labelled_results(const Retrieval& retrieval, int64_t matched, bool has_rules, Result& result) const {
    const int64_t queries = std::ssize(retrieval.ranks);
    result.json["queries_without_match"] = queries - matched;
    result.json["query_to_gallery"]["CMC"] = cmc_curve(retrieval.ranks, std::max(search_.k, kPublishedRanks.back()));
    if (no_map_at_r_) result.text += "mAP, MAP@R and R-precision were left out.\n";
    if (no_map_ && !no_map_at_r_) result.text += "mAP was left out.\n";
    if (matched == queries) return;
    log_warning("{} of {} queries have no match in the gallery{}, and are left out of the metrics.{}",
                queries - matched, queries, has_rules ? " under these rules" : "",
                matched == 0 ? " Check that both sides name their classes alike." : "");
  }

  std::vector<std::string> queries_;
  std::vector<std::string> gallery_;
  SearchArguments search_;
  LabelOptions labels_;
  RuleOptions rules_;
  bool no_map_ = false;
  bool no_map_at_r_ = false;
  bool all_pairs_ = false;
  std::vector<std::string> far_;
  std::string out_;
  bool force_ = false;
};

const Registration<Retrieve> kRetrieve({"retrieve", "Find exact nearest neighbours, and score the search",
                                        "throng retrieve --queries images.npy --gallery texts.npy --paired"});

}  // namespace
}  // namespace throng
