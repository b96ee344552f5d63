from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.common.precision import estimate
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.formats import FP16, FP32
from enginesmith.common.precision.layout import Layout
from enginesmith.common.runners.survey import Survey

TEXT = """g (float[4,16] x) => (float[8,4] y) <int64[2] s = {4,8}, float k = {2}> {
    ["/net/a/MatMul"] p = MatMul(x, w)  ["/net/a/Reshape"] r = Reshape(p, s)
    ["/net/b/Sqrt"] c = Sqrt(k)  ["/net/b/Mul"] m = Mul(r, c)  ["/net/b/Tanh"] t = Tanh(m)
    ["/net/c/Transpose"] y = Transpose(t) }"""


def surveyed(model):
    survey = Survey(model)
    for seed in range(2):
        survey({"x": testing.noise(seed, 4, 16)})
    return survey


class EstimateTest(parameterized.TestCase):
    def setUp(self):
        self.model = testing.prepared(TEXT, w=testing.noise(0, 16, 8))

    def test_views_and_constants_are_free_and_a_transpose_only_moves(self):
        whole, *parts = estimate.cost_table(surveyed(self.model))
        counts = [
            whole[key] for key in ("launches", "written_bytes", "moved_bytes", "multiply_adds")
        ]
        self.assertEqual(counts, [4, 4 * 128, 128, 4 * 16 * 8])
        self.assertEqual(parts[0]["module"], "net.a.(MatMul)")
        self.assertEqual(sum(part["launches"] for part in parts), 4)

    @parameterized.parameters([[]], [["Tanh"]], [["MatMul", "Tanh"]], [["Mul", "Tanh"]])
    def test_a_plan_costs_what_its_graph_does(self, operators):
        layout = Layout(self.model, FP16)
        kept = {node: "" for node in self.model.graph if node.op_type in operators}
        plan = layout.plan(kept | layout.shape_arithmetic(), {})
        converted = estimate.by_node(surveyed(Converter(self.model)(plan)))
        cost = estimate.PlanCost(layout, surveyed(self.model))
        self.assertAlmostEqual(cost(plan), estimate.total(converted.values()).ms, places=12)

    @parameterized.named_parameters(
        ("stereo_pruned", 1752, 6398, 331.9, FP16, 20.3),
        ("stereo_pruned_fp32", 1710, 12249, 331.9, FP32, 47.0),
        ("stereo_starter", 1186, 1892, 40.9, FP16, 7.4),
        ("dinov2_blanket", 383, 146, 6.12, FP16, 1.21),
        ("t5", 241, 20, 1.23, FP16, 0.59),
        ("t5_blanket", 204, 12, 1.23, FP16, 0.52),
        ("resnet", 229, 53, 4.09, FP16, 0.88),
    )
    def test_it_is_within_a_quarter_of_what_an_h100_took(self, launches, megas, gigas, of, ms):
        found = estimate.estimate(launches, megas * 1e6, gigas * 1e9, of, moves=False)
        self.assertBetween(found.ms / ms, 0.75, 1.25)
