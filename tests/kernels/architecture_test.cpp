#include "kernels/architecture.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/error.hpp"

namespace throng::kernels {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::Optional;
using testing::ThrowsMessage;

TEST(Architecture, TheGpusOwnPassesInSilence) { EXPECT_EQ(judge_architecture(90, 90), std::nullopt); }

TEST(Architecture, ALaterOneIsRefusedWithTheOptionForThisGpu) {
  EXPECT_THAT([] { judge_architecture(90, 80); },
              ThrowsMessage<InputError>(AllOf(HasSubstr("built for sm_90, and this GPU is sm_80"),
                                              HasSubstr("-DKokkos_ARCH_AMPERE80=ON"), HasSubstr("cuda_arch=80"))));
  EXPECT_THAT([] { judge_architecture(86, 80); }, ThrowsMessage<InputError>(HasSubstr("cannot run them")));
  EXPECT_THAT([] { judge_architecture(80, 75); }, ThrowsMessage<InputError>(HasSubstr("TURING75")));
}

TEST(Architecture, AnEarlierOneIsAWarning) {
  EXPECT_THAT(judge_architecture(80, 90), Optional(AllOf(HasSubstr("by the driver"), HasSubstr("HOPPER90"))));
  EXPECT_THAT(judge_architecture(80, 89), Optional(AllOf(Not(HasSubstr("by the driver")), HasSubstr("ADA89"))));
  EXPECT_THAT(judge_architecture(90, 140), Optional(HasSubstr("Kokkos_ARCH option for sm_140")));
}

}  // namespace
}  // namespace throng::kernels
