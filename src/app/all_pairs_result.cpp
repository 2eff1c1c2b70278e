#include "app/all_pairs_result.hpp"

#include "app/search_arguments.hpp"
#include "core/log.hpp"
#include "eval/pairs/roc.hpp"

namespace throng {

void add_all_pairs(const AllPairs& pairs, std::span<const double> fars, bool is_cosine, Result& result) {
  nlohmann::json& json = result.json["all_pairs"] = {
      {"genuine", pairs.genuine}, {"impostors", pairs.impostors}, {"tiles", tiles_by_screen(pairs)}};
  result.text += fmt::format("All pairs: {} genuine, {} impostors\n", pairs.genuine, pairs.impostors);
  const auto add_line = [&](const std::string& name, const OperatingPoint& point) {
    result.text += fmt::format(
        "  {} {:.4f} from a {} of {:.6g}{}\n", name, point.tar, is_cosine ? "cosine" : "dot product", point.threshold,
        allowed_false_accepts(point.far, pairs.impostors) == 0 ? " (too few pairs: no false accept)" : "");
  };
  for (const double far : kReportedFars) json[tar_name(far)] = nullptr;
  for (const OperatingPoint& point : pairs.points) {
    json[tar_name(point.far)] = point.tar;
    json["thresholds"][tar_name(point.far)] = point.threshold;
    add_line(tar_name(point.far), point);
  }

  const char* threshold = is_cosine ? "far_threshold_cosine" : "far_threshold_dot";
  for (size_t index = 0; index < fars.size(); ++index) {
    nlohmann::json at_far{{"far", fars[index]}, {"tar", nullptr}, {threshold, nullptr}};
    if (pairs.chosen.empty() || allowed_false_accepts(fars[index], pairs.impostors) == 0) {
      log_warning("{} genuine and {} impostor pairs are too few to measure --far {:g}, so it gives no threshold.",
                  pairs.genuine, pairs.impostors, fars[index]);
    } else {
      at_far.update({{"tar", pairs.chosen[index].tar}, {threshold, pairs.chosen[index].threshold}});
      add_line(fmt::format("At --far {:g}, TAR", fars[index]), pairs.chosen[index]);
    }
    if (index == 0) json.update(at_far);
    json["at_far"].push_back(std::move(at_far));
  }
}

}  // namespace throng
