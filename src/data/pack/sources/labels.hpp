// Where a sample's label comes from: `pack --label-from`.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/files.hpp"
#include "data/name_pattern.hpp"

namespace throng::pack {

/// The one class of images that are packed without labels.
constexpr const char* kUnlabelled = "unlabelled";

/// Normalises a label, so that "3.0" and "3" are one class.
std::string normal_label(std::string_view text);

/// Which of a table's columns or a JSON object's keys are named as labels usually are: "label", or failing that the
/// like.
std::vector<size_t> named_like_labels(const std::vector<std::string>& names);

/// Whether it is "train", "test" or the like.
bool is_split_name(const std::string& word);

/// The methods that find a label throw an InputError that gives only the reason.
class LabelRule {
 public:
  /// Under kAuto each kind of source has its own way.
  enum class Kind { kAuto, kFolder, kCls, kJson, kName, kNone };

  /// Parses "auto", "folder", "cls", "json:KEY", "name:REGEX" or "none".
  explicit LabelRule(const std::string& text);

  Kind kind() const { return kind_; }
  /// Whether the sample's name alone gives the label, so that its source need have none.
  bool uses_name() const { return kind_ == Kind::kFolder || kind_ == Kind::kName || kind_ == Kind::kNone; }
  /// Whether the label is in a file beside the image, which then has this extension.
  bool uses_file() const { return kind_ == Kind::kCls || kind_ == Kind::kJson; }
  std::string extension() const { return kind_ == Kind::kJson ? ".json" : ".cls"; }
  /// Completes "a class is", for any kind but kAuto.
  std::string describe() const;

  std::string label_in_name(const std::string& name) const;
  std::string label_in_file(std::string_view bytes) const;
  std::string label_beside(const Path& image) const;

 private:
  Kind kind_ = Kind::kAuto;
  std::string argument_;  ///< the key, or the pattern's text
  std::optional<NamePattern> pattern_;
};

/// The rule for a label file whose kind the user has not stated: "cls", or "json:KEY" if one key is named like a label.
/// Throws an InputError that gives only the reason, and lists the keys.
std::string infer_label_rule(std::string_view extension, std::string_view bytes);

/// Sees the .cls and .json files in sources whose classes are taken from folders unasked. It warns once that they are
/// not used, and refuses the source if they show several classes in one folder.
class UnusedLabelFiles {
 public:
  /// Passes over any other file. `read` gives the file's bytes, and is called for a sample of them.
  void see(const std::string& source, const std::string& name, const std::function<std::string()>& read);

  bool has_warned = false;

 private:
  int64_t seen_ = 0;
  std::string last_folder_;  ///< with its source; this and the next are of the last file that held a label
  std::string last_label_;
};

}  // namespace throng::pack
