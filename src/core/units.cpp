#include "core/units.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

/// The bytes in a unit such as "gib", or 0 if the unit is unknown.
double bytes_in(const std::string& unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  if (power == std::string_view::npos) return 0;
  const std::string rest = unit.substr(1);
  const double base = rest == "b" ? 1000 : (rest.empty() || rest == "ib" ? 1024 : 0);
  return std::pow(base, static_cast<double>(power + 1));
}

}  // namespace

int64_t parse_bytes(std::string_view text, std::string_view what) {
  const std::string trimmed(trim(text));
  double number = 0;
  const auto [rest, error] = std::from_chars(trimmed.data(), trimmed.data() + trimmed.size(), number);
  const double bytes = number * bytes_in(lower_case(trim(rest)));
  if (error != std::errc{} || !(bytes >= 1 && bytes < 0x1p62)) {
    throw InputError("{}: \"{}\" is not a size. Write a positive number and a unit, as in 512MiB or 40GiB.", what,
                     text);
  }
  return std::llround(bytes);
}

std::string format_bytes(int64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, value < 10 ? 2 : (value < 100 ? 1 : 0), kUnits[unit]);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace throng
