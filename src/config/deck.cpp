#include "config/deck.hpp"

#include "config/sections.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

std::string section_of(const Key& key) {
  const size_t dot = key.name.find('.');
  return dot == std::string::npos ? "" : key.name.substr(0, dot);
}

std::string short_name(const Key& key) { return key.name.substr(key.name.find('.') + 1); }

}  // namespace

KeyTable key_table(Deck& deck) {
  KeyTable table;
  table.integer("seed", deck.seed, Bounds::between(0, 0x1p53), "Decides every random number of the run.");
  table.path("output", deck.output, "The run folder. By default `runs/` and the deck's name.").operational();
  table.choice("objective", deck.objective, {"classes", "distil", "clip", "siglip"},
               "What is learnt: the classes, a [teacher](distillation.md)'s embeddings, or [which caption is an "
               "image's](two-towers.md). Under `classes`, a teacher's feature loss is added to the head's.");
  declare_data_keys(table, deck);
  declare_backbone_keys(table, deck);
  declare_head_keys(table, deck);
  declare_distil_keys(table, deck);
  declare_contrastive_keys(table, deck);
  declare_train_keys(table, deck);
  declare_validation_keys(table, deck);
  declare_job_keys(table, deck);
  return table;
}

void Deck::refuse(const std::string& key, std::string_view problem) const {
  Deck copy = *this;
  const KeyTable table = key_table(copy);
  require(table.find(key) != nullptr, "a refused key must exist");
  const std::string origin = has(key) ? origins.at(key) : fmt::format("the default; {} does not set it", file);
  throw InputError("{} = {} ({}) {}", key, to_toml(table.find(key)->get()), origin, problem);
}

void refuse_unused(Deck& deck, const std::vector<std::string>& prefixes, std::string_view problem) {
  Deck defaults;
  if (keeps_adam_moments(deck.optimizer.kind)) defaults.head.update = deck.head.update;  // it follows the optimiser
  const KeyTable default_table = key_table(defaults);
  const KeyTable table = key_table(deck);
  for (const Key& key : table.keys()) {
    for (const std::string& prefix : prefixes) {
      if (key.name.starts_with(prefix) && key.get() != default_table.find(key.name)->get()) {
        deck.refuse(key.name, problem);
      }
    }
  }
}

std::string resolved_toml(const Deck& deck) {
  Deck copy = deck;
  const KeyTable table = key_table(copy);
  std::string text;
  std::string section;
  for (const Key& key : table.keys()) {
    if (section_of(key) != section) text += fmt::format("\n[{}]\n", section = section_of(key));
    text += fmt::format("{} = {}\n", short_name(key), to_toml(key.get()));
  }
  return text;
}

std::string KeyChange::describe() const { return fmt::format("{} was {} and is now {}", key, was, now); }

std::vector<KeyChange> changed_keys(const Deck& before, const Deck& now) {
  Deck old_deck = before;
  Deck new_deck = now;
  const KeyTable old_table = key_table(old_deck);
  const KeyTable new_table = key_table(new_deck);
  std::vector<KeyChange> changes;
  for (const Key& key : new_table.keys()) {
    const Value was = old_table.find(key.name)->get();
    if (key.defines_run && was != key.get()) changes.push_back({key.name, to_toml(was), to_toml(key.get())});
  }
  return changes;
}

std::vector<std::string> recipe_changes(const Deck& before, const Deck& now) {
  std::vector<std::string> sentences;
  for (const KeyChange& change : changed_keys(before, now)) sentences.push_back(change.describe());
  return sentences;
}

std::string deck_reference() {
  constexpr std::string_view kHeading = "| Key | Default | Must be | Meaning |\n|---|---|---|---|\n";
  std::string page = R"(# The deck's keys

A deck is a TOML file of at most 64 KiB; `inputs/` has examples. Any key can be overridden on the command line, as in
`throng train DECK optimizer.lr=0.2 head.margin=arcface`, where a string needs no quotes. Paths expand `~` and `${VAR}`,
and are relative to the working directory. A key marked * may change when a run is resumed; the others define the run.

`throng keys` prints this page from the program's own table.

)";
  page += kHeading;
  Deck defaults;
  const KeyTable table = key_table(defaults);
  std::string section;
  for (const Key& key : table.keys()) {
    if (section_of(key) != section) page += fmt::format("\n## [{}]\n\n{}", section = section_of(key), kHeading);
    page += fmt::format("| `{}`{} | {} | {} | {} |\n", short_name(key), key.defines_run ? "" : " *",
                        key.is_required ? "required" : "`" + to_toml(key.get()) + "`", key.expects, key.help);
  }
  return page;
}

}  // namespace throng
