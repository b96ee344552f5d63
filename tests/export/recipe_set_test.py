"""A user's own model as two graphs, through the pipeline and every command that reads a report."""

import dataclasses
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from absl.testing import absltest, parameterized

import enginesmith
from enginesmith import Axis, EngineOptions, ExportOptions, Fp16Options, InputError, Sample
from enginesmith.models.pipeline import onnx_stage
from enginesmith.models.pipeline.precision_stage import PrecisionStage
from enginesmith.runtime.mocks.cuda_provider import CudaSession
from enginesmith.runtime.mocks.machine import with_gpu, with_tensorrt
from enginesmith.tests.support import commands
from enginesmith.trt.engine_file import reported_profiles

torch.manual_seed(0)
FRONT = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
BACK = torch.nn.Linear(8, 4)
XS = [torch.randn(2, 8) for _ in range(4)]


def through(graphs, inputs):
    return graphs["back"]({"input": graphs["front"](inputs)["output"]})


def both(run=through):
    options = {"exporter": "torchscript", "identity": "same"}
    axes = {"input": {0: Axis("batch", 1, 2, 4)}}
    front = enginesmith.recipe_for(FRONT, XS, dynamic_axes=axes, carried="output", **options)
    back = enginesmith.recipe_for(BACK, [FRONT(x).detach() for x in XS], **options)
    chain = enginesmith.Chain(
        [Sample(f"x {i}", {"input": x.numpy()}) for i, x in enumerate(XS)],
        lambda inputs: {"output": BACK(FRONT(torch.tensor(inputs["input"]))).detach().numpy()},
        run,
    )
    return enginesmith.RecipeSet("pair", {"front": front, "back": back}, chain)


class Lossy(torch.nn.Module):
    """In FP16 its sum loses digits, though not enough to miss a graph's own budget."""

    def __init__(self):
        super().__init__()
        self.front = FRONT

    def forward(self, input):
        return self.front(input) + 8 - 8


def lossy(*names):
    recipe = enginesmith.recipe_for(Lossy(), XS, exporter="torchscript", identity="same")
    chain = dataclasses.replace(
        both().chain,
        reference=lambda inputs: {"output": FRONT(torch.tensor(inputs["input"])).detach().numpy()},
        run=lambda graphs, inputs: graphs[names[0]](inputs),
    )
    return enginesmith.RecipeSet("lossy", dict.fromkeys(names, recipe), chain)


class RecipeSetTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.made = Path(tempfile.mkdtemp(dir=absltest.get_default_test_tmpdir()))
        engine = EngineOptions(axes={"batch": (1, 2, 6)})
        cls.report = enginesmith.export_recipe(
            both(), ExportOptions(cls.made / "m.onnx", engine=engine)
        )

    def export(self, recipe=None, **options):
        self.folder = getattr(self, "folder", None) or Path(self.create_tempdir())
        given = ExportOptions(self.folder / "m.onnx", **{"until": "fp16"} | options)
        return enginesmith.export_recipe(recipe or both(), given)

    def test_one_report_has_each_graph_and_the_chain_after_each_stage(self):
        self.assertEqual(
            [gate.name for gate in self.report.gates],
            [
                name
                for stage in ("onnx", "fp16", "engine")
                for name in (f"front.{stage}", f"back.{stage}", f"{stage}_chain")
            ],
        )
        own = ["m_back.engine", "m_back.onnx", "m_back.plan.json", "m_back_fp16.onnx"]
        self.assertEqual(list(self.report.graphs["back"].files), own)
        self.assertEqual(self.report.graphs["front"].precision.fp16_tensors, ("output",))
        ends = ((1, 8), (2, 8), (6, 8))
        self.assertEqual(reported_profiles(self.made / "m_front.engine"), [{"input": ends}])

    def test_load_gives_every_graph_and_refuses_a_changed_one(self):
        model = enginesmith.load(self.report.path)
        found = through(model.graphs, {"input": XS[0].numpy()})["output"]
        np.testing.assert_allclose(found, BACK(FRONT(XS[0])).detach(), atol=1e-6)
        copy = shutil.copytree(self.made, Path(self.create_tempdir(), "copy"))
        (copy / "m_front.onnx").write_bytes(b"other")
        with self.assertRaisesRegex(enginesmith.StageError, "m_front.onnx has changed"):
            enginesmith.load(copy / "m.report.json")

    def test_the_other_commands_read_its_report(self):
        path = self.report.path
        self.assertIn(
            "NOT RUN  front: FP16 ONNX on the GPU", commands.succeeding("verify", path).out
        )
        timed = json.loads(commands.succeeding("bench", path, "--runs=1", "--json").out)
        self.assertEqual(timed["graphs"]["front"]["shapes"], {"input": [2, 8]})
        said = commands.succeeding("compare", path, self.export().path).out
        self.assertIn("WORSE contract front: axis batch: 1:2:6 -> 1:2:4", said)
        self.assertIn("one graph", commands.refusal("bundle", "triton", path, "-o", self.folder))

    def test_graphs_that_pass_alone_and_fail_together_are_not_written(self):
        with self.assertRaisesRegex(enginesmith.GateError, "onnx_chain gate failed"):
            self.export(both(lambda graphs, inputs: graphs["back"](inputs)))
        self.assertCountEqual(
            [p.name for p in self.folder.glob("m*")], ["m.failed.html", "m.failed.json"]
        )
        with self.assertRaisesRegex(enginesmith.GateError, "fp16_chain gate failed"):
            self.export(limits={"chain_error": 1e-7})

    @parameterized.parameters(([""],), (["one", "two"],))
    def test_plans_that_miss_only_the_chains_limit_are_made_again(self, names):
        first, limits = self.export(lossy(*names)), {"chain_error": 0.0015}
        self.assertBetween(first.gates[-1].figures[0].value, 0.002, 0.008)
        plan = next(self.folder.glob("*.plan.json"))
        with self.assertRaisesRegex(enginesmith.GateError, "fp16_chain gate failed"):
            self.export(lossy(*names), limits=limits, fp16=Fp16Options(plan=plan))
        second = self.export(lossy(*names), limits=limits)
        self.assertEqual([g.name for g in second.gates], [g.name for g in first.gates])
        self.assertIn("The first plans missed", second.gates[-1].evidence.remarks[0])
        part = second.parts[names[0]]
        self.assertContainsSubset(["Add", "Sub"], [e["op"] for e in part.precision.plan["fp32"]])
        self.assertEqual([g.figures[0].limit for g in part.gates if g.name == "fp16"], [0.01])
        commands.succeeding("verify", second.path)

    def test_a_file_is_judged_once_however_often_its_plan_is_tightened(self):
        spy = mock.patch.object(
            PrecisionStage, "judge", autospec=True, side_effect=PrecisionStage.judge
        )
        with spy as judge:
            report = self.export(lossy("one", "two"), limits={"chain_error": 0.0015})
        self.assertIn("tightened", report.gates[-1].evidence.remarks[0])
        self.assertEqual([call.args[0].graph for call in judge.call_args_list], ["one", "two"])

    def test_a_graph_that_misses_its_own_limit_is_blamed_before_the_chain(self):
        with self.assertRaisesRegex(enginesmith.GateError, "The front.fp16 gate failed"):
            self.export(limits={"fp16_error": 1e-7, "chain_error": 1e-7})

    def test_one_graphs_file_stands_for_all_of_them(self):
        reuse = {"onnx": self.made / "m_back.onnx", "fp16": self.made / "m_front_fp16.onnx"}
        with mock.patch.object(onnx_stage, "export_graph") as export:
            self.assertEqual(self.export(reuse=reuse).heading, "PASSED")
        export.assert_not_called()
        planned = self.export(fp16=Fp16Options(plan=self.made / "m_front.plan.json"))
        self.assertEqual(planned.graphs["back"].precision.strategy, "saved plan")

    def test_a_pattern_has_to_suit_only_one_graph(self):
        report = self.export(fp16=Fp16Options(keep_fp32=("Tanh",)))
        self.assertEqual([e["op"] for e in report.graphs["front"].precision.plan["fp32"]], ["Tanh"])
        self.assertEmpty(report.graphs["front"].precision.fp16_tensors)
        with self.assertRaisesRegex(InputError, "matches no node"):
            self.export(fp16=Fp16Options(keep_fp32=("Softmax",)))

    @parameterized.parameters(
        ({"engine": EngineOptions(axes={"time": (1, 2, 3)})}, "no graph has that axis"),
        ({"reuse": {"onnx": Path("m.onnx")}}, "named after none"),
        ({"limits": {"other": 1}}, "chain_error=0.01"),
    )
    def test_an_option_that_suits_no_graph_is_refused(self, options, cause):
        with self.assertRaisesRegex(InputError, cause):
            self.export(**options)

    def test_a_name_that_would_clash_with_a_files_ending_is_refused(self):
        with self.assertRaisesRegex(InputError, "'fp16'"):
            dataclasses.replace(both(), graphs={"fp16": both().graphs["back"]})

    def test_an_interrupted_run_resumes_with_every_graphs_facts(self):
        with mock.patch.object(PrecisionStage, "make", side_effect=KeyboardInterrupt):
            self.assertRaises(KeyboardInterrupt, self.export)
        with mock.patch.object(onnx_stage, "export_graph") as export:
            report = self.export()
        export.assert_not_called()
        self.assertLen(report.gates, 6)
        self.assertEqual([gate.name for gate in report.graphs["back"].gates], ["onnx", "fp16"])

    def test_on_a_mock_gpu_the_chain_is_judged_there_too(self):
        with_gpu(self)
        self.assertEqual(self.export().gates[-1].name, "cuda_chain")
        with (
            mock.patch.object(CudaSession, "error", 1.008),
            self.assertRaisesRegex(enginesmith.GateError, "cuda_chain gate failed"),
        ):
            self.export()

    def test_a_copied_set_gets_all_its_engines_or_none(self):
        report = self.export().path
        library = with_tensorrt(self, with_gpu(self))
        library.compute = lambda graph, x: {
            n: y * (1 + (y.shape[1] == 4)) for n, y in graph(x).items()
        }
        self.assertIn("back.engine gate failed", commands.enginesmith("build", report).err)
        self.assertEmpty(list(self.folder.glob("*.engine")))
        library.compute = lambda graph, x: graph(x)
        model = enginesmith.load(report, build=True)
        self.assertEqual(
            [m.path.name for m in model.graphs.values()], ["m_front.engine", "m_back.engine"]
        )
        self.assertEqual(commands.succeeding("check", report).out.count(".engine against"), 2)
