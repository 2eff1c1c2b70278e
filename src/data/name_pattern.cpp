#include "data/name_pattern.hpp"

#include <regex>

#include "core/error.hpp"
#include "formats/archives/names.hpp"

namespace throng {
namespace {

/// std::regex recurses for each letter.
constexpr size_t kLongestMatchedName = 1024;

/// A slash outside a negated set, as in [^/], shows that the pattern is about the folders too.
bool is_about_folders(const std::string& pattern) {
  static const std::regex kNegatedSet(R"(\[\^[^\]]*\])");
  return std::regex_replace(pattern, kNegatedSet, "").find('/') != std::string::npos;
}

}  // namespace

struct NamePattern::Compiled {
  std::regex regex;
  bool wants_path;
};

NamePattern::NamePattern(const std::string& pattern, const std::string& option, const std::string& wanted) {
  try {
    compiled_ = std::make_shared<const Compiled>(Compiled{std::regex(pattern), is_about_folders(pattern)});
  } catch (const std::regex_error& error) {
    throw InputError("{} name:{} is no regular expression: {} Write one as in 'name:^(\\d+)_', in quotes.", option,
                     pattern, error.what());
  }
  if (compiled_->regex.mark_count() > 1) {
    throw InputError("{} name:{} has several groups. Keep the {}'s, and write the others as (?:...).", option, pattern,
                     wanted);
  }
}

std::optional<std::string> NamePattern::find(const std::string& name) const {
  const std::string text(compiled_->wants_path ? name : file_part(name));
  std::smatch match;
  if (text.size() > kLongestMatchedName || !std::regex_search(text, match, compiled_->regex) ||
      match[match.size() - 1].length() == 0) {
    return std::nullopt;
  }
  return match[match.size() - 1];
}

}  // namespace throng
