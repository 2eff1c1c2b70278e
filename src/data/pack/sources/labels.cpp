#include "data/pack/sources/labels.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>
#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "formats/archives/names.hpp"
#include "formats/bytes/plain_file.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {
namespace {

using nlohmann::json;

constexpr size_t kMaxLabelBytes = 1024;
constexpr size_t kMostKeysShown = 12;
/// Unused label files are all read at first, and then one in so many.
constexpr int64_t kLabelFilesSampled = 64;

std::string label_of_text(std::string_view text, const char* holder) {
  const std::optional<int64_t> number = parse_integer(trim(text));
  std::string label = number ? std::to_string(*number) : normal_label(trim(text));
  if (label.empty() || label.size() > kMaxLabelBytes || printable(label) != label ||
      label.find('\n') != std::string::npos) {
    throw InputError("its {} does not hold one label", holder);
  }
  return label;
}

json parse_object(std::string_view bytes) {
  const std::string text = decode_text(bytes);
  json object = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (object.is_discarded()) {  // Python writes numbers that JSON lacks
    static const std::regex kNotFinite(R"(([:,\[] ?)(NaN|-?Infinity)\b)");
    object = json::parse(std::regex_replace(text, kNotFinite, "$1null"), nullptr, /*allow_exceptions=*/false);
  }
  if (!object.is_object()) throw InputError("its .json file does not hold a JSON object");
  return object;
}

std::vector<std::string> keys_of(const json& object) {
  std::vector<std::string> keys;
  for (const auto& item : object.items()) keys.push_back(item.key());
  return keys;
}

std::string listed_keys(const json& object) {
  std::vector<std::string> keys = keys_of(object);
  keys.resize(std::min(keys.size(), kMostKeysShown));
  return fmt::format("{}", fmt::join(keys, ", "));
}

/// Dots in `key` lead into nested objects. Null if there is no such value.
const json* find_value(const json& object, const std::string& key) {
  if (!object.is_object()) return nullptr;
  if (object.contains(key)) return &object[key];
  const size_t dot = key.find('.');
  if (dot == std::string::npos || !object.contains(key.substr(0, dot))) return nullptr;
  return find_value(object[key.substr(0, dot)], key.substr(dot + 1));
}

std::string label_in_json(std::string_view bytes, const std::string& key) {
  const json object = parse_object(bytes);
  const json* value = find_value(object, key);
  if (value == nullptr) throw InputError("its .json file has no key \"{}\", but {}", key, listed_keys(object));
  if (value->is_array() && value->size() == 1) value = &value->front();
  if (value->is_string()) return label_of_text(value->get_ref<const std::string&>(), ".json file's key");
  const bool is_whole = value->is_number_integer() || (value->is_number() && parse_integer(value->dump()));
  return label_of_text(is_whole || value->is_boolean() ? value->dump() : "", ".json file's key");
}

}  // namespace

std::string normal_label(std::string_view text) {
  const size_t point = text.find_first_of(".,");
  const std::optional<int64_t> number = point != std::string_view::npos ? parse_integer(text) : std::nullopt;
  if (number) return std::to_string(*number);
  const std::string name = normal_name(text);
  return name.empty() ? std::string(text) : name;
}

std::vector<size_t> named_like_labels(const std::vector<std::string>& names) {
  using Words = std::vector<std::string_view>;
  std::vector<size_t> found;
  for (const Words& words : {Words{"label", "labels"},
                             Words{"class", "cls", "class_id", "class_name", "classname", "identity", "identity_id",
                                   "person", "person_id", "subject", "subject_id", "category", "target"}}) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (std::ranges::count(words, lower_case(names[i])) > 0) found.push_back(i);
    }
    if (!found.empty()) break;
  }
  return found;
}

bool is_split_name(const std::string& word) {
  return std::ranges::count(
             std::vector<std::string>{"train", "test", "val", "valid", "validation", "query", "gallery", "probe"},
             lower_case(word)) > 0;
}

