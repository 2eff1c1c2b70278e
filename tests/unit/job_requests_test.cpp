#include "run/job_requests.hpp"

#include <csignal>
#include <cstdlib>
#include <ctime>

#include "comm/signals.hpp"
#include "config/deck.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

using testing::FieldsAre;

class JobRequestsTest : public testing::Test {
 protected:
  JobRequestsTest() { unsetenv("SLURM_JOB_END_TIME"); }
  ~JobRequestsTest() override {
    unsetenv("SLURM_JOB_END_TIME");
    release_stop_signals();
  }

  static JobRequests requests(const CheckpointSettings& settings) {
    return {Deck{.checkpoint = settings}, test::world()};
  }
  static void end_job_in(int64_t seconds) {
    setenv("SLURM_JOB_END_TIME", std::to_string(std::time(nullptr) + seconds).c_str(), 1);
  }
};

TEST_F(JobRequestsTest, AsksForCheckpointsByStepsOrMinutes) {
  JobRequests by_steps = requests({.every_steps = 3});
  for (int step = 1; step < 8; ++step) EXPECT_THAT(by_steps.poll(step), FieldsAre(step % 3 == 0, false));
  EXPECT_THAT(requests({.every_minutes = 1e-12}).poll(1), FieldsAre(true, false));
  EXPECT_THAT(requests({.every_minutes = 0}).poll(1), FieldsAre(false, false));
}

TEST_F(JobRequestsTest, StopsOnEitherSignal) {
  for (const int signal : {SIGUSR1, SIGTERM}) {
    JobRequests job = requests({});
    EXPECT_THAT(job.poll(1), FieldsAre(false, false));
    std::raise(signal);
    EXPECT_THAT(job.poll(2), FieldsAre(true, true));
    EXPECT_THAT(job.poll(3), FieldsAre(true, true));
  }
}

TEST_F(JobRequestsTest, StopsWhileACheckpointStillFitsBeforeSlurmsLimit) {
  end_job_in(3600);
  JobRequests job = requests({});
  job.checkpoint_written(1000);
  EXPECT_FALSE(job.poll(1).stop);
  job.checkpoint_written(1750);
  EXPECT_TRUE(job.poll(2).stop);
}

TEST_F(JobRequestsTest, AlsoAllowsForACheckpointThatIsStillBeingWritten) {
  end_job_in(3600);
  JobRequests job = requests({});
  job.checkpoint_written(1300);
  EXPECT_FALSE(job.poll(1).stop);
  job.checkpoint_started();
  EXPECT_TRUE(job.poll(2).stop);
}

TEST_F(JobRequestsTest, DoesNotSpendAShortJobOnTheMargin) {
  end_job_in(600);
  EXPECT_FALSE(requests({.wall_margin_s = 900}).poll(1).stop);
}

TEST_F(JobRequestsTest, ObeysTheEarlierOfTheTwoLimits) {
  end_job_in(3600);
  EXPECT_TRUE(requests({.wall_minutes = 1e-9}).poll(1).stop);
  end_job_in(-10);
  EXPECT_FALSE(requests({}).poll(1).stop) << "a limit that has passed was raised";
}

}  // namespace
}  // namespace throng
