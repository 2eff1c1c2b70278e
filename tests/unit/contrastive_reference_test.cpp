// The contrastive losses' reference, which all their other tests trust.
#include "objective/contrastive/trial.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

constexpr std::array kKinds{ObjectiveKind::kClip, ObjectiveKind::kSigLip};

ContrastiveBatch four_pairs() {
  return {.dimensions = 3,
          .pairs = {1, 2, -1, 0.5, 1.5, -2, -3, 0.25, 2, -1, 1, 4, 0.5, -0.5, 0.125, 2, 1, -1, 2, 2, 1, 3, 1.5, 2},
          .picks = {0, 1, 2, 3},
          .log_scale = 1.5,
          .bias = -2};
}

// These two tests' numbers are from open_clip 4.3.0's ClipLoss and SigLipLoss after F.normalize, in float64.
// SigLipLoss casts its logits to fp32, so Tensor.float() was made to do nothing.
TEST(ContrastiveReference, EqualsOpenClipsClipLoss) {
  const ContrastiveResult result = reference_contrastive(ObjectiveKind::kClip, four_pairs());
  EXPECT_NEAR(result.loss, 0.7241912901466, 1e-11);
  EXPECT_NEAR(result.log_scale_gradient, 0.1247496279459, 1e-11);
  EXPECT_NEAR(result.bias_gradient, 0, 1e-11);
  const std::vector<double> gradient{
      0.155245384745,    -0.0466533185092,  0.0619387477269,  -0.0127624443985, -0.0273329409257, -0.0236903167939,
      -0.00886327643664, -0.00350492178407, -0.0128567994319, 0.0380880140276,  0.0106571385128,  0.00685771887869,
      -0.584201236654,   -0.372122487402,   0.848314997008,   -0.248124326231,  0.457575238188,   -0.0386734142742,
      0.0109937810013,   0.0234836954869,   -0.0689549529765, 0.0447891875429,  -0.0850758427637, -0.00337689924164};
  EXPECT_THAT(result.gradient, Pointwise(DoubleNear(1e-11), gradient));
}

TEST(ContrastiveReference, EqualsOpenClipsSigLipLoss) {
  const ContrastiveResult result = reference_contrastive(ObjectiveKind::kSigLip, four_pairs());
  EXPECT_NEAR(result.loss, 1.796664199731, 1e-11);
  EXPECT_NEAR(result.log_scale_gradient, 1.317648695769, 1e-11);
  EXPECT_NEAR(result.bias_gradient, 0.5256082005868, 1e-11);
  const std::vector<double> gradient{
      0.320651957466,   -0.0814882040498,  0.157675549367,   0.0730048332993, 0.0498518995404,  0.0556401329801,
      -0.0212042057943, -0.00604560376908, -0.0310506082204, 0.121003284878,  0.0594612639994,  0.0153855052197,
      -0.441518267461,  -0.225425134639,   0.864372531285,   -0.245017653791, 0.58250541865,    0.092470111068,
      0.0383524688393,  0.0468962245267,   -0.170497386732,  0.0568135545779, -0.0146746214224, -0.0742143658};
  EXPECT_THAT(result.gradient, Pointwise(DoubleNear(1e-11), gradient));
}

TEST(ContrastiveReference, GradientsEqualFiniteDifferences) {
  for (const ObjectiveKind kind : kKinds) {
    ContrastiveBatch batch = generate_pairs(contrastive_deck(kind, 6, 5), {});
    const ContrastiveResult result = reference_contrastive(kind, batch);
    const auto slope_by = [&](double& value) {
      constexpr double kNudge = 1e-6;
      const double kept = value;
      value = kept + kNudge;
      const double above = reference_contrastive(kind, batch).loss;
      value = kept - kNudge;
      const double below = reference_contrastive(kind, batch).loss;
      value = kept;
      return (above - below) / (2 * kNudge);
    };
    for (size_t i = 0; i < batch.pairs.size(); ++i)
      EXPECT_NEAR(result.gradient[i], slope_by(batch.pairs[i]), 1e-7) << i;
    EXPECT_NEAR(result.log_scale_gradient, slope_by(batch.log_scale), 1e-7);
    EXPECT_NEAR(result.bias_gradient, slope_by(batch.bias), 1e-7);
  }
}

TEST(ContrastiveReference, RepeatedPairsEqualTheBatchWrittenOut) {
  for (const ObjectiveKind kind : kKinds) {
    ContrastiveBatch repeating = four_pairs();
    repeating.picks = {3, 0, 3, 1, 3, 0};  // one pair is left out
    ContrastiveBatch whole = repeating;
    whole.pairs.clear();
    whole.picks = {0, 1, 2, 3, 4, 5};
    const ContrastiveResult found = reference_contrastive(kind, repeating);
    std::vector<double> gradient;
    for (const int64_t pick : repeating.picks) {
      std::copy_n(repeating.pairs.begin() + 6 * pick, 6, std::back_inserter(whole.pairs));
      std::copy_n(found.gradient.begin() + 6 * pick, 6, std::back_inserter(gradient));
    }
    const ContrastiveResult wanted = reference_contrastive(kind, whole);
    EXPECT_NEAR(found.loss, wanted.loss, 1e-12);
    EXPECT_NEAR(found.log_scale_gradient, wanted.log_scale_gradient, 1e-12);
    EXPECT_NEAR(found.bias_gradient, wanted.bias_gradient, 1e-12);
    EXPECT_THAT(gradient, Pointwise(DoubleNear(1e-12), wanted.gradient));
  }
}

}  // namespace
}  // namespace throng::test