LabelRule::LabelRule(const std::string& text) : argument_(text.substr(text.find(':') + 1)) {
  if (text == "folder" || text == "cls") {
    kind_ = text == "cls" ? Kind::kCls : Kind::kFolder;
  } else if (text == "none") {
    kind_ = Kind::kNone;
  } else if (text.starts_with("json:") && !argument_.empty()) {
    kind_ = Kind::kJson;
  } else if (text.starts_with("name:") && !argument_.empty()) {
    kind_ = Kind::kName;
    pattern_.emplace(argument_, "--label-from", "label");
  } else if (text != "auto") {
    throw InputError("--label-from {} is not one of folder, cls, json:KEY, name:REGEX and none. Give one of them.",
                     text);
  }
}

std::string LabelRule::describe() const {
  if (kind_ == Kind::kFolder) return "the folder that holds the image";
  if (kind_ == Kind::kNone) return fmt::format("not looked for, and every image is \"{}\"", kUnlabelled);
  if (kind_ == Kind::kCls) return "what the image's .cls file holds";
  if (kind_ == Kind::kJson) return fmt::format("the key \"{}\" of the image's .json file", argument_);
  return fmt::format("what {} finds in the image's name", argument_);
}

std::string LabelRule::label_in_name(const std::string& name) const {
  const std::optional<std::string> label = pattern_ ? pattern_->find(name) : std::nullopt;
  if (!label) throw InputError("the pattern of --label-from finds no label in its name");
  return *label;
}

std::string LabelRule::label_in_file(std::string_view bytes) const {
  if (kind_ == Kind::kJson) return label_in_json(bytes, argument_);
  return label_of_text(bytes.size() <= kMaxLabelBytes ? decode_text(bytes) : "", ".cls file");
}

std::string LabelRule::label_beside(const Path& image) const {
  for (const Path& file : {Path(image).replace_extension(extension()), Path(image.string() + extension())}) {
    if (std::error_code ignored; std::filesystem::exists(file, ignored)) return label_in_file(read_image_file(file));
  }
  throw InputError("there is no {} file beside it", extension());
}

std::string infer_label_rule(std::string_view extension, std::string_view bytes) {
  if (extension == ".cls") return "cls";
  const json object = parse_object(bytes);
  const std::vector<std::string> keys = keys_of(object);
  const std::vector<size_t> found = named_like_labels(keys);
  if (found.size() == 1) return "json:" + keys[found[0]];
  throw InputError("it is unclear which key of its .json file is the label; pass --label-from json:KEY with one of {}",
                   listed_keys(object));
}

void UnusedLabelFiles::see(const std::string& source, const std::string& name,
                           const std::function<std::string()>& read) {
  const std::string extension = lower_case(Path(name).extension().string());
  if (extension != ".cls" && extension != ".json") return;
  ++seen_;
  if (seen_ > kLabelFilesSampled && seen_ % kLabelFilesSampled != 0) return;
  std::string rule = extension == ".cls" ? "cls" : "json:KEY";
  std::string label;
  try {
    const std::string bytes = read();
    label = LabelRule(rule = infer_label_rule(extension, bytes)).label_in_file(bytes);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it shows no label, and the warning below still holds
  }
  const std::string folder = fmt::format("{}/{}", source, folder_part(name));
  if (!label.empty() && std::exchange(last_folder_, folder) == folder && last_label_ != label) {
    throw InputError(
        "{} has label files, such as {}, that put the images of one folder in several classes. For those, pass "
        "--label-from {}. To make each folder a class all the same, pass --label-from folder.",
        source, name, rule);
  }
  if (!label.empty()) last_label_ = label;
  if (std::exchange(has_warned, true)) return;
  log_from_any_rank(fmt::format(
      "warning: {} has files such as {}, which are not used. If they hold the labels, pass --label-from {}, and if the "
      "folders are the classes, --label-from folder.",
      source, name, rule));
}

}  // namespace throng::pack
