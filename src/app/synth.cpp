#include "data/synth/synth.hpp"

#include "app/command.hpp"

namespace throng {
namespace {

class Synth final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--classes", options_.classes, "How many identities").between(1, 1e9).required();
    arguments.add("--images", options_.images, "How many pictures in all; may be fewer than the classes")
        .between(1, 4e9)
        .required();
    arguments.add("--size", options_.size, "Pixels a side").between(8, 4096);
    arguments.add("--out", options_.out, "The folder to write").path().required();
    arguments.add("--seed", options_.seed, "Another seed gives other identities").at_least(0);
    arguments
        .add("--first-class", options_.first_class,
             "The first identity's number: beyond a training set's, for unseen ones")
        .between(0, 1e15);
    arguments.flag("--folders", folders_, "Write identity folders of JPEG files instead of a packed data set");
    arguments.flag("--force", options_.force, "Replace a data set at --out");
  }

  Result run(const Context& context) override {
    nlohmann::json json{{"images", options_.images}, {"classes", options_.classes}, {"out", options_.out}};
    if (folders_) {
      synthesise_folders(options_, context.world, context.device.threads);
      json["classes"] = std::min(options_.images, options_.classes);
    } else {
      json["fingerprint"] = synthesise_dataset(options_, context.world, context.device.threads).fingerprint;
    }
    return {json,
            fmt::format("{}: {} images of {} classes", options_.out, options_.images, json["classes"].get<int64_t>())};
  }

 private:
  SynthOptions options_;
  bool folders_ = false;
};

const Registration<Synth> kSynth({"synth", "Make a packed data set of generated identities",
                                  "throng synth --classes 1000 --images 20000 --size 112 --out data/synth", false});

}  // namespace
}  // namespace throng
