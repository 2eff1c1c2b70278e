#include <algorithm>
#include <iterator>

#include "app/command.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "device/device.hpp"
#include "eval/cluster/agreement.hpp"
#include "eval/cluster/cluster_file.hpp"
#include "eval/cluster/cluster_plan.hpp"
#include "eval/cluster/fixed_point.hpp"
#include "eval/cluster/k_means.hpp"
#include "eval/cluster/seeding.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/retrieval/search_files.hpp"
#include "io/output_file.hpp"

namespace throng {
namespace {

nlohmann::json describe(const Iteration& iteration) {
  return {{"iteration", iteration.number},
          {"objective", iteration.objective},
          {"moved_rows", iteration.moved_rows},
          {"moved_centroids", iteration.moved_centroids},
          {"imbalance", iteration.imbalance},
          {"splits", iteration.splits},
          {"empty_clusters", iteration.empty_clusters}};
}

/// Whether the output gets the rows' names, which takes names in every file.
bool carries_names(const SearchFiles& inputs) {
  const auto unnamed = std::ranges::find_if(inputs.files, [](const auto& file) { return !file->has_names(); });
  if (unnamed != inputs.files.end() && inputs.query_names->has_names()) {
    log_warning("{} has no names, so the output has none for any row.", (*unnamed)->name());
  }
  return unnamed == inputs.files.end();
}

class Cluster final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments
        .add("--embeddings", embeddings_,
             "One or more files: .npy, .npz, .fvecs, .safetensors, .pt or HDF5; FILE:ARRAY picks an array")
        .required()
        .path();
    arguments.add("-k", k_, "The number of clusters").required().at_least(1);
    arguments.add("--iterations", iterations_, "The most times that the centroids move; it stops when nothing does")
        .at_least(0);
    arguments.add("--seed", seed_, "Picks the rows at which the centroids start").at_least(0);
    arguments.add("--init", init_, "Start from the centroids in this file instead, such as an earlier output").path();
    arguments.add("--memory", memory_, "The most that a rank may hold, as 2GiB");
    arguments.add("--labels", labels_.array, "The array of known labels, with which the clusters are compared");
    arguments
        .add("--labels-by", labels_.compared_by,
             "How labels of several files are compared; auto takes names if all have them")
        .one_of({"auto", "names", "numbers"});
    arguments.add("--unlabelled", labels_.unlabelled,
                  "The label that means none: a number, none, or auto for the only negative one or -1");
    arguments.add("--out", out_, "An .h5 file for the centroids, and each row's label and score").required().path();
    arguments.flag("--force", force_, "Replace the output if it exists");
  }

  Result run(const Context& context) override {
    const Stopwatch clock;
    const Communicator& ranks = context.world;
    const int64_t memory_bytes = memory_.empty() ? 0 : std::max<int64_t>(parse_bytes(memory_, "--memory"), 1);
    if (!is_named_hdf5(out_)) throw InputError("--out {} would be an HDF5 file. End its name in .h5.", out_);
    const SearchFiles inputs = open_search_files(embeddings_, {}, labels_, {{.cameras = "none"}, "--"}, ranks);
    const Embeddings& source = *inputs.queries;
    std::optional<CentroidFile> start;
    ranks.agree([&] {
      if (!init_.empty()) start.emplace(init_);
      check_shapes(source, start);
    });
    const bool has_names = carries_names(inputs);
    OutputFile output(out_, output_rules(inputs), ranks);
    const Path scratch = output.staged().string() + ".scratch";
    ranks.agree_on_root([&] { require_space(output.staged(), cluster_disk_bytes(source, k_)); });

    enter_phase("clustering");
    const std::unique_ptr<Collectives> collectives = make_collectives(ranks, context.device);
    const ClusterPlan plan = plan_clustering(source, k_, memory_bytes, ranks, context.device);
    log_info("A rank holds up to {} centroids and {} rows at once, which adds {} to its host{}.",
             plan.search.sweep.segment_rows, plan.search.sweep.block_rows, format_bytes(plan.memory.host_bytes),
             plan.memory.gpu_bytes > 0 ? fmt::format(" and {} to its GPU", format_bytes(plan.memory.gpu_bytes)) : "");
    const RowStream rows(source, plan.search, ranks, context.device);
    CentroidShard centroids(k_, source.dimensions(), ranks);
    start ? seed_from(*start, rows, ranks, centroids) : seed_from_rows(rows, seed_, ranks, centroids);
    KMeans k_means(rows, centroids, plan.search, scratch, ranks, context.device, *collectives);
    Result result = iterate(k_means, source);

    write_cluster_file(output.staged(), rows, k_means.assignments(), centroids, ranks);
    if (has_names) ranks.agree_on_root([&] { add_row_names(output.staged(), *inputs.query_names); });
    if (source.is_labelled()) {
      add_agreement(measure_agreement(rows, k_means.assignments(), plan.sorting_bytes, scratch, ranks), result);
    }
    output.commit();
    result.text += fmt::format("Wrote the centroids, and each row's label{} to {}\n",
                               has_names ? ", score and name" : " and score", out_);
    result.json["seconds"] = clock.seconds();
    result.json["peak_bytes"] = ranks.all_gather(peak_bytes(context.device));
    return result;
  }

