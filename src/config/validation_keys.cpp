#include "config/sections.hpp"
#include "core/error.hpp"

namespace throng {

void declare_validation_keys(KeyTable& /*table*/, Deck& /*deck*/) {}

void resolve_validation_keys(Deck& /*deck*/) {}

}  // namespace throng
