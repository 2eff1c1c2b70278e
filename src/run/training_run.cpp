#include "run/training_run.hpp"

#include <fstream>
#include <utility>

#include "comm/cores.hpp"
#include "comm/session.hpp"
#include "core/error.hpp"
#include "core/host.hpp"
#include "data/load/device_feed.hpp"
#include "data/load/loader.hpp"
#include "device/device.hpp"
#include "kernels/runtime.hpp"
#include "plan/learning_rate.hpp"
#include "run/checkpoints/run_folder.hpp"
#include "run/job_requests.hpp"
#include "run/logs/launch_tally.hpp"
#include "run/logs/step_log.hpp"
#include "run/logs/transport.hpp"
#include "run/planning/checkpoint_choice.hpp"
#include "run/planning/job_plan.hpp"
#include "run/validation/validation.hpp"
#include "weights/initial_weights.hpp"

namespace throng {
namespace {

DatasetInfo open_training_set(const Deck& deck, const Communicator& world) {
  world.agree([&] {
    if (!std::filesystem::exists(deck.data.train)) {
      deck.refuse("data.train",
                  "does not exist. Write it with `throng pack SOURCE --out FOLDER`, or correct the path.");
    }
  });
  DatasetInfo dataset = open_dataset(deck.data.train, world);
  world.agree([&] {
    if (dataset.images < deck.train.batch) {
      deck.refuse("train.batch",
                  fmt::format("is more than the {} images of {}. Lower it.", dataset.images, deck.data.train));
    }
  });
  warn_of_other_counts(deck, dataset);
  return dataset;
}

MemoryPlan checked_plan(const Job& job, const RunOptions& options, const Communicator& world, const Device& device) {
  MemoryPlan plan(job);
  if (!options.ignore_plan) require_fit(job, plan, world, device);
  return plan;
}

class TrainingRun {
 public:
  TrainingRun(const Deck& deck, const ModelSpec& model, const RunOptions& options, const Communicator& world,
              const Device& device, IoQueue& io)
      : deck_(deck),
        world_(world),
        device_(device),
        io_(io),
        requests_(deck, world),
        dataset_(open_training_set(deck, world)),
        choice_(choose_checkpoint_writing(describe_job(deck, model, dataset_, nodes_of(world), device.space, world),
                                          world)),
        plan_(checked_plan(choice_.job, options, world, device)),
        folder_(deck, {dataset_.fingerprint, dataset_.images, dataset_.classes, model.objective->teacher_fingerprint},
                world, io, options.accept_changes),
        trainer_(deck, model, plan_.layout, dataset_.classes, world, device),
        validation_(deck, dataset_, trainer_, world, device, io),
        steps_per_epoch_(dataset_.images / deck.train.batch),
        total_steps_(steps_per_epoch_ * deck.train.epochs),
        last_step_(deck.train.max_steps > 0 ? std::min(deck.train.max_steps, total_steps_) : total_steps_) {}

  RunOutcome run() {
    step_ = resumed_from_ = folder_.resume([&](const CheckpointReader& checkpoint) {
      trainer_.restore(checkpoint);
      checkpoint_ = checkpoint.path();
      loss_ = checkpoint.header().value("loss", nlohmann::json());
      last_good_step_ = checkpoint.header().value("last_good_step", checkpoint.header().at("step").get<int64_t>());
      is_validation_owed_ = checkpoint.header().value("validation_owed", false);
    });
    if (step_ == 0 && !deck_.backbone.init.empty()) load_initial_weights();
    log_info("{} images of {} classes, {} steps. {} Planned peak: {} a rank.", dataset_.images, dataset_.classes,
             total_steps_, describe_layout(plan_.layout), format_bytes(plan_.largest_rank_bytes()));
    if (const std::string& objective = trainer_.model().objective->summary; !objective.empty())
      log_info("{}", objective);
    if (step_ < last_step_) {
      log_transport(trainer_.group(), trainer_.collectives(), device_, plan_.costs.summed_bytes);
      run_steps();
    } else if (is_validation_owed_) {
      make_up_validation();
    }
    const nlohmann::json summary = summarise();
    log_info("{}", describe_summary(summary));
    if (deck_.train.graphs && device_.space == Space::kCuda) LaunchTally::explain(summary, step_ - resumed_from_);
    if (step_ > resumed_from_) world_.agree_on_root([&] { write_summary(summary); });
    return {summary, step_ < last_step_ || is_validation_owed_};
  }

