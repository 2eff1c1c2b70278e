#include "app/embedding_arguments.hpp"
#include "core/log.hpp"
#include "eval/pairs/pair_set.hpp"
#include "eval/pairs/roc.hpp"

namespace throng {
namespace {

constexpr double kSuspectAuc = 0.35;

std::string describe(const std::string& name, const nlohmann::json& metrics) {
  std::string text = fmt::format("{}: accuracy {:.4f} +- {:.4f} on {} pairs", name, metrics["accuracy"].get<double>(),
                                 metrics["std"].get<double>(), metrics["pairs"].get<int64_t>());
  if (!metrics["auc"].is_null()) text += fmt::format(", AUC {:.4f}", metrics["auc"].get<double>());
  for (const double far : kReportedFars) {
    const std::string key = tar_name(far);
    if (metrics.contains(key)) text += fmt::format(", {} {:.4f}", key, metrics[key].get<double>());
  }
  return text + '\n';
}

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
  }

  Result run(const Context& context) override {
    if (images_.size() > 1 && images_.size() != pairs_.size()) {
      throw InputError("--images has {} values for {} sets. Give one for all, or one for each.", images_.size(),
                       pairs_.size());
    }
    std::vector<PairSet> sets;
    sets.reserve(pairs_.size());
    for (size_t i = 0; i < pairs_.size(); ++i) {
      sets.emplace_back(pairs_[i], images_of_list(images_, i), "--images", context.world, columns_);
    }
    ImageEmbedder embedder = model_.load(context, !no_flip_, [&](int64_t count, Framing framing) {
      std::vector<uint8_t> pixels;
      for (const PairSet& set : sets) {
        std::ranges::copy(set.sample(ceil_div(count, std::ssize(sets)), framing), std::back_inserter(pixels));
      }
      return pixels;
    });

    const std::vector<std::string> names = set_names(pairs_);
    Result result;
    nlohmann::json by_name;
    double accuracy = 0;
    double deviation = 0;
    int64_t pairs = 0;
    for (size_t i = 0; i < sets.size(); ++i) {
      const nlohmann::json& metrics = by_name[names[i]] = sets[i].score(embedder);
      if (metrics.is_null()) model_.refuse_not_finite();
      if (metrics["auc"].is_number() && metrics["auc"] < kSuspectAuc) {
        log_warning("{} has an AUC far below chance. If its flag marks mismatches, say so with --columns.", names[i]);
      }
      accuracy += metrics["accuracy"].get<double>() / static_cast<double>(sets.size());
      deviation += metrics["std"].get<double>() / static_cast<double>(sets.size());
      pairs += metrics["pairs"].get<int64_t>();
      result.text += describe(names[i], metrics);
    }
    if (sets.size() == 1) {
      result.json = by_name.front();
    } else {
      result.json = {{"accuracy", accuracy}, {"std", deviation}, {"pairs", pairs}};
      result.text += fmt::format("Mean accuracy: {:.4f}", accuracy);
    }
    result.json["sets"] = by_name;
    model_.report_precision(result.json);
    return result;
  }

 private:
  EmbeddingArguments model_;
  std::vector<std::string> pairs_;
  std::vector<std::string> images_;
  std::string columns_;
  bool no_flip_ = false;
};

const Registration<Verify> kVerify({"verify", "Score a model on pairs of faces, by the ten-fold protocol",
                                    "throng verify --model runs/faces --pairs lfw.bin cfp_fp.bin"});

}  // namespace
}  // namespace throng
