// What throng-import says about a model, beside its graphs: where it came from, and how it takes pictures.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "core/framing.hpp"
#include "formats/pt2/archive.hpp"

namespace throng::pt2 {

struct Description {
  std::string name;
  std::string source;      ///< throng-import's arguments
  std::string loads_into;  ///< a Python expression for the class that has this state dict
  Framing framing;
  bool bgr = false;
  std::array<double, 3> mean{0.5, 0.5, 0.5};  ///< in RGB order
  std::array<double, 3> deviation{0.5, 0.5, 0.5};
};

/// Nothing for a file that torch.export.save wrote alone.
std::optional<Description> read_description(const Archive& archive);

/// The text of its member.
std::string to_json(const Description& description);

}  // namespace throng::pt2
