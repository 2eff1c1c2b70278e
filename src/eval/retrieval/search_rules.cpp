#include "eval/retrieval/search_rules.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <unordered_set>
#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "formats/tables/table.hpp"
#include "kernels/search/retrieval.hpp"
#include "search/embeddings.hpp"

namespace throng {
namespace {

struct NamingScheme {
  const char* option;
  const char* data_set;
  const char* example;
  const char* camera;    ///< the pattern that finds it
  const char* telltale;  ///< a stricter one, which other sets' names are unlikely to fit
};

/// DukeMTMC-reID and VeRi-776 name their images as Market-1501 does.
constexpr std::array kNamingSchemes{
    NamingScheme{"market", "Market-1501", "0002_c1s1_000451_03.jpg", R"(^-?\d+_c(\d+))", R"(^-?\d+_c\d+[s_.])"},
    NamingScheme{"msmt17", "MSMT17", "0000_000_01_0303morning_0015_0.jpg", R"(^\d+_\d+_(\d+)_)",
                 R"(^\d+_\d+_\d+_\d{4}(?:morning|noon|afternoon))"}};

const NamingScheme* scheme_called(const std::string& option) {
  const auto found = std::ranges::find(kNamingSchemes, option, &NamingScheme::option);
  return found != kNamingSchemes.end() ? &*found : nullptr;
}

/// One spelling for "0000" and "0".
std::string by_value(const std::string& text) {
  const std::optional<int64_t> number = parse_integer(text);
  return number ? std::to_string(*number) : composed(text);
}

/// A camera that is not a plain number is known by 62 bits of its text's hash.
int64_t camera_number(const std::string& text) {
  constexpr int64_t kFirstHashed = int64_t{1} << 62;
  if (const std::optional<int64_t> number = parse_integer(text); number && Range{0, kFirstHashed}.contains(*number)) {
    return *number;
  }
  return kFirstHashed + static_cast<int64_t>(std::hash<std::string>()(by_value(text)) >> 2);
}

/// `usual` is what "auto" stands for.
std::optional<std::string> chosen_identity(const std::string& option, const char* usual) {
  const std::string text = option == "auto" ? usual : std::string(trim(option));
  return text == "none" || text.empty() ? std::nullopt : std::optional(by_value(text));
}

}  // namespace

int64_t label_in_role(int64_t label, RowRole role) {
  if (role == RowRole::kJunk) return kernels::kJunkLabel;
  return role == RowRole::kDistractor ? -1 : label;
}

RuleCounts RuleCounts::of(const std::vector<const RowMarks*>& sides, int64_t same_camera_pairs) {
  RuleCounts counts{.same_camera_pairs = same_camera_pairs};
  std::unordered_set<int64_t> cameras;
  for (const RowMarks* side : sides) {
    cameras.insert(side->cameras.begin(), side->cameras.end());
    counts.junk += std::ranges::count(side->roles, RowRole::kJunk);
    counts.distractors += std::ranges::count(side->roles, RowRole::kDistractor);
  }
  cameras.erase(kNoCamera);
  counts.cameras = std::ssize(cameras);
  return counts;
}

nlohmann::json RuleCounts::describe() const {
  return {{"cameras", cameras}, {"same_camera_pairs", same_camera_pairs}, {"junk", junk}, {"distractors", distractors}};
}

SearchRules::SearchRules(RuleOptions options, std::string prefix)
    : options_(std::move(options)), prefix_(std::move(prefix)) {
  const std::string& cameras = options_.cameras;
  const std::string argument = cameras.substr(cameras.find(':') + 1);
  const std::string option = prefix_ + "cameras";
  if (const NamingScheme* scheme = scheme_called(cameras)) {
    camera_pattern_.emplace(scheme->camera, option, "camera");
  } else if (cameras.starts_with("name:") && !argument.empty()) {
    camera_pattern_.emplace(argument, option, "camera");
  } else if (cameras == "array" || (cameras.starts_with("array:") && !argument.empty())) {
    cameras_array_ = cameras == "array" ? "cameras" : argument;
  } else if (!cameras.empty() && cameras != "none") {
    throw InputError("{} {} is not one of market, msmt17, name:REGEX, array, array:NAME and none. Give one of them.",
                     option, cameras);
  }
  if (cameras == "market") identity_pattern_.emplace(R"(^(-?\d+)_)", option, "identity");
  junk_ = chosen_identity(options_.junk, has_cameras() ? "-1" : "none");
  distractors_ = chosen_identity(options_.distractors, cameras == "market" ? "0" : "none");
  if (junk_ && junk_ == distractors_) {
    throw InputError("the identity {0} would be both junk and the distractors. Set {1}junk or {1}distractors to none.",
                     *junk_, prefix_);
  }
}

void SearchRules::mark(int64_t row, const std::string& camera_source, const std::string& identity,
                       RowMarks& marks) const {
  marks.cameras[row] = kNoCamera;
  if (reads_names()) {
    const std::optional<std::string> camera = camera_pattern_->find(camera_source);
    if (!camera) {
      const NamingScheme* scheme = scheme_called(options_.cameras);
      throw InputError(
          "{0}cameras {1} finds no camera in the name \"{2}\"{3}. Leave that image out, or give {0}cameras a "
          "pattern that fits all names, as in 'name:_c(\\d+)'.{4}",
          prefix_, options_.cameras, camera_source,
          scheme != nullptr ? fmt::format(", which is not like {}", scheme->example) : "",
          prefix_ == "validation." ? " A list gives each set its own, as in [none, market]." : "");
    }
    marks.cameras[row] = camera_number(*camera);
  } else if (has_cameras()) {
    if (camera_source.empty()) throw InputError("its camera is empty. Store one for each row.");
    marks.cameras[row] = camera_number(camera_source);
  }
  const std::string who = by_value(identity_pattern_ ? identity_pattern_->find(camera_source).value_or("") : identity);
  marks.roles[row] = RowRole::kPlain;
  if (who == junk_) marks.roles[row] = RowRole::kJunk;
  if (who == distractors_) marks.roles[row] = RowRole::kDistractor;
}

void SearchRules::warn_of_unused_cameras(const std::string& set, const std::string& name) const {
  if (!is_silent_on_cameras()) return;
  for (const NamingScheme& scheme : kNamingSchemes) {
    if (!NamePattern(scheme.telltale, "", "").find(name)) continue;
    log_warning(
        "{0} has names like {1}'s, such as {2}, but no camera rule is in force. Matches from a query's own camera then "
        "count, which inflates the scores. For the published protocol give {3}{4}, and otherwise {3}none.",
        set, scheme.data_set, name, prefix_ + (prefix_ == "--" ? "cameras " : "cameras="), scheme.option);
  }
}

void SearchRules::log(const std::string& title, const RuleCounts& counts) const {
  if (!any()) return;
  log_info("The rules of {}:", title);
  if (has_cameras()) {
    log_info("  {} cameras, by {}cameras {}: {} pairs of one identity and one camera are left out", counts.cameras,
             prefix_, options_.cameras, counts.same_camera_pairs);
  }
  if (junk_) log_info("  {} images of identity {} are junk, and left out ({}junk)", counts.junk, *junk_, prefix_);
  if (distractors_) {
    log_info("  {} images of identity {} are distractors, and match nothing ({}distractors)", counts.distractors,
             *distractors_, prefix_);
  }
}

std::string SearchRules::identity() const {
  if (!any()) return "";
  return fmt::format(" with cameras {}, junk {}, distractors {}", has_cameras() ? options_.cameras : "none",
                     junk_.value_or("none"), distractors_.value_or("none"));
}

}  // namespace throng