 private:
  enum class Verdict { kNotBest, kBest, kBrokenOff };

  void load_initial_weights() {
    world_.agree([&] {
      if (trainer_.tower() == nullptr) return;
      Parameters& parameters = trainer_.tower()->parameters;
      Weights fresh = deck_.backbone.init_partial ? parameters.to_host()
                                                  : Weights{{parameters.entries().size(), std::vector<float>()}};
      parameters.load(with_initial_weights(deck_, *trainer_.model().tower, std::move(fresh)));
    });
  }

  void run_steps() {
    log_info("{}", choice_.reason);
    if (writes_in_background()) folder_.save_in_background(plan_.ranks[world_.rank()].checkpoint_copy_bytes);
    if (trainer_.tower() != nullptr) {
      loader_.emplace(deck_, dataset_, trainer_.group(), io_, device_, plan_.layout.samples(world_.rank()), step_,
                      trainer_.model().objective->views);
      feed_.emplace([this] { return loader_->next(); }, last_step_ - step_, device_);
    }
    StepLog log(deck_, steps_per_epoch_, {step_, last_step_}, world_.is_root());
    for (bool ends = false; !ends;) {
      enter_step(++step_);
      collect_checkpoint(/*wait=*/false);
      const double lr = learning_rate(deck_, steps_per_epoch_, step_);
      const auto [status, times] = timed_step(lr);
      const bool is_failing = trainer_.failed_steps() > 0;
      if (!is_failing && !has_validation_overflowed_) last_good_step_ = step_;
      nlohmann::json extra;
      const Verdict verdict = !is_failing && is_time_to_validate(status) ? validate(extra) : Verdict::kNotBest;
      const bool best = verdict == Verdict::kBest;
      ends = step_ == last_step_ || status.requests.stop || verdict == Verdict::kBrokenOff;
      is_validation_owed_ = step_ == last_step_ && verdict == Verdict::kBrokenOff;
      log.record(step_, lr, status, times, extra, ends);
      if (is_failing) note_failed_step(status);
      // While steps fail, a new checkpoint would only push a good one out.
      if (ends || best || (status.requests.checkpoint && !is_failing)) save_checkpoint(best, ends);
    }
    collect_checkpoint(/*wait=*/true);
    feed_.reset();
    loader_.reset();
  }

  std::pair<StepStatus, StepTimes> timed_step(double lr) {
    const Stopwatch clock;
    trainer_.clock().enter("reading");
    launches_.begin_step();
    const Batch batch = feed_ ? feed_->next() : Batch{};
    const StepStatus status = trainer_.step(step_, batch, lr, [&] { return requests_.poll(step_); });
    if (!status.skipped) launches_.end_step(trainer_.graphs().replays());
    loss_ = status.loss;
    const int64_t read = loader_ ? loader_->bytes_read() : 0;
    StepTimes times{.steps = 1, .seconds = clock.seconds(), .bytes_read = read - std::exchange(bytes_read_, read)};
    times.add_phases(trainer_.clock().lap());
    statistics_.add_step(times);
    peak_bytes(device_);  // a GPU's peak is only known if it is sampled
    return {status, times};
  }

