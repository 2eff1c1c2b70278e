// What throng-import says about a model, beside its graphs: where it came from, and how it takes pictures.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/framing.hpp"
#include "formats/pt2/archive.hpp"

namespace throng::pt2 {

/// The names, in the state dict, of what turns a two-tower model's cosines into logits.
struct LogitNames {
  std::string log_scale;
  std::optional<std::string> bias;
};

struct Description {
  std::string name;
  std::string source;      ///< throng-import's arguments
  std::string loads_into;  ///< a Python expression for the class that has this state dict
  Framing framing;
  bool bgr = false;
  std::array<double, 3> mean{0.5, 0.5, 0.5};  ///< in RGB order
  std::array<double, 3> deviation{0.5, 0.5, 0.5};
  std::optional<LogitNames> text;     ///< only if the model has a text side
  std::vector<std::string> no_decay;  ///< the matrices that the original's optimiser treats as vectors
};

/// Nothing for a file that torch.export.save wrote alone.
std::optional<Description> read_description(const Archive& archive);

/// The text of its member.
std::string to_json(const Description& description);

}  // namespace throng::pt2
