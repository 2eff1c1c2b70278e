#include "app/command.hpp"
#include "app/home.hpp"
#include "run/training_run.hpp"
#include "weights/chosen_checkpoint.hpp"
#include "weights/initial_weights.hpp"

namespace throng {
namespace {

std::string describe_end(const nlohmann::json& summary, bool stopped) {
  if (summary.at("step") == 0) return "Stopped at step 0, while the start was scored.\nThe same command begins again.";
  const bool trained = summary.at("step") != summary.at("resumed_from");
  const nlohmann::json& loss = summary.at("loss");
  return fmt::format("{} step {} of {}, loss {:.4f}{}. Checkpoint: {}{}",
                     stopped ? "Stopped at" : (trained ? "Trained to" : "Already at"), summary.at("step").dump(),
                     summary.at("total_steps").dump(), loss.is_number() ? loss.get<double>() : NAN,
                     trained ? fmt::format(", {:.0f} images/s", summary.at("images_per_s").get<double>()) : "",
                     summary.at("checkpoint").get<std::string>(), stopped ? "\nThe same command resumes." : "");
}

/// The link's name, unless the file system has refused the link.
std::string best_file(const nlohmann::json& best, WeightsKind kind) {
  const Path checkpoint = best.at("checkpoint").get<std::string>();
  const Path link = checkpoint.parent_path() / best_link_name(kind);
  std::error_code ignored;
  return (std::filesystem::equivalent(link, checkpoint, ignored) ? link : checkpoint).string();
}

/// A line of its own, or nothing if no step was scored.
std::string describe_bests(const nlohmann::json& summary) {
  if (!summary.contains("best")) return "";
  const nlohmann::json& best = summary["best"];
  std::string line = fmt::format("\nBest: {}, {} {:.4f}", describe_step(best.at("step")),
                                 best.at("by").get<std::string>(), best.at("score").get<double>());
  if (best.value("beat_start", false)) {
    line +=
        fmt::format(", up from {:.4f} at step {}", best.at("start_score").get<double>(), best.at("start_step").dump());
  } else if (best.contains("beat_start") && best.at("step") == best.at("start_step")) {
    line += ", which no later step beat";
  } else if (best.contains("beat_start")) {
    line +=
        fmt::format(", against {:.4f} at the start, whose checkpoint is gone", best.at("start_score").get<double>());
  }
  line += ": " + best_file(best, WeightsKind::kTrained);
  const nlohmann::json averaged = summary.value("best_averaged", best);
  if (averaged.at("score") <= best.at("score")) return line;
  return line + fmt::format("; better are the averaged weights of step {}, {:.4f}: {}", averaged.at("step").dump(),
                            averaged.at("score").get<double>(), best_file(averaged, WeightsKind::kAveraged));
}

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
    return {summary, describe_end(summary, stopped) + describe_bests(summary),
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
