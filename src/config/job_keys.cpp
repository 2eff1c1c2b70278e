#include "config/sections.hpp"
#include "core/error.hpp"

namespace throng {

void declare_job_keys(KeyTable& table, Deck& deck) {
  table
      .integer("checkpoint.every_steps", deck.checkpoint.every_steps, Bounds::at_least(0),
               "Write a checkpoint every so many steps; 0 for never.")
      .operational();
  table
      .integer("log.every_steps", deck.log.every_steps, Bounds::at_least(1),
               "Add a line to `metrics.jsonl` every so many steps, and at the last.")
      .operational();
}

}  // namespace throng
