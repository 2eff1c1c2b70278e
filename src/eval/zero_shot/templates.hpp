// The sentences into which `classify` puts a class's name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "eval/embed/text_lines.hpp"

namespace throng {

constexpr std::string_view kDefaultTemplate = "a photo of a {}.";

class PromptTemplate {
 public:
  /// Each {} or {c} in `text` is a place for the name.
  explicit PromptTemplate(std::string_view text);

  bool has_place() const { return pieces_.size() > 1; }
  std::string filled(std::string_view name) const;

 private:
  std::vector<std::string> pieces_;  ///< [places + 1] the text around them
};

/// Throws an InputError that names the first line which is no template.
std::vector<PromptTemplate> parse_templates(const TextLines& lines);

}  // namespace throng
