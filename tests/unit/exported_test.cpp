// Exported towers on files that nobody would write. tests/e2e compares them with PyTorch.
#include <gmock/gmock.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "comm/collectives.hpp"
#include "formats/pt2/guards.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/mutate.hpp"
#include "support/programs.hpp"
#include "tower/exported/exported_spec.hpp"

namespace throng::test {
namespace {

using Json = nlohmann::json;

/// THRONG_TRIALS=100000 makes a longer search.
int trials(int usual) {
  const char* asked = std::getenv("THRONG_TRIALS");
  return asked == nullptr ? usual : std::stoi(asked);
}

Deck small_deck() {
  return parse_deck("data.train = 'none'\ntrain.batch = 3\ntrain.micro_batch = 3\ntrain.precision = 'fp32'", "a deck");
}

std::shared_ptr<const ExportedSpec> spec_of(std::string_view zip) {
  const std::shared_ptr<const exported::Model> model = read_program(zip);
  return std::make_shared<ExportedSpec>(model, ImageInput{described_input(*model).framing});
}

/// Whether both modes of the file ran.
bool runs(std::string_view zip) {
  try {
    const std::shared_ptr<const ExportedSpec> spec = spec_of(zip);
    spec->cost(small_deck(), Space::kHost);
    spec->evaluation_cost(Precision::kBFloat16, Space::kHost, 2);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// Every value in `json` that a reader looks at.
void list_places(Json& json, std::vector<Json*>& places) {
  places.push_back(&json);
  if (!json.is_structured()) return;
  for (const auto& item : json.items()) {
    if (item.key() != "device" && item.key() != "module_call_graph") list_places(item.value(), places);
  }
}

/// Replaces one value by an awkward number, or by another of its own kind from elsewhere in the file.
void damage(Json& json, const Random& random) {
  static const Json kNumbers =
      Json::parse("[-1, 0, 1, 2, 3, 7, 99, 1099511627776, -9223372036854775808, 1e300, null, []]");
  std::vector<Json*> places;
  list_places(json, places);
  Json& place = *places[random.below(0, std::ssize(places))];
  std::erase_if(places, [&](const Json* other) { return other->type() != place.type(); });
  const bool takes_number = place.is_number() || random.below(1, 8) == 0;
  place = takes_number ? kNumbers[random.below(2, std::ssize(kNumbers))]
                       : Json(*places[random.below(2, std::ssize(places))]);
}

TEST(Parsers, TakeOrRefuseAnyDamageToAProgram) {
  ASSERT_TRUE(runs(golden_program()));
  const pt2::Archive whole(golden_program(), "the model", pt2::Archive::Kind::kWhole);
  int refused = 0;
  const int count = trials(100);
  for (int trial = 0; trial < count; ++trial) {
    SCOPED_TRACE(trial);
    const char* member = kJsonMembers[trial % kJsonMembers.size()];
    Json json = Json::parse(whole.bytes(member));
    const bool aims_at_nodes = json.contains("graph_module") && trial % 3 > 0;
    damage(aims_at_nodes ? json["graph_module"]["graph"]["nodes"] : json, Random(1, "damage", trial));
    refused += runs(golden_program_with(member, json.dump())) ? 0 : 1;
    if (trial % 5 == 0) runs(mutated(golden_program(), trial));
  }
  EXPECT_GT(refused, count / 4);
  EXPECT_LT(refused, count);
}

TEST(Parsers, TakeOrRefuseAnyDamageToTheTextSideOfAProgram) {
  const auto both_sides_run = [](std::string_view zip) {
    try {
      const Deck deck = deck_with({"objective=siglip", "backbone.arch=exported", "backbone.init=m.pt2", "data.size=9",
                                   "train.batch=3", "train.micro_batch=3"});
      const auto spec = tower_spec(deck, pt2::definition_of(pt2::Archive(zip, "m.pt2", pt2::Archive::Kind::kWhole)));
      spec->cost(deck, Space::kHost);
      spec->evaluation_cost(Precision::kBFloat16, Space::kHost, 2);
      return true;
    } catch (const InputError&) {
      return false;
    }
  };
  ASSERT_TRUE(both_sides_run(golden_two_towers()));
  const pt2::Archive whole(golden_two_towers(), "the model", pt2::Archive::Kind::kWhole);
  constexpr std::array kMembers{pt2::kTextGraph.graph, pt2::kTextTrainingGraph.graph, pt2::kDescriptionMember};
  int refused = 0;
  const int count = trials(60);
  for (int trial = 0; trial < count; ++trial) {
    SCOPED_TRACE(trial);
    const char* member = kMembers[trial % kMembers.size()];
    Json json = Json::parse(whole.bytes(member));
    const bool aims_at_nodes = json.contains("graph_module") && trial % 2 > 0;
    damage(aims_at_nodes ? json["graph_module"]["graph"]["nodes"] : json, Random(2, "damage", trial));
    refused += both_sides_run(with_member(golden_two_towers(), member, json.dump())) ? 0 : 1;
  }
  EXPECT_GT(refused, count / 4);
  EXPECT_LT(refused, count);
}

TEST(ExportedTower, RefusesJsonThatIsNestedWithoutEnd) {
  const std::string zip = golden_program_with(pt2::kMainGraph.graph, std::string(1'000'000, '['));
  EXPECT_THAT([&] { read_program(zip); }, fails_with("nested too deeply"));
}

TEST(ExportedTower, WorksOutGuardsAsPythonDoes) {
  const auto holds = [](std::string_view guard) { return pt2::guard_holds(guard, {5, 3, 18, 7}); };
  EXPECT_EQ(holds("(L['x'].size()[2] % 4) == 0"), false);
  EXPECT_EQ(holds("1 + 2*L['args'][0].size()[3] // 4 == 4"), true);
  EXPECT_EQ(holds("max(1, ((-1) + L['x'].size()[2]) // 2)*min(3, 9, L['x'].size()[0]) == 24"), true);
  EXPECT_EQ(holds("-7 // 2 == -4 and 10 - 3 - 2 == 5 and -2**2 == -4"), true);
  EXPECT_EQ(holds("not 1 < 2 or math.trunc(0.5*torch.sym_float(L['x'].size()[3])) != 3"), false);
  for (const char* unknown : {"L['x'].stride()[0] == 1", "L['x'].size()[4] > 0", "exit(1)", "(1", "1 // 0", ""}) {
    EXPECT_EQ(holds(unknown), std::nullopt) << unknown;
  }
}

TEST(ExportedTower, FinishesItsLastWeightsBeforeItsFirst) {
  const Device& device = test::device();
  const std::unique_ptr<Collectives> ranks = make_collectives(Communicator::self(), device);
  const std::unique_ptr<Tower> tower = spec_of(golden_program())->for_training(small_deck(), device, *ranks);
  const Array pixels(device, DType::kUInt8, 3, tower->framing().size.bytes());
  const Array embeddings(device, DType::kFloat32, 3, tower->dimensions());
  tower->forward(StepInputs(device), 0, {{{kPixels, pixels}}}, embeddings);
  std::vector<std::string> finished;
  tower->backward(0, embeddings, [&](int entry) { finished.push_back(tower->parameters.entries()[entry].name); });
  EXPECT_THAT(finished,
              testing::ElementsAre("out.weight", "out.bias", "stem.weight", "stem.bias", "norm.weight", "norm.bias"));
}

}  // namespace
}  // namespace throng::test
