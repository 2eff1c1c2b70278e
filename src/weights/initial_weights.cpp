#include "weights/initial_weights.hpp"

#include <fmt/ranges.h>

#include "core/error.hpp"
#include "core/log.hpp"
#include "io/checkpoint_file.hpp"
#include "tower/tower_checkpoint.hpp"
#include "weights/chosen_checkpoint.hpp"
#include "weights/exported_file.hpp"
#include "weights/exported_keys.hpp"
#include "weights/import.hpp"
#include "weights/logits.hpp"

namespace throng {
namespace {

Network network_of_checkpoint(const Path& path) {
  const Deck deck = stored_deck(CheckpointReader(path));
  return describe_network(deck.backbone, deck.data.framing);
}

/// The newest checkpoint that tells its tower. Reporting the damaged ones is the run folder's job.
std::optional<Path> checkpoint_of_run(const Path& folder) {
  if (!std::filesystem::is_directory(folder)) return std::nullopt;
  for (const Path& path : list_checkpoints(folder)) {
    if (checkpoint_step(path) == 0) break;  // a run that got no further begins anew
    try {
      const CheckpointReader checkpoint(path);
      stored_deck(checkpoint);
      stored_definition(checkpoint);
      return path;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

/// The file that backbone.init stands for.
Path initial_file(const Deck& deck) {
  if (!std::filesystem::exists(deck.backbone.init) && !names_best_link(deck.backbone.init)) {
    deck.refuse("backbone.init",
                "does not exist. Name a weights file, a checkpoint, a run folder, or the .pt2 that throng-import makes "
                "of a PyTorch model.");
  }
  return find_checkpoint(deck.backbone.init, deck.backbone.init_averaged).value_or(deck.backbone.init);
}

/// backbone.bgr stands in for --colour-order only where the user wrote it.
ModelOptions options_of(const Deck& deck) {
  const bool given = deck.has("backbone.bgr") && deck.origins.at("backbone.bgr") != "backbone.init";
  ModelOptions options{.bgr = given ? std::optional(deck.backbone.bgr) : std::nullopt};
  options.averaged = deck.backbone.init_averaged;
  options.pooling_setting = "backbone.fc = false";
  const Framing& framing = deck.data.framing;
  if (deck.has("data.size")) options.preferred_size = framing.size;
  if (deck.has("data.centre_crop")) options.centre_crop = framing.centre_crop;
  if (deck.has("data.filter")) options.filter = framing.filter;
  if (deck.has("data.crop_rounding")) options.crop_rounding = framing.crop_rounding;
  return options;
}

/// backbone.fc, where the deck has it, wins over backbone.drop_classifier.
BackboneSettings with_classifier_choice(const Deck& deck) {
  BackboneSettings settings = deck.backbone;
  settings.drop_classifier = settings.drop_classifier && !deck.has("backbone.fc");
  settings.fc = settings.fc || !deck.has("backbone.fc");
  return settings;
}

Network network_of_weights_file(const Deck& deck, const Path& file) {
  ModelOptions options = options_of(deck);
  Network whole = import_network(file, options);
  options.pooled = with_classifier_choice(deck).drop_classifier && is_resnet(whole.settings) &&
                   is_imagenet_class_count(whole.dimensions());
  return options.pooled ? import_network(file, options) : whole;
}

Network initial_network(const Deck& deck, const Path& file) {
  if (!h5::File::is_hdf5(file)) return network_of_weights_file(deck, file);
  Network network = network_of_checkpoint(file);
  if (deck.has("backbone.bgr") && deck.backbone.bgr != network.settings.bgr) {
    deck.refuse("backbone.bgr", fmt::format("is not how {} was trained. Remove the key.", file.string()));
  }
  return network;
}

std::map<std::string, std::string> keys_to_adopt(const Deck& deck, const Network& network) {
  const BackboneSettings& settings = network.settings;
  std::map<std::string, std::string> keys{{"backbone.bgr", fmt::format("{}", settings.bgr)},
                                          {"data.size", to_setting(network.framing.size)},
                                          {"data.filter", name_of(network.framing.filter)},
                                          {"data.crop_rounding", name_of(network.framing.crop_rounding)}};
  if (!settings.mean.empty()) keys["data.mean"] = fmt::format("{}", settings.mean);
  if (!settings.deviation.empty()) keys["data.std"] = fmt::format("{}", settings.deviation);
  if (is_resnet(settings)) keys["backbone.last_stride"] = std::to_string(settings.last_stride);
  const std::string family = family_name(family_of(settings.arch));
  const bool sized = deck.has("backbone.widths") || deck.has("backbone.depths");
  keys["backbone.arch"] = sized ? family : settings.arch;
  if (!sized && (!deck.has("backbone.arch") || deck.backbone.arch == family)) {
    keys["backbone.widths"] = fmt::format("{}", settings.widths);
    keys["backbone.depths"] = fmt::format("{}", settings.depths);
  }
  // A softmax head takes the place of a ResNet's linear layer.
  const bool head_ends_it = is_resnet(settings) && deck.head.margin == Margin::kSoftmax;
  const bool same_family = !deck.has("backbone.arch") || family_of(deck.backbone.arch) == family_of(settings.arch);
  const bool asks_for_pooled =
      deck.backbone.drop_classifier && !settings.fc && deck.backbone.embedding == settings.embedding;
  if (same_family && !head_ends_it && !deck.has("backbone.fc") &&
      (!deck.has("backbone.embedding") || asks_for_pooled)) {
    keys["backbone.embedding"] = std::to_string(settings.embedding);
    keys["backbone.fc"] = fmt::format("{}", settings.fc);
  }
  std::erase_if(keys, [&](const auto& key) { return deck.has(key.first); });
  return keys;
}

std::string definition_in(const Path& file, const Deck& deck) {
  if (h5::File::is_hdf5(file)) return stored_definition(CheckpointReader(file));
  return is_exported_file(file) ? read_definition(file, /*pooled=*/!deck.backbone.fc) : "";
}

/// A run that has begun does not read backbone.init again.
void warn_if_rewritten(const Deck& deck, const Path& checkpoint) {
  std::error_code absent;
  const Path file = deck.backbone.init;
  if (!std::filesystem::is_regular_file(file, absent)) return;
  if (std::filesystem::last_write_time(file, absent) <= std::filesystem::last_write_time(checkpoint, absent)) return;
  log_warning(
      "{} was written after {}, from which this run goes on without reading it. If it is another model now, give a new "
      "`output`.",
      file.string(), checkpoint.string());
}

/// A run keeps the graph that it began with, so another backbone.init may only be that model in a new place.
void refuse_other_graph(const Deck& deck, const Path& checkpoint) {
  const Deck begun = stored_deck(CheckpointReader(checkpoint));
  const std::string& began_with = begun.backbone.init;
  if (deck.backbone.init == began_with || definition_in(initial_file(deck), begun) == definition_in(checkpoint, begun))
    return;
  deck.refuse("backbone.init",
              fmt::format("is another model than {}, with which the run in {} began. Give a new `output`.", began_with,
                          deck.output));
}

void load_exported(const Deck& deck, const TowerSpec& tower, Parameters& parameters) {
  const Path file = initial_file(deck);
  const bool is_checkpoint = h5::File::is_hdf5(file);
  ModelOptions options = options_of(deck);
  if (!is_checkpoint) {  // so that what is logged is what this run does
    options.pooled = !deck.backbone.fc;
    options.input_size = deck.data.framing.size;
    options.mean = deck.backbone.mean;
    options.deviation = deck.backbone.deviation;
  }
  const bool is_streamed = !is_checkpoint && !options.averaged;  // read_model() refuses the average of a .pt2
  const Model source = is_streamed ? Model{read_exported_spec(file, options)} : read_model(file, options);
  if (source.tower->definition != tower.definition) {
    deck.refuse("backbone.init",
                fmt::format("is another graph than the one in {}. Give the run a new `output`.", deck.output));
  }
  is_streamed ? load_exported_weights(file, parameters) : parameters.load(source.weights);
  log_info("The backbone starts from {}{}.", file.string(), options.pooled ? ", without its last linear layer" : "");
}

}  // namespace

Deck load_training_deck(const Path& path, const std::vector<std::string>& overrides) {
  return parse_training_deck(read_file(path, "the deck", kMaxDeckBytes), path.string(), overrides);
}

Deck parse_training_deck(const std::string& text, const std::string& file, const std::vector<std::string>& overrides) {
  Deck given = parse_deck(text, file, overrides);
  if (given.backbone.init.empty()) return given;
  const auto adopting = [&](const std::map<std::string, std::string>& keys) {
    std::vector<std::string> all = overrides;
    for (const auto& [key, value] : keys) all.push_back(fmt::format("{}={}", key, value));
    Deck deck = parse_deck(text, file, all);
    for (const auto& [key, value] : keys) deck.origins[key] = "backbone.init";
    return deck;
  };
  const std::optional<Path> begun = checkpoint_of_run(given.output);
  if (begun) warn_if_rewritten(given, *begun);
  const Path source = begun ? *begun : initial_file(given);
  if (std::optional<ExportedKeys> exported = keys_of_exported(source, with_classifier_choice(given))) {
    if (begun) refuse_other_graph(given, *begun);
    std::erase_if(exported->defaults, [&](const auto& key) { return given.has(key.first); });
    exported->defaults.insert(exported->fixed.begin(), exported->fixed.end());
    Deck deck = adopting(exported->defaults);
    check_fixed_keys(given, deck, *exported);
    return deck;
  }
  if (given.backbone.arch == kExportedArch) {
    given.refuse("backbone.arch",
                 fmt::format("needs a .pt2, and {} holds a native network. Remove the key.", source.string()));
  }
  return adopting(keys_to_adopt(given, begun ? network_of_checkpoint(source) : initial_network(given, source)));
}

std::string tower_definition(const Deck& deck) {
  if (deck.backbone.arch != kExportedArch) return {};
  const std::optional<Path> begun = checkpoint_of_run(deck.output);
  return definition_in(begun ? *begun : initial_file(deck), deck);
}

void load_initial_weights(const Deck& deck, const TowerSpec& tower, Parameters& parameters) {
  if (is_exported(tower)) return load_exported(deck, tower, parameters);
  Weights fresh =
      deck.backbone.init_partial ? parameters.to_host() : Weights{{tower.entries.size(), std::vector<float>()}};
  parameters.load(with_initial_weights(deck, tower, std::move(fresh)));
}

Weights with_initial_weights(const Deck& deck, const TowerSpec& tower, Weights fresh) {
  require(!is_exported(tower), "an exported tower takes its start from load_initial_weights()");
  ModelOptions options = options_of(deck);
  // A classifier is no concern where the tower leaves it out, or has a layer of an embedding's width in its place.
  if (!deck.backbone.fc || !is_likely_class_count(tower.dimensions)) options.pooling_setting.clear();
  Model source = read_model(deck.backbone.init, options);
  std::vector<std::string> classifier;
  std::map<std::string, std::vector<int64_t>> shapes;
  std::map<std::string, std::vector<float>> values;
  for (size_t i = 0; i < source.tower->entries.size(); ++i) {
    const Entry& entry = source.tower->entries[i];
    if (!tower.classifier_prefix.empty() && entry.name.starts_with(tower.classifier_prefix)) {
      classifier.push_back(entry.name);
      continue;
    }
    shapes[entry.name] = entry.shape;
    values[entry.name] = std::move(source.weights.values[i]);
  }
  size_t taken = 0;
  for (size_t i = 0; i < tower.entries.size(); ++i) {
    const Entry& entry = tower.entries[i];
    if (entry.role == Entry::Role::kCounter || !shapes.contains(entry.name) || shapes[entry.name] != entry.shape) {
      continue;
    }
    fresh.values[i] = std::move(values[entry.name]);
    ++taken;
  }
  fresh.batches_tracked = source.weights.batches_tracked;

  if (const Mismatch mismatch(tower.entries, shapes); !mismatch.empty()) {
    if (!deck.backbone.init_partial || taken == 0) {
      deck.refuse(
          "backbone.init",
          fmt::format("is {}, and the deck asks for {}:{}\nRemove the deck's backbone.arch, widths, depths and "
                      "embedding and data.size, which then come from the file.{}",
                      source.tower->summary, tower.summary, mismatch.lines(),
                      taken == 0 ? "" : " Or set backbone.init_partial = true to start these entries at random."));
    }
    log_warning("backbone.init gives {} entries. The missing and misshapen ones start at random:{}", taken,
                mismatch.lines());
  }
  if (source.tower->image.framing.size != tower.image.framing.size) {
    log_info("backbone.init is for images of {} pixels, and this run's have {}.", source.tower->image.framing.size,
             tower.image.framing.size);
  }
  log_info("The backbone starts from {}{}.", deck.backbone.init,
           classifier.empty() ? "" : fmt::format(", without {}", fmt::join(classifier, " and ")));
  return fresh;
}

}  // namespace throng
