#include "config/key_hints.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/text.hpp"

namespace throng {
namespace {

struct Synonyms {
  std::string_view names;  ///< with spaces between
  const char* key;
};

constexpr auto kSynonyms = std::to_array<Synonyms>({
    {"backbone_lr lr_backbone encoder_lr trunk_lr backbone_lr_factor backbone_lr_mult",
     "optimizer.lr, which is the backbone's rate, with optimizer.head_lr_factor for the head's"},
    {"head_lr lr_head classifier_lr fc_lr head_lr_mult head_lr_scale lr_mult",
     "optimizer.head_lr_factor, which is the head's rate over the backbone's"},
    {"learning_rate base_lr", "optimizer.lr"},
    {"llrd layer_lr_decay lr_layer_decay layerwise_decay layerwise_lr_decay layer_wise_lr_decay",
     "optimizer.layer_decay"},
    {"ema_decay ema_momentum ema_rate model_ema model_ema_decay use_ema", "train.ema, which is the average's decay"},
    {"freeze_bn frozen_bn fix_bn bn_eval norm_eval freeze_norm freeze_batch_norm freeze_batchnorm freeze_bn_stats",
     "backbone.freeze_norm_stats"},
    {"freeze frozen freeze_layers frozen_layers frozen_stages freeze_at freeze_backbone lock_image",
     "backbone.lock, or backbone.freeze_steps for the first steps alone"},
    {"reprob re_prob erasing random_erase random_erasing cutout", "augment.erase"},
    {"pretrained resume_from load_from", "backbone.init"},
    {"batch_size", "train.batch"},
    {"wd", "optimizer.weight_decay"},
    {"clip_grad grad_clip max_grad_norm", "optimizer.clip"},
});

std::string after_last_dot(const std::string& dotted) { return dotted.substr(dotted.rfind('.') + 1); }

/// Null if there is none.
const char* key_with_synonym(std::string name) {
  std::ranges::replace(name, '.', '_');
  std::ranges::replace(name, '-', '_');
  const std::string word = fmt::format(" {} ", lower_case(name));
  const auto* found = std::ranges::find_if(kSynonyms, [&](const Synonyms& synonyms) {
    return fmt::format(" {} ", synonyms.names).find(word) != std::string::npos;
  });
  return found == kSynonyms.end() ? nullptr : found->key;
}

}  // namespace

std::string likely_key(const std::string& name, const KeyTable& table) {
  for (const std::string& spelling : {name, after_last_dot(name)}) {  // head.lr is head_lr
    if (const char* key = key_with_synonym(spelling)) return key;
  }
  // A right name under the wrong section is nearer than any misspelling.
  std::vector<std::string> all;
  std::vector<std::string> namesakes;
  for (const Key& key : table.keys()) {
    all.push_back(key.name);
    if (after_last_dot(key.name) == after_last_dot(name)) namesakes.push_back(key.name);
  }
  return nearest(name, namesakes.empty() ? all : namesakes);
}

}  // namespace throng
