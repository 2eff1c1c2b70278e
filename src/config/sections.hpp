// What each section's file gives the deck: its keys, and the defaults and checks that involve several of them.
#pragma once

#include <string>
#include <vector>

#include "config/deck.hpp"
#include "config/key_table.hpp"

namespace throng {

void declare_data_keys(KeyTable& table, Deck& deck);
void declare_backbone_keys(KeyTable& table, Deck& deck);
void declare_head_keys(KeyTable& table, Deck& deck);
void declare_distil_keys(KeyTable& table, Deck& deck);
void declare_contrastive_keys(KeyTable& table, Deck& deck);
void declare_train_keys(KeyTable& table, Deck& deck);
void declare_validation_keys(KeyTable& table, Deck& deck);
void declare_job_keys(KeyTable& table, Deck& deck);

void resolve_data_keys(Deck& deck);
void resolve_backbone_keys(Deck& deck);
void resolve_head_keys(Deck& deck);
void resolve_distil_keys(Deck& deck);
void resolve_contrastive_keys(Deck& deck);
void resolve_train_keys(Deck& deck);
void resolve_validation_keys(Deck& deck);
void resolve_job_keys(Deck& deck);

/// Refuses a key that starts with one of `prefixes` and does not have its default. Values decide, and not whether a key
/// was written, because a checkpoint's deck states every key.
void refuse_unused(Deck& deck, const std::vector<std::string>& prefixes, std::string_view problem);

/// MPI-IO hints, written "key=value,key=value", as key, value, key, value. Empty if they are malformed.
std::vector<std::string> split_hints(const std::string& hints);
/// Refuses malformed `hints`, which are the value of `key`.
void check_hints(const Deck& deck, const std::string& key, const std::string& hints);

/// The whole table, bound to `deck`.
KeyTable key_table(Deck& deck);

}  // namespace throng