  void note_failed_step(const StepStatus& status) {
    const char* what = std::isfinite(status.loss) ? "gradient" : "loss";
    log_warning("step {} was skipped on all ranks, because its {} is not finite.", step_, what);
    if (trainer_.failed_steps() >= deck_.train.max_skipped) {
      fail_as_diverged(fmt::format("{} steps in a row had a {} that is not finite", trainer_.failed_steps(), what));
    }
    if (step_ == last_step_) fail_as_diverged(fmt::format("the last step had a {} that is not finite", what));
  }

  /// The last good step started from a good state and may have left a bad one, so its own checkpoint is not trusted.
  [[noreturn]] void fail_as_diverged(const std::string& sign) {
    throw AgreedError(fmt::format("the run has diverged: {}. {} Lower optimizer.lr, or add a warm-up or clipping, and "
                                  "pass --accept-changes.",
                                  sign, folder_.set_aside_diverged(last_good_step_)),
                      ExitStatus::kFailure);
  }

  /// A job that has been told to stop has no time to validate.
  bool is_time_to_validate(const StepStatus& status) const {
    const int64_t every = deck_.validation.every_steps > 0 ? deck_.validation.every_steps : steps_per_epoch_;
    return deck_.validation.any() && (step_ == last_step_ || (step_ % every == 0 && !status.requests.stop));
  }

  /// Adds the scores to the step's `line`.
  Verdict validate(nlohmann::json& line) {
    trainer_.synchronise();
    trainer_.graphs().release();  // validation is planned to use the activations' memory
    trainer_.clock().enter("evaluation");
    const std::optional<ValidationScores> scores = validation_.score([this] { return requests_.must_stop(); });
    statistics_.add_phases(trainer_.clock().lap());
    if (!scores) return Verdict::kBrokenOff;
    line["validation"] = scores_ = scores->sets;
    has_validation_overflowed_ = !scores->is_finite;
    if (has_validation_overflowed_)
      log_warning("the validation's embeddings are not finite, so the run may be diverging.");
    return folder_.record_score(scores->mean) ? Verdict::kBest : Verdict::kNotBest;
  }

  /// The run's last validation, which the job before had to break off.
  void make_up_validation() {
    enter_step(step_);
    nlohmann::json line{{"step", step_}};
    const Verdict verdict = deck_.validation.any() ? validate(line) : Verdict::kNotBest;
    if (verdict == Verdict::kBrokenOff) return;
    is_validation_owed_ = false;
    world_.agree_on_root([&] { MetricsLog(folder_.path(), step_).extend_last(line); });
    save_checkpoint(verdict == Verdict::kBest, /*is_last=*/true);
    collect_checkpoint(/*wait=*/true);
    world_.agree_on_root([&] { add_scores_to_summary(); });
  }

  /// The job that trained has written the summary, whose speeds stay.
  void add_scores_to_summary() const {
    const Path path = folder_.path() / kSummaryFile;
    nlohmann::json summary = nlohmann::json::parse(std::ifstream(path), nullptr, /*allow_exceptions=*/false);
    if (!summary.is_object() || scores_.is_null()) return;
    summary["validation"] = scores_;
    write_summary(summary);
  }

  void write_summary(const nlohmann::json& summary) const {
    write_file(folder_.path() / kSummaryFile, summary.dump(1, ' ', false, nlohmann::json::error_handler_t::replace));
  }

  bool writes_in_background() const { return choice_.job.deck.checkpoint.write == CheckpointWriting::kBackground; }

  void save_checkpoint(bool best, bool is_last) {
    trainer_.synchronise();
    trainer_.clock().enter("checkpoint");
    Stopwatch clock;
    collect_checkpoint(/*wait=*/true);
    if (is_last) clock.lap();  // the job's end waits for every write anyway, and that holds up no step
    if (!trainer_.has_finite_weights()) fail_as_diverged(fmt::format("step {} has blown the weights up", step_));
    checkpoint_ = folder_.save(
        step_,
        [&](CheckpointWriter& writer, nlohmann::json& header) {
          trainer_.save(writer, header);
          header.update(
              {{"loss", loss_}, {"last_good_step", last_good_step_}, {"validation_owed", is_validation_owed_}});
        },
        best, /*is_last=*/step_ == last_step_);
    if (!is_last || stall_s_ == 0) stall_s_ = clock.seconds();
    requests_.checkpoint_started();
    statistics_.add_phases(trainer_.clock().lap());
  }

