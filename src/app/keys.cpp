#include "app/command.hpp"
#include "app/home.hpp"
#include "config/deck.hpp"
#include "weights/initial_weights.hpp"

namespace throng {
namespace {

class Keys final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("deck", deck_, "Print this deck's value of every key, defaults included, as TOML").path();
    arguments.add("overrides", overrides_, "key=value, in place of the deck's");
  }

  Result run(const Context& /*context*/) override {
    if (deck_.empty()) return {{{"markdown", deck_reference()}, {"defaults", resolved_toml(Deck())}}, deck_reference()};
    const std::string toml = resolved_toml(load_training_deck(find_deck(deck_), overrides_));
    return {{{"toml", toml}}, toml};
  }

 private:
  std::string deck_;
  std::vector<std::string> overrides_;
};

const Registration<Keys> kKeys({"keys", "List every key of a deck, or one deck's values",
                                "throng keys | grep sample_rate", false});

}  // namespace
}  // namespace throng
