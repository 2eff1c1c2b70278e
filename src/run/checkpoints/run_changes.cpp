#include "run/checkpoints/run_changes.hpp"

#include <fmt/format.h>

#include <sstream>

#include "weights/model_file.hpp"

namespace throng {
namespace {

/// TOML's numbers, strings and lists are JSON's too. Anything else stays text.
nlohmann::json setting_as_json(const std::string& toml) {
  const nlohmann::json value = nlohmann::json::parse(toml, nullptr, /*allow_exceptions=*/false);
  return value.is_discarded() ? nlohmann::json(toml) : value;
}

/// A path alone would not show new contents in an old place.
std::string with_fingerprint(const std::string& path, const std::string& fingerprint) {
  return fingerprint.empty() ? "" : fmt::format("{} (fingerprint {})", path, fingerprint);
}

}  // namespace

std::vector<RunChange> changes_since(const CheckpointReader& checkpoint, const Deck& deck, const DataIdentity& data) {
  const nlohmann::json& stored = checkpoint.header().at("data");
  const Deck old_deck = stored_deck(checkpoint);
  std::vector<RunChange> changes;
  for (const auto& [what, now] : {std::pair("classes", data.classes), std::pair("images", data.images)}) {
    const int64_t before = stored.at(what);
    if (before == now) continue;
    changes.push_back({fmt::format("data.{}", what), before, now,
                       fmt::format("the data set had {} {} and now has {}", before, what, now)});
  }
  if (const std::string before = stored.at("fingerprint"); before != data.fingerprint) {
    changes.push_back({"data.train", with_fingerprint(old_deck.data.train_in_words(), before),
                       with_fingerprint(deck.data.train_in_words(), data.fingerprint),
                       fmt::format("data.train ({}) is other data: its fingerprint was {} and is now {}",
                                   deck.data.train_in_words(), before, data.fingerprint)});
  }
  if (const std::string before = checkpoint.header().value("teacher", ""); before != data.teacher) {
    const auto shown = [](const std::string& fingerprint) { return fingerprint.empty() ? "none" : fingerprint; };
    changes.push_back({"distil.teacher", with_fingerprint(old_deck.distil.teacher, before),
                       with_fingerprint(deck.distil.teacher, data.teacher),
                       fmt::format("distil.teacher (\"{}\") is another model: its fingerprint was {} and is now {}",
                                   deck.distil.teacher, shown(before), shown(data.teacher))});
  }
  for (const KeyChange& change : changed_keys(old_deck, deck)) {
    changes.push_back({change.key, setting_as_json(change.was), setting_as_json(change.now), change.describe()});
  }
  return changes;
}

void record_changes(const Path& run_folder, int64_t step, const std::vector<RunChange>& changes) {
  const Path path = run_folder / kChangesFile;
  const std::string before = std::filesystem::exists(path) ? read_file(path, "the run's changes") : "";
  std::string text;
  std::istringstream lines(before);
  for (std::string line; std::getline(lines, line);) {
    const nlohmann::json entry = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    const bool is_undone = entry.contains("step") && entry["step"].is_number() && entry["step"] >= step;
    if (!is_undone) text += line + "\n";
  }
  if (!changes.empty()) {
    nlohmann::json entry{{"step", step}};
    for (const RunChange& change : changes) {
      entry["changes"].push_back({{"key", change.key}, {"was", change.was}, {"now", change.now}});
    }
    text += entry.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  }
  if (text == before) return;
  if (text.empty()) {
    std::filesystem::remove(path);
  } else {
    write_file(path, text);
  }
}

}  // namespace throng
