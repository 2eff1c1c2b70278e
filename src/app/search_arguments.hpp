// The options that `retrieve`, `search` and `bench retrieve` share.
#pragma once

#include <string>

#include "app/command.hpp"
#include "core/units.hpp"
#include "device/device.hpp"
#include "search/retrieval.hpp"

namespace throng {

struct SearchArguments {
  int64_t k = 10;
  bool paired = false;
  std::string metric = "cosine";
  std::string memory;
  std::string screen = "auto";

  void declare(Arguments& arguments) {
    arguments.add("-k", k, "The neighbours to find for each query").between(1, kMostNeighbours);
    arguments.flag("--paired", paired, "Row i of the queries matches row i of the gallery; scores both directions");
    arguments.add("--metric", metric, "What a pair scores").one_of({"cosine", "dot"});
    declare_sweep(arguments);
  }

  /// Those that change no result.
  void declare_sweep(Arguments& arguments) {
    arguments.add("--memory", memory, "The most that a rank may hold, as 2GiB; a larger gallery streams from disk");
    arguments.add("--screen", screen, "The precision of the matrix product, which changes the speed and no result")
        .one_of({"auto", "int8", "bf16", "int16", "fp32"});
  }

  SweepOptions sweep() const {
    SweepOptions options{.cosine = metric == "cosine"};
    if (!memory.empty()) options.memory_bytes = std::max<int64_t>(parse_bytes(memory, "--memory"), 1);
    if (screen.starts_with("int") && chosen_space() != Space::kHost) {
      throw InputError("--screen {} is for CPUs, and this command computes on a GPU. Leave it out, or use bf16.",
                       screen);
    }
    if (screen == "int8") options.screen = ScreenKind::kInt8;
    if (screen == "bf16") options.screen = ScreenKind::kBFloat16;
    if (screen == "int16") options.screen = ScreenKind::kPrepared;
    if (screen == "fp32") options.screen = ScreenKind::kFloat32;
    return options;
  }
};

/// `result` is a Retrieval or an AllPairs.
nlohmann::json tiles_by_screen(const auto& result) {
  const auto [int8, bf16, prepared, fp32, fp64] = result.tiles;
  return {{"int8", int8}, {"bf16", bf16}, {"int16", prepared}, {"fp32", fp32}, {"fp64", fp64}};
}

}  // namespace throng
