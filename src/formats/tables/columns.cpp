#include "formats/tables/columns.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {

Columns::Columns(std::string_view description, const std::vector<std::string>& needed, std::string_view option) {
  for (size_t begin = 0, end = 0; begin <= description.size(); begin = end + 1) {
    end = std::min(description.find(',', begin), description.size());
    roles_.push_back(lower_case(trim(description.substr(begin, end - begin))));
  }
  const auto occurs_once = [this](const std::string& choices) {
    const auto is_choice = [&](const std::string& role) {
      return ('|' + choices + '|').find('|' + role + '|') != std::string::npos;
    };
    return std::ranges::count_if(roles_, is_choice) == 1;
  };
  if (std::ranges::all_of(needed, occurs_once) &&
      roles_.size() == needed.size() + std::ranges::count(roles_, kUnused)) {
    return;
  }
  throw InputError("{} {} must have each of {} once, with commas between, and {} for any other column.", option,
                   description, fmt::join(needed, ", "), kUnused);
}

bool Columns::has(std::string_view role) const { return std::ranges::count(roles_, role) > 0; }

size_t Columns::at(std::string_view role) const {
  require(has(role), "a table's description must have the role");
  return std::ranges::find(roles_, role) - roles_.begin();
}

std::string Columns::describe() const { return fmt::format("{}", fmt::join(roles_, ",")); }

}  // namespace throng