 private:
  void check_shapes(const Embeddings& source, const std::optional<CentroidFile>& start) const {
    if (source.rows() > kMostClusteredRows) {
      throw InputError("{} has {} rows. Cluster at most {}, and label the rest with --init and --iterations 0.",
                       source.name(), source.rows(), kMostClusteredRows);
    }
    if (start && (start->rows() != k_ || start->dimensions() != source.dimensions())) {
      throw InputError(
          "--init {} has {} centroids of {} dimensions, but -k is {} and {} has {} dimensions. Make them agree.", init_,
          start->rows(), start->dimensions(), k_, source.name(), source.dimensions());
    }
    const bool only_assigns = start && iterations_ == 0;
    if (k_ > source.rows() && !only_assigns) {
      throw InputError("-k {} asks for more clusters than {} has rows. Give -k {} or less.", k_, source.name(),
                       source.rows());
    }
  }

  OutputRules output_rules(const SearchFiles& inputs) const {
    OutputRules rules{force_};
    for (const auto& file : inputs.files) std::ranges::copy(file->files(), std::back_inserter(rules.inputs));
    if (!init_.empty()) rules.inputs.emplace_back(init_);
    return rules;
  }

  Result iterate(KMeans& k_means, const Embeddings& source) const {
    nlohmann::json history;
    Iteration last;
    Stopwatch clock;
    const bool converged = k_means.run(iterations_, [&](const Iteration& iteration) {
      last = iteration;
      history.push_back(describe(last));
      log_info("Iteration {}: objective {:.6f}, {} rows moved, imbalance {:.3f}, {} splits, {}", last.number,
               last.objective, last.moved_rows, last.imbalance, last.splits, format_duration(clock.lap()));
    });
    if (last.empty_clusters > 0 && iterations_ > 0) {
      log_warning("{} of the {} clusters have no row. {}", last.empty_clusters, k_,
                  converged ? "The other clusters' rows are too alike to be parted, so give a smaller -k."
                            : "More --iterations would fill them.");
    }
    return {
        {{"rows", source.rows()},
         {"dimensions", source.dimensions()},
         {"clusters", k_},
         {"objective", last.objective},
         {"iterations", last.number},
         {"converged", converged},
         {"imbalance", last.imbalance},
         {"empty_clusters", last.empty_clusters},
         {"full_passes", k_means.full_passes()},
         {"history", history}},
        fmt::format("{} rows in {} clusters, {} after {} iterations. A row's mean cosine to its centroid is {:.4f}.\n",
                    source.rows(), k_, converged ? "settled" : "not yet settled", last.number, last.objective)};
  }

  static void add_agreement(const Agreement& agreement, Result& result) {
    if (agreement.classes < 2) return;  // against one class, any clusters are pure
    result.json["agreement"] = {
        {"rows", agreement.rows}, {"classes", agreement.classes}, {"purity", agreement.purity}, {"NMI", agreement.nmi}};
    result.text += fmt::format("Against the {} classes of the {} labelled rows: purity {:.4f}, NMI {:.4f}\n",
                               agreement.classes, agreement.rows, agreement.purity, agreement.nmi);
  }

  std::vector<std::string> embeddings_;
  int64_t k_ = 0;
  int64_t iterations_ = 25;
  int64_t seed_ = 0;
  std::string init_;
  std::string memory_;
  LabelOptions labels_;
  std::string out_;
  bool force_ = false;
};

const Registration<Cluster> kCluster({"cluster", "Group embeddings by spherical k-means, to label what has no labels",
                                      "throng cluster --embeddings photos.h5 -k 1000 --out clusters.h5"});

}  // namespace
}  // namespace throng
