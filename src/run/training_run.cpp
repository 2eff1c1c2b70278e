#include "run/training_run.hpp"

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
#include "run/classes/run_classes.hpp"
#include "run/job_requests.hpp"
#include "run/logs/launch_tally.hpp"
#include "run/logs/step_log.hpp"
#include "run/logs/summary_file.hpp"
#include "run/logs/transport.hpp"
#include "run/planning/checkpoint_choice.hpp"
#include "run/planning/job_plan.hpp"
#include "run/validation/scorekeeper.hpp"
#include "weights/initial_weights.hpp"

namespace throng {
namespace {

/// A softmax over one class has a loss of 0, whatever the weights.
void check_class_count(const Deck& deck, const TrainingSet& dataset) {
  if (deck.objective != ObjectiveKind::kClasses || deck.distil.has_teacher() || dataset.classes > 1) return;
  if (dataset.parts[0].dataset.has_captions) {
    deck.refuse("objective", fmt::format("has nothing to learn from {}, which has captions and no classes. Write "
                                         "objective = \"clip\" or \"siglip\".",
                                         deck.data.train_in_words()));
  }
  log_warning("{} has one class, so the loss is 0 and nothing is learnt. Pack it with labels, or set distil.teacher.",
              deck.data.train_in_words());
}

TrainingSet checked_training_set(const Deck& deck, const Communicator& world) {
  TrainingSet dataset = open_training_set(deck, world);
  world.agree([&] {
    require_whole_batch(deck, dataset);
    check_class_count(deck, dataset);
  });
  if (dataset.parts.size() > 1) log_info("{}", describe_parts(dataset));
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
        dataset_(checked_training_set(deck, world)),
        choice_(choose_checkpoint_writing(describe_job(deck, model, dataset_, nodes_of(world), device.space, world),
                                          world)),
        plan_(checked_plan(choice_.job, options, world, device)),
        folder_(deck, {dataset_.fingerprint, dataset_.images, dataset_.classes, model.objective->teacher_fingerprint},
                world, io, options.accept_changes),
        trainer_(deck, model, plan_.layout, dataset_.classes, world, device),
        classes_({deck, dataset_, trainer_, world, device, io, [this] { return requests_.must_stop(); }}),
        validation_(deck, dataset_, trainer_, world, device, io),
        scorekeeper_(deck, validation_, trainer_, folder_, world),
        steps_per_epoch_(dataset_.images / deck.train.batch),
        total_steps_(steps_per_epoch_ * deck.train.epochs),
        last_step_(deck.train.max_steps > 0 ? std::min(deck.train.max_steps, total_steps_) : total_steps_) {}

  RunOutcome run() {
    const auto restore = [&](const CheckpointReader& checkpoint) {
      classes_.restore(checkpoint);
      checkpoint_ = checkpoint.path();
      loss_ = checkpoint.header().value("loss", nlohmann::json());
      last_good_step_ = checkpoint.header().value("last_good_step", checkpoint.header().at("step").get<int64_t>());
      is_validation_owed_ = checkpoint.header().value("validation_owed", false);
    };
    step_ = resumed_from_ = folder_.resume(restore, scorekeeper_.yardstick());
    if (step_ == 0 && !deck_.backbone.init.empty()) load_initial_weights();
    log_info("{} images {}, {} steps. {} Planned peak: {} a rank.", dataset_.images,
             deck_.is_contrastive() ? "with captions" : fmt::format("of {} classes", dataset_.classes), total_steps_,
             describe_layout(plan_.layout), format_bytes(plan_.largest_rank_bytes()));
    if (const std::string& objective = trainer_.model().objective->summary; !objective.empty())
      log_info("{}", objective);
    classes_.start();
    const bool wants_baseline = scorekeeper_.begin(step_);
    is_validation_owed_ = wants_baseline || (is_validation_owed_ && step_ >= last_step_ && deck_.validation.any());
    if (step_ < last_step_ || is_validation_owed_) open_metrics();
    if (step_ < last_step_) prepare_steps();
    if (is_validation_owed_) validate_before_steps();
    if (step_ < last_step_ && !is_validation_owed_) run_steps();
    collect_checkpoint(/*wait=*/true);
    return finish();
  }

 private:
  void load_initial_weights() {
    world_.agree([&] {
      if (trainer_.tower() == nullptr) return;
      throng::load_initial_weights(deck_, *trainer_.model().tower, trainer_.tower()->parameters);
    });
  }

  void open_metrics() {
    world_.agree_on_root([&] { metrics_.emplace(folder_.path(), step_ > 0 ? step_ : -1); });
  }

  void prepare_steps() {
    log_transport(trainer_.group(), trainer_.collectives(), device_, plan_.costs.summed_bytes);
    log_info("{}", choice_.reason);
    if (deck_.optimizer.warmup_steps > total_steps_) {
      log_warning("optimizer.warmup_steps is {}, and the run has only {}, so the rate never reaches optimizer.lr.",
                  deck_.optimizer.warmup_steps, total_steps_);
    }
    if (writes_in_background()) folder_.save_in_background(plan_.ranks[world_.rank()].checkpoint_copy_bytes);
  }

  void run_steps() {
    if (trainer_.tower() != nullptr) {
      loader_.emplace(deck_, dataset_, trainer_.group(), io_, device_, plan_.layout.samples(world_.rank()), step_,
                      trainer_.model().objective->views, training_tokenizer(deck_, trainer_.model()));
      feed_.emplace([this] { return loader_->next(); }, last_step_ - step_, device_);
    }
    StepLog log(deck_, steps_per_epoch_, {step_, last_step_}, metrics_ ? &*metrics_ : nullptr);
    for (bool ends = false; !ends;) {
      enter_step(++step_);
      collect_checkpoint(/*wait=*/false);
      const double lr = learning_rate(deck_, steps_per_epoch_, step_);
      const auto [status, times] = timed_step(lr);
      const bool is_failing = trainer_.failed_steps() > 0;
      if (!is_failing && !has_validation_overflowed_) last_good_step_ = step_;
      const bool validates = !is_failing && is_time_to_validate(status);
      const std::optional<ScoredStep> scored = validates ? validate() : std::nullopt;
      const bool was_broken_off = validates && !scored;
      ends = step_ == last_step_ || status.requests.stop || was_broken_off;
      is_validation_owed_ = step_ == last_step_ && was_broken_off;
      log.record(step_, lr, status, times, scored ? scored->line : nlohmann::json(), ends);
      if (is_failing) note_failed_step(status);
      // While steps fail, a new checkpoint would only push a good one out.
      if (ends || (scored && scored->is_best) || (status.requests.checkpoint && !is_failing)) save_checkpoint(ends);
    }
    collect_checkpoint(/*wait=*/true);
    if (deck_.is_contrastive()) count_cut_captions();
    feed_.reset();
    loader_.reset();
  }

  void count_cut_captions() {
    cut_captions_ = world_.all_reduce(loader_->cut_captions(), Reduction::kSum);
    if (cut_captions_ == 0) return;
    log_warning(
        "{} of the captions that this job loaded had more tokens than the text tower takes, and lost their ends.",
        cut_captions_);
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

  /// Nothing if it was broken off.
  std::optional<ScoredStep> validate() {
    trainer_.synchronise();
    trainer_.graphs().release();  // validation is planned to use the activations' memory
    trainer_.clock().enter("evaluation");
    std::optional<ScoredStep> scored = scorekeeper_.score(step_, [this] { return requests_.must_stop(); });
    statistics_.add_phases(trainer_.clock().lap());
    if (scored) has_validation_overflowed_ = !scored->is_finite;
    return scored;
  }

  /// Scores the weights that the job begins with: as a baseline, or because the run's last validation was broken off.
  void validate_before_steps() {
    enter_step(step_);
    std::optional<ScoredStep> scored = validate();
    if (!scored) return;
    is_validation_owed_ = false;
    scored->line.update(
        {{"step", step_}, {"epoch", static_cast<double>(step_) / static_cast<double>(steps_per_epoch_)}});
    world_.agree_on_root([&] { metrics_->extend_last(scored->line); });
    // A resumed step has its checkpoint, and the next one will record the score. If none is to come, this one is
    // written again, unless accepted changes would take the place of what it holds.
    const bool is_finished = step_ >= last_step_;
    if (step_ == 0 || (is_finished && !folder_.has_changed())) {
      save_checkpoint(is_finished);
    } else {
      world_.agree_on_root([&] { folder_.best().link(); });
    }
  }

  RunOutcome finish() {
    const nlohmann::json summary = summarise();
    log_info("{}", describe_summary(summary));
    if (deck_.train.graphs && device_.space == Space::kCuda) LaunchTally::explain(summary, step_ - resumed_from_);
    const bool stopped = step_ < last_step_ || is_validation_owed_;
    if (!stopped) scorekeeper_.warn_unless_gained(step_);
    world_.agree_on_root([&] {
      if (step_ > resumed_from_) {
        write_summary(folder_.path(), summary);
      } else {
        amend_summary(folder_.path(), step_, scorekeeper_.summarise(step_));
      }
    });
    return {summary, stopped};
  }

  bool writes_in_background() const { return choice_.job.deck.checkpoint.write == CheckpointWriting::kBackground; }

  void save_checkpoint(bool is_last) {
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
          classes_.save(writer, header);
          header.update(
              {{"loss", loss_}, {"last_good_step", last_good_step_}, {"validation_owed", is_validation_owed_}});
        },
        /*is_last=*/step_ >= last_step_);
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
                    {"data_bytes", dataset_.epoch_bytes()},
                    {"sets", parts_as_json(dataset_)},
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
    summary.update(scorekeeper_.summarise(step_));
    if (deck_.is_contrastive()) summary["cut_captions"] = cut_captions_;
    if (!classes_.changes().is_null()) summary["centres"] = classes_.changes();
    for (const RankMemory& rank : plan_.ranks) summary["planned_bytes"].push_back(rank.peak_bytes());
    return summary;
  }

  const Deck& deck_;
  const Communicator& world_;
  Device device_;
  IoQueue& io_;
  JobRequests requests_;
  TrainingSet dataset_;
  CheckpointChoice choice_;
  MemoryPlan plan_;
  RunFolder folder_;
  Trainer trainer_;
  RunClasses classes_;
  Validation validation_;
  Scorekeeper scorekeeper_;
  std::optional<MetricsLog> metrics_;  ///< on rank 0, if the job has work to do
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
  bool is_validation_owed_ = false;  ///< `step_` is to be scored before the run goes on or ends
  int64_t bytes_read_ = 0;
  int64_t cut_captions_ = 0;
  nlohmann::json loss_;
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
