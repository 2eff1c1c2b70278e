#include "eval/ijb/ijb.hpp"

#include "app/embedding_arguments.hpp"
#include "core/log.hpp"
#include "core/timer.hpp"
#include "data/augment/alignment.hpp"
#include "device/device.hpp"
#include "eval/ijb/open_set.hpp"
#include "eval/pairs/roc.hpp"

namespace throng {
namespace {

std::string figure(const nlohmann::json& value) {
  return value.is_number() ? fmt::format("{:.4f}", value.get<double>()) : "none";
}

std::string describe_open_set(const nlohmann::json& open_set) {
  std::string text = "1:N, open set:\n";
  for (const char* name : {"G1", "G2", "mean"}) {
    const nlohmann::json& metrics = open_set[name];
    text += fmt::format("  {:<4}", name);
    for (const double fpir : kReportedFpirs) {
      text += fmt::format("  {} {}", tpir_name(fpir), figure(metrics[tpir_name(fpir)]));
    }
    if (metrics.contains("gallery")) {
      text += fmt::format("  ({} probes with a mate among its {} templates, and {} without)", metrics["mated"].dump(),
                          metrics["gallery"].dump(), metrics["non_mated"].dump());
    }
    text += '\n';
  }
  return text;
}

/// Published networks of 112 x 96 were trained on the middle columns of the aligned face, and nothing in their files
/// says so.
void note_stretching(const Framing& framing) {
  if (framing.size.is_square() || framing.centre_crop > 0) return;
  log_info("Faces are aligned to {}, as by `throng pack`, and stretched to {}. --centre-crop 1 crops them instead.",
           ImageSize::square(kAlignedSize), framing.size);
}

class Ijb final : public Command {
 public:
  void declare(Arguments& arguments) override {
    model_.declare(arguments);
    arguments.add("--root", root_, "The folder that holds loose_crop/ and meta/").required().path();
    arguments.flag("--no-detector-score", no_detector_score_,
                   "Weigh images alike, as AdaFace does and insightface doesn't");
    arguments.flag("--no-flip", no_flip_, "Do not add the embedding of each mirrored image");
  }

  Result run(const Context& context) override {
    Stopwatch clock;
    const IjbSet set = read_ijb_set(root_, context.world);
    Result result{{{"set", set.name},
                   {"images", set.all_images},
                   {"templates", set.templates},
                   {"verification", nullptr},
                   {"identification", nullptr},
                   {"seconds", {{"lists", clock.lap()}}}},
                  fmt::format("{}: {} images in {} templates\n", set.name, set.all_images, set.templates)};
    ImageEmbedder embedder = model_.load(
        context, !no_flip_, [&](int64_t count, Framing framing) { return sample_faces(set, count, framing); });
    model_.report_precision(result.json);
    note_stretching(embedder.framing());
    const std::vector<float> templates = pool_templates(set, embedder, !no_detector_score_, context.world);
    if (templates.empty()) model_.refuse_not_finite();
    result.json["seconds"]["embedding"] = clock.lap();

    if (set.has_pairs) {
      const nlohmann::json& metrics = result.json["verification"] =
          verify_templates(set, templates, context.world, context.device);
      result.text += fmt::format("1:1, {} pairs: AUC {}\n", metrics["pairs"].dump(), figure(metrics["auc"]));
      for (const double far : kReportedFars) {
        result.text += fmt::format("  {} {}\n", tar_name(far), figure(metrics[tar_name(far)]));
      }
    }
    if (!set.probes.subjects.empty()) {
      const nlohmann::json& metrics = result.json["identification"] =
          identify_templates(set, templates, context.world, context.device);
      result.text += fmt::format("1:N, {} probes in a gallery of {}: rank 1 {}, rank 5 {}, rank 10 {}\n",
                                 metrics["queries"].dump(), metrics["gallery"].dump(), figure(metrics["R@1"]),
                                 figure(metrics["R@5"]), figure(metrics["R@10"]));
      result.text += describe_open_set(metrics["open_set"]);
    }
    result.json["seconds"]["scoring"] = clock.lap();
    result.json["peak_bytes"] = context.world.all_gather(peak_bytes(context.device));
    return result;
  }

 private:
  EmbeddingArguments model_;
  std::string root_;
  bool no_detector_score_ = false;
  bool no_flip_ = false;
};

const Registration<Ijb> kIjb({"ijb", "Score a model on IJB-B or IJB-C, 1:1 and 1:N",
                              "mpirun -n 4 throng ijb --model runs/faces --root /data/IJBC"});

}  // namespace
}  // namespace throng
