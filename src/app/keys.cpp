#include "app/command.hpp"
#include "config/deck.hpp"

namespace throng {
namespace {

class Keys final : public Command {
 public:
  void declare(Arguments& /*arguments*/) override {}
  Result run(const Context& /*context*/) override { return {{{"markdown", deck_reference()}}, deck_reference()}; }
};

const Registration<Keys> kRegistration({"keys", "List every key of a deck", "throng keys | grep sample_rate", false});

}  // namespace
}  // namespace throng
