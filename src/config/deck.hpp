// A run's settings, typed and checked. A deck and its data define a run.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "config/backbone_keys.hpp"
#include "config/contrastive_keys.hpp"
#include "config/data_keys.hpp"
#include "config/distil_keys.hpp"
#include "config/head_keys.hpp"
#include "config/job_keys.hpp"
#include "config/train_keys.hpp"
#include "config/validation_keys.hpp"
#include "core/files.hpp"

namespace throng {

/// It also bounds how deeply a dotted key nests, which the TOML parser follows by recursion.
constexpr int64_t kMaxDeckBytes = 64 * kKiB;

struct Deck {
  int64_t seed = 1;
  std::string output;
  ObjectiveKind objective = ObjectiveKind::kClasses;
  DataSettings data;
  AugmentSettings augment;
  BackboneSettings backbone;
  HeadSettings head;
  DistilSettings distil;
  ContrastiveSettings contrastive;
  TrainSettings train;
  OptimizerSettings optimizer;
  LayoutSettings layout;
  ValidationSettings validation;
  CheckpointSettings checkpoint;
  LogSettings log;
  WatchdogSettings watchdog;

  std::string file;                            ///< where the deck came from
  std::map<std::string, std::string> origins;  ///< for each key that was given, where: "a.toml, line 3"

  bool has(const std::string& key) const { return origins.contains(key); }
  /// Whether the objective has a vector for each class, and so needs labels.
  bool has_head() const { return objective == ObjectiveKind::kClasses || distil.loss == DistilLoss::kAdaDistill; }
  /// Whether it trains two towers on images and their captions.
  bool is_contrastive() const { return objective == ObjectiveKind::kClip || objective == ObjectiveKind::kSigLip; }
  /// The numbers that a sample hands the objective: its image's embedding, and after that its caption's.
  int64_t embedding_columns() const { return (is_contrastive() ? 2 : 1) * backbone.embedding; }

  /// Throws "key = value (where it was set) problem". `problem` is a sentence's end, and then the cure.
  [[noreturn]] void refuse(const std::string& key, std::string_view problem) const;
};

/// `overrides` are "key=value". Throws an InputError that lists every wrong key, with its file and line.
Deck parse_deck(const std::string& text, const std::string& file, const std::vector<std::string>& overrides = {});
Deck load_deck(const Path& path, const std::vector<std::string>& overrides = {});

/// Every key with its value, as TOML that parses to the same deck.
std::string resolved_toml(const Deck& deck);

struct KeyChange {
  std::string key;
  std::string was;  ///< as TOML writes it
  std::string now;

  /// "optimizer.lr was 0.1 and is now 0.2".
  std::string describe() const;
};

/// The keys that define a run and differ.
std::vector<KeyChange> changed_keys(const Deck& before, const Deck& now);
/// Each of those, described.
std::vector<std::string> recipe_changes(const Deck& before, const Deck& now);

/// The reference page, docs/deck.md.
std::string deck_reference();

}  // namespace throng
