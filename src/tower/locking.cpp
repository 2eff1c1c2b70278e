#include "tower/locking.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

/// The entries under each name: their own, and those of all modules around them.
using EntriesByName = std::map<std::string, std::vector<int>>;

void add_names(const std::string& name, int entry, EntriesByName& to) {
  to[name].push_back(entry);
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    to[name.substr(0, dot)].push_back(entry);
  }
}

std::vector<int> matched_by(std::string_view pattern, const EntriesByName& names) {
  pattern = trim(pattern);
  if (pattern.ends_with('.')) pattern.remove_suffix(1);
  const std::string glob(pattern);
  std::vector<int> found;
  for (const auto& [name, entries] : names) {
    if (name != glob && fnmatch(glob.c_str(), name.c_str(), 0) != 0) continue;
    found.insert(found.end(), entries.begin(), entries.end());
  }
  return found;
}

std::string cure_for(const std::string& pattern, const EntriesByName& parameters, const EntriesByName& buffers) {
  if (!matched_by(pattern, buffers).empty()) return "For running statistics, set backbone.freeze_norm_stats = true.";
  if (pattern.find(',') != std::string::npos) return fmt::format("Write several names as a list: [{}].", pattern);
  if (pattern == "text" && parameters.contains("text_projection")) {
    return "This model's text tower is [token_embedding, positional_embedding, transformer, ln_final, "
           "text_projection].";
  }
  if (parameters.empty()) return "The network has none. Remove the key.";
  std::vector<std::string> names;
  std::vector<std::string> namesakes;  // such as "model.layer1" for "layer1"
  for (const auto& [name, entries] : parameters) {
    names.push_back(name);
    if (name.ends_with("." + pattern)) namesakes.push_back(name);
  }
  return fmt::format("The nearest name is \"{}\".", nearest(pattern, namesakes.empty() ? names : namesakes));
}

bool is_trained_entry(const Entry& entry) { return entry.role == Entry::Role::kTrained; }

}  // namespace

void lock_parameters(const Deck& deck, std::vector<Entry>& entries, const std::map<std::string, int>& other_names) {
  if (deck.backbone.lock.empty()) return;
  EntriesByName parameters;
  EntriesByName buffers;
  const auto add = [&](const std::string& name, int index) {
    const bool is_parameter = is_trained_entry(entries[index]) || entries[index].role == Entry::Role::kFrozen;
    add_names(name, index, is_parameter ? parameters : buffers);
  };
  for (int index = 0; index < std::ssize(entries); ++index) add(entries[index].name, index);
  for (const auto& [name, index] : other_names) add(name, index);

  for (const std::string& pattern : deck.backbone.lock) {
    const std::vector<int> matched = matched_by(pattern, parameters);
    if (matched.empty()) {
      deck.refuse("backbone.lock", fmt::format("holds \"{}\", which matches no parameter. {}", pattern,
                                               cure_for(pattern, parameters, buffers)));
    }
    const auto is_of_images = [&](int index) { return entries[index].side == Entry::Side::kImage; };
    if (!deck.is_contrastive() && std::ranges::none_of(matched, is_of_images)) {
      deck.refuse("backbone.lock",
                  fmt::format("holds \"{0}\", which matches nothing in the image tower, and this objective "
                              "trains no other. Did you mean \"visual.{0}\"?",
                              pattern));
    }
    for (const int index : matched) {
      if (!is_trained_entry(entries[index])) continue;
      entries[index].role = Entry::Role::kFrozen;
      entries[index].is_locked = true;
    }
  }
  if (deck.objective != ObjectiveKind::kClasses && std::ranges::none_of(entries, is_trained_entry)) {
    deck.refuse("backbone.lock", "locks every parameter, and there is no head to train either. Lock fewer.");
  }
}

std::string describe_locked(const std::vector<Entry>& entries) {
  std::vector<Entry> locked;
  std::vector<Entry> trained;
  for (const Entry& entry : entries) {
    if (entry.role == Entry::Role::kFrozen && entry.is_locked) locked.push_back(entry);
    if (is_trained_entry(entry)) trained.push_back(entry);
  }
  return fmt::format("backbone.lock holds {} tensors of {} parameters still; {} tensors of {} train.", locked.size(),
                     count_parameters(locked), trained.size(), count_parameters(trained));
}

}  // namespace throng
