// A user's regular expression that picks something out of an image's name, as `name:REGEX` does in several options.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace throng {

class NamePattern {
 public:
  /// An InputError names `option` as the pattern's source, and `wanted` as what it is to find, such as "label".
  NamePattern(const std::string& pattern, const std::string& option, const std::string& wanted);

  /// What the pattern, or its one group, finds in the file's name. With a slash in it, in the whole path.
  std::optional<std::string> find(const std::string& name) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace throng