  /// Takes note of the last checkpoint, if it has reached the disk since the last call.
  void collect_checkpoint(bool wait) {
    const std::optional<double> seconds = folder_.collect_save(wait);
    if (!seconds) return;
    checkpoint_s_ = *seconds;
    requests_.checkpoint_written(checkpoint_s_);
  }

  nlohmann::json summarise() const {
    nlohmann::json summary = statistics_.gather(plan_.layout, world_, peak_bytes(device_));
    std::error_code unreadable;
    const auto checkpoint_bytes = std::filesystem::file_size(checkpoint_, unreadable);
    summary.update({{"step", step_},
                    {"total_steps", total_steps_},
                    {"resumed_from", resumed_from_},
                    {"loss", loss_},
                    {"checkpoint", checkpoint_.string()},
                    {"checkpoint_seconds", checkpoint_s_},
                    {"checkpoint_stall_seconds", world_.all_reduce(stall_s_, Reduction::kMax)},
                    {"checkpoint_write", writes_in_background() ? "background" : "blocking"},
                    {"checkpoint_bytes", unreadable ? 0 : checkpoint_bytes},
                    {"images", dataset_.images},
                    {"data_bytes", dataset_.blocks.first_byte.back()},
                    {"classes", dataset_.classes},
                    {"batch", deck_.train.batch},
                    {"parameters", plan_.costs.parameters},
                    {"summed_bytes", plan_.costs.summed_bytes},
                    {"nodes", plan_.node_host_bytes.size()},
                    {"oversubscribed", threads_outnumber_cores(world_, device_.threads)},
                    {"device", kind_of(device_)},
                    {"machine",
                     {{"gpu", kind_of(device_) == "cuda"},
                      {"threads", device_.threads},
                      {"device", describe(device_)},
                      {"throng", "Throng " + program_version()},
                      {"mpi", describe_mpi()},
                      {"kernels", kernels::describe()}}}});
    summary.update(launches_.gather(device_, world_));
    if (!scores_.is_null()) summary["validation"] = scores_;
    for (const RankMemory& rank : plan_.ranks) summary["planned_bytes"].push_back(rank.peak_bytes());
    return summary;
  }

  const Deck& deck_;
  const Communicator& world_;
  Device device_;
  IoQueue& io_;
  JobRequests requests_;
  DatasetInfo dataset_;
  CheckpointChoice choice_;
  MemoryPlan plan_;
  RunFolder folder_;
  Trainer trainer_;
  Validation validation_;
  std::optional<Loader> loader_;
  std::optional<DeviceFeed> feed_;
  LaunchTally launches_;
  RunStatistics statistics_;
  int64_t steps_per_epoch_;
  int64_t total_steps_;
  int64_t last_step_;
  int64_t resumed_from_ = 0;
  int64_t step_ = 0;
  int64_t last_good_step_ = 0;  ///< the last one that did not fail, nor follow a validation that overflowed
  bool has_validation_overflowed_ = false;
  bool is_validation_owed_ = false;  ///< that of the last step was broken off
  int64_t bytes_read_ = 0;
  nlohmann::json loss_;
  nlohmann::json scores_;
  Path checkpoint_;
  double checkpoint_s_ = 0;  ///< from the last checkpoint's start until it was on the disk
  double stall_s_ = 0;       ///< how long training stood still for the last one that it went on after, or the only one
};

}  // namespace

RunOutcome train(const Deck& deck, const ModelSpec& model, const RunOptions& options, const Communicator& world,
                 const Device& device, IoQueue& io) {
  return TrainingRun(deck, model, options, world, device, io).run();
}

}  // namespace throng
