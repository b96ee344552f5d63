from pathlib import Path
from unittest import mock

from absl.testing import parameterized

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.models.stereo.pairs import paired_files


class PairsTest(parameterized.TestCase):
    def paired(self, lefts, rights):
        folders = [self.create_tempdir(side) for side in ("l", "r")]
        for folder, names in zip(folders, (lefts, rights), strict=True):
            for name in names.split():
                folder.create_file(f"{name}.png")
        with progress.shown_by(display := mock.Mock()):
            pairs = paired_files(*([Path(folder)] for folder in folders))
        return {left.stem: right.stem for left, right in pairs}, display.note.called

    @parameterized.parameters(
        ("1 2 10", "1 2 10"),
        ("left_1 left_2", "right_1 right_2"),
        ("cam0_7_rgb cam0_8_rgb", "cam1_7 cam1_8"),
        ("9 10", "009 010"),
        ("im0", "im1"),
    )
    def test_a_frame_gets_its_partner_with_no_word(self, lefts, rights):
        wanted = dict(zip(lefts.split(), rights.split(), strict=True))
        self.assertEqual(self.paired(lefts, rights), (wanted, False))

    @parameterized.parameters(("1 2 3", "2 3 4"), ("l_1 l_2 l_3", "r_2 r_3 r_4"))
    def test_shifted_frames_are_refused(self, lefts, rights):
        with self.assertRaisesRegex(InputError, "1.png has no right one"):
            self.paired(lefts, rights)

    def test_names_with_nothing_in_common_are_paired_in_order_with_a_note(self):
        self.assertEqual(self.paired("98 104", "99 105"), ({"98": "99", "104": "105"}, True))
