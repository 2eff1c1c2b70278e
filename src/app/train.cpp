#include "app/command.hpp"
#include "app/home.hpp"
#include "run/training_run.hpp"
#include "weights/initial_weights.hpp"

namespace throng {
namespace {

class Train final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("deck", deck_, "A TOML file; `throng keys` lists its keys").required().path();
    arguments.add("overrides", overrides_, "key=value, in place of the deck's");
    arguments.flag("--accept-changes", options_.accept_changes, "Resume although the data or the recipe has changed");
    arguments.flag("--ignore-plan", options_.ignore_plan, "Start although the memory plan does not fit");
  }

  Result run(const Context& context) override {
    Deck deck;
    ModelSpec model;
    context.world.agree([&] {
      deck = load_training_deck(find_deck(deck_), overrides_);
      model = model_spec(deck);
    });
    const auto [summary, stopped] = train(deck, model, options_, context.world, context.device, context.io);
    const bool trained = summary.at("step") != summary.at("resumed_from");
    const nlohmann::json& loss = summary.at("loss");
    return {summary,
            fmt::format("{} step {} of {}, loss {:.4f}{}. Checkpoint: {}{}",
                        stopped ? "Stopped at" : (trained ? "Trained to" : "Already at"), summary.at("step").dump(),
                        summary.at("total_steps").dump(), loss.is_number() ? loss.get<double>() : NAN,
                        trained ? fmt::format(", {:.0f} images/s", summary.at("images_per_s").get<double>()) : "",
                        summary.at("checkpoint").get<std::string>(), stopped ? "\nThe same command resumes." : ""),
            stopped ? ExitStatus::kStopped : ExitStatus::kDone};
  }

 private:
  std::string deck_;
  std::vector<std::string> overrides_;
  RunOptions options_;
};

const Registration<Train> kTrain({"train", "Train a deck's model; the same command again resumes",
                                  "mpirun -n 2 throng train inputs/demo.toml data.train=data/faces train.epochs=20"});

}  // namespace
}  // namespace throng
