"""A damaged stereo checkpoint is refused with a message, or else loads with its own weights.

`FUZZ_EXAMPLES` makes the run longer.
"""

import contextlib
import copy
import itertools
import json
import os
import pickletools
import shutil
import tempfile
import zipfile
from pathlib import Path

import hypothesis
import torch
from absl.testing import absltest
from hypothesis import strategies as st

from enginesmith.common.base.errors import InputError
from enginesmith.models.stereo.checkpoint.load import STARTER, load_checkpoint
from enginesmith.tests.support import stereo_reference

SETTINGS = hypothesis.settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "15")),
    derandomize=True,
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.generate],
    suppress_health_check=list(hypothesis.HealthCheck),
)
JSON_VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
JSON_VALUES |= st.lists(st.integers(-2, 9), max_size=3) | st.just({})
DESCRIPTION = json.loads(STARTER.with_suffix(".json").read_text())


def weights_of(path):
    return [t.clone() for t in load_checkpoint(str(path))[0].network.state_dict().values()]


def places(value):
    """Every container and key in a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


class CheckpointFuzzTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))
        with zipfile.ZipFile(
            stereo_reference.write_checkpoint("pruned", cls.folder / "m.pth")
        ) as archive:
            cls.members = {name: archive.read(name) for name in archive.namelist()}
        cls.whole, cls.weights = (
            (cls.folder / "m.pth").read_bytes(),
            weights_of(cls.folder / "m.pth"),
        )
        cls.starter = shutil.copyfile(STARTER, cls.folder / "m.safetensors")
        cls.starters_weights = weights_of(STARTER)
        (cls.name,) = (name for name in cls.members if name.endswith("data.pkl"))
        # The last byte of an instruction's argument changes a number, a name or a reference, and
        # leaves a pickle that can be read, so that the damage reaches the translator.
        steps = list(pickletools.genops(cls.members[cls.name]))
        cls.targets = {}
        for (code, _, start), (_, _, end) in itertools.pairwise(steps):
            cls.targets.setdefault(code.name, []).append(
                start + 1 if "INT" in code.name or "GET" in code.name else end - 1
            )

    def load(self, path):
        """Its tensors, or None if it is refused."""
        with contextlib.suppress(InputError):
            return weights_of(path)
        return None

    def assert_equal_or_refused(self, path, expected):
        if (found := self.load(path)) is not None:
            self.assertEqual(len(found), len(expected))
            self.assertTrue(all(map(torch.equal, found, expected)), "It has other weights.")

    def rewritten(self, content):
        with zipfile.ZipFile(self.folder / "m.pth", "w") as archive:
            for name, member in (self.members | {self.name: content}).items():
                archive.writestr(name, member)
        return self.folder / "m.pth"

    def test_files_that_are_only_written_anew_load(self):
        self.assertLen(self.load(self.rewritten(self.members[self.name])), len(self.weights))
        (self.folder / "m.json").write_text(json.dumps(DESCRIPTION, indent=4))
        self.assertLen(self.load(self.starter), len(self.starters_weights))

    @SETTINGS
    @hypothesis.given(st.randoms(use_true_random=True))
    def test_a_changed_byte(self, chance):
        content = bytearray(self.whole)
        content[chance.randrange(len(content))] ^= chance.randrange(1, 256)
        (self.folder / "m.pth").write_bytes(content)
        self.assert_equal_or_refused(self.folder / "m.pth", self.weights)

    @SETTINGS
    @hypothesis.given(st.randoms(use_true_random=True))
    def test_a_changed_pickle(self, chance):
        content = bytearray(self.members[self.name])
        kinds = chance.choice(
            [list(self.targets), ["BININT1", "BINUNICODE", "BINGET", "LONG_BINGET"]]
        )
        for _ in range(chance.choice([1, 1, 4])):
            content[chance.choice(self.targets[chance.choice(kinds)])] = chance.randrange(128)
        # With its checksum mended it may describe another network, but only of the same tensors.
        for tensor in self.load(self.rewritten(content)) or ():
            self.assertTrue(any(torch.equal(tensor, own) for own in self.weights))

    @SETTINGS
    @hypothesis.given(st.randoms(use_true_random=True), JSON_VALUES)
    def test_a_changed_description(self, chance, value):
        description = copy.deepcopy(DESCRIPTION)
        container, key = chance.choice(list(places(description)))
        container[key] = value
        (self.folder / "m.json").write_text(json.dumps(description))
        self.assert_equal_or_refused(self.starter, self.starters_weights)
