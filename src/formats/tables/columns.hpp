// What each column of a table holds. Lists, landmarks and pair lists all infer such a description, print it, and take
// one from the user in the same words: roles with commas between, and "-" for a column that is not used.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace throng {

class Columns {
 public:
  static constexpr std::string_view kUnused = "-";

  Columns() = default;
  /// `count` unused columns.
  explicit Columns(size_t count) : roles_(count, std::string(kUnused)) {}
  /// Parses a user's description, which must have each of the `needed` roles once. "a|b" stands for either. `option`
  /// names it in errors.
  Columns(std::string_view description, const std::vector<std::string>& needed, std::string_view option);

  size_t size() const { return roles_.size(); }
  bool has(std::string_view role) const;
  /// The column, from 0, which must exist.
  size_t at(std::string_view role) const;
  void assign(size_t column, std::string role) { roles_.at(column) = std::move(role); }
  std::string describe() const;

 private:
  std::vector<std::string> roles_;
};

}  // namespace throng
