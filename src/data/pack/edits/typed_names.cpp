#include "data/pack/edits/typed_names.hpp"

#include <xxhash.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/pack/messages.hpp"
#include "formats/tables/csv_writer.hpp"

namespace throng::pack {
namespace {

constexpr size_t kCandidates = 64;
constexpr std::string_view kDigits = "0123456789";

bool is_number(std::string_view text) { return !text.empty() && text.find_first_not_of(kDigits) == std::string::npos; }

/// Without apostrophes in front and spaces at the ends, with forward slashes, and in NFC.
std::string respelled(std::string_view text) {
  text = trim(text.substr(std::min(text.find_first_not_of("' \t"), text.size())));
  while (text.starts_with("./") || text.starts_with(".\\")) text.remove_prefix(2);
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char byte) { return byte < 128; });
  std::string plain = is_ascii ? std::string(text) : composed(text);
  std::ranges::replace(plain, '\\', '/');
  return plain;
}

/// The same, and a whole number without its leading zeros.
std::string loose(std::string_view text) {
  std::string plain = respelled(text);
  if (is_number(plain)) plain.erase(0, std::min(plain.find_first_not_of('0'), plain.size() - 1));
  return plain;
}

/// What a spreadsheet may have done to a cell that names nothing, as a sentence, or nothing.
std::string_view damage_to(std::string_view cell) {
  if (cell.find('?') != std::string::npos || cell.find("\u00C3") != std::string::npos) {
    return " A spreadsheet may have changed the letters: open and save the file as UTF-8.";
  }
  if (!cell.starts_with('\'') && (is_number(cell) || guard_cell(cell) != cell)) {
    return " A spreadsheet may have taken the name for a number, a date or a formula: keep an apostrophe before it.";
  }
  return {};
}

}  // namespace

std::string TypedFiles::where(Place place) const { return fmt::format("{}, line {}", titles[place.file], place.line); }

void TypedFiles::see(int64_t file, std::string_view cell) {
  if (cell.starts_with('\'') || (cell.size() > 1 && cell[0] == '0' && is_number(cell))) keeps_zeros[file] = 1;
}

bool TypedFiles::may_have_lost_zeros(int64_t file, std::string_view cell) const {
  return keeps_zeros[file] == 0 && is_number(cell);
}

Fit fit_of(std::string_view cell, std::string_view name) {
  if (unguard_cell(cell) == name) return Fit::kAsWritten;
  if (cell == name) return Fit::kWithApostrophe;
  if (respelled(cell) == respelled(name)) return Fit::kRespelled;
  return loose(cell) == loose(name) ? Fit::kSameNumber : Fit::kNone;
}

uint64_t loose_hash(std::string_view text) {
  const std::string plain = loose(text);
  return XXH3_64bits(plain.data(), plain.size());
}

void refuse_first(const TypedFiles& files, Place place, const std::string& problem, const Communicator& ranks) {
  const std::vector<Place> places = ranks.all_gather(problem.empty() ? Place{INT64_MAX} : place);
  const auto first = std::ranges::min_element(places);
  if (first->file == INT64_MAX) return;
  const std::string text = ranks.broadcast(problem, static_cast<int>(first - places.begin()));
  throw AgreedError(fmt::format("{}: {}", files.where(*first), text), ExitStatus::kBadInput);
}

void NearName::offer(std::string_view name) { keep(best_, name); }

/// An edit distance is too slow for millions of names, so it judges only those that share the most at their two ends.
void NearName::keep(std::set<Candidate>& best, std::string_view name) const {
  const std::string_view cell = unguard_cell(cell_);
  const int64_t front = std::mismatch(cell.begin(), cell.end(), name.begin(), name.end()).first - cell.begin();
  const int64_t back = std::mismatch(cell.rbegin(), cell.rend(), name.rbegin(), name.rend()).first - cell.rbegin();
  const int64_t shared = std::min({front + back, std::ssize(cell), std::ssize(name)});
  const int64_t distance = std::max(std::ssize(cell), std::ssize(name)) - 2 * shared;
  if (best.size() == kCandidates && distance > best.rbegin()->first) return;
  best.emplace(distance, name);
  if (best.size() > kCandidates) best.erase(std::prev(best.end()));
}

std::string NearName::advice(const Communicator& ranks) const {
  MessageExchange exchange(ranks);
  for (const Candidate& candidate : best_) exchange.add(0, candidate.second);
  const StringTable arrived = exchange.deliver();
  std::set<Candidate> best;
  for (int64_t i = 0; i < arrived.size(); ++i) keep(best, arrived[i]);
  std::vector<std::string> names(best.size());
  std::ranges::transform(best, names.begin(), &Candidate::second);
  const std::string near = ranks.broadcast(names.empty() ? "" : nearest(unguard_cell(cell_), names));
  return fmt::format("The nearest is \"{}\".{}", near, damage_to(cell_));
}

}  // namespace throng::pack
