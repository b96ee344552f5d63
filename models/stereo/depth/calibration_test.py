"""Every file is of one rig: 500 px and 0.12 m, so that 20 px of disparity is 3 m away."""

from pathlib import Path

import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.errors import InputError
from enginesmith.models.stereo.depth import geometry
from enginesmith.models.stereo.depth.calibration import camera_for

PHOTO = np.full((64, 96, 3), (1, 2, 3), np.uint8)
K = "500 0 48 0 500 32 0 0 1"
LEFT, RIGHT = (f"500, 0, 48, {shift}, 0, 500, 32, 0, 0, 0, 1, 0" for shift in (0, -60))
KITTI = "".join(
    f"P{index}: 5.0e+02 0 4.8e+01 {shift} 0 5.0e+02 3.2e+01 0 0 0 1 0\n"
    for index, shift in enumerate((0, -80, 10, -50))
)
MIDDLEBURY = "cam0=[500 0 40; 0 500 32; 0 0 1]\ncam1=[500 0 56; 0 500 32; 0 0 1]\ndoffs=16\n"
MIDDLEBURY += "baseline=120\nwidth=96\nheight=64\nndisp=32\n"
ROS = """image_width: 96
image_height: 64
camera_matrix:
  rows: 3
  cols: 3
  data: [520, 0, 47, 0, 521, 33, 0, 0, 1]
projection_matrix:
  rows: 3
  cols: 4
  data: [{}]
"""
YAML = "{}: !!opencv-matrix\n   rows: 3\n   cols: 4\n   dt: d\n   data: [ {} ]\n"
XML = '<{0} type_id="opencv-matrix"><rows>3</rows><cols>4</cols><dt>d</dt><data>\n{1}</data></{0}>'
FILES = {
    "plain": f"{K}\n0.12\n",
    "spreadsheet": "500;0;48\r\n0;500;32\r\n0;0;1\r\n\r\n0.12;;\r\n",
    "commas": f"{K.replace(' ', ',')}\n0.12",
    "comment": f"# rig 2\n{K}\n0.12 # metres",
    "kitti": KITTI,
    "kitti_raw": "calib_time: 09-Jan-2012 13:57:47\nS_rect_02: 9.6e+01 6.4e+01\n"
    + KITTI.replace("P", "P_rect_0"),
    "ros": ROS.format(RIGHT),
    "ros_topic": "height: 64\nwidth: 96\np:\n- "
    + RIGHT.replace(", ", "\n- ")
    + "\nroi:\n  height: 0\n  width: 0\n---\n",
    "ros_ini": "[image]\nwidth\n96\nheight\n64\n"
    + "".join(f"[narrow_stereo/x]\ncamera matrix\n{K}\nprojection\n{p}\n" for p in (LEFT, RIGHT)),
    "opencv": "%YAML:1.0\n---\n" + YAML.format("P1", LEFT) + YAML.format("P2", RIGHT),
    "opencv_xml": '<?xml version="1.0"?>\n' + XML.format("P1", LEFT) + XML.format("P2", RIGHT),
    "opencv_q": YAML.format("Q", "1., 0., 0., -48., 0,1,0,-32, 0,0,0,500, 0,0,8.3333333,0"),
}


class CalibrationTest(parameterized.TestCase):
    def camera(self, text, photo=PHOTO, baseline=None):
        (path := Path(self.create_tempdir(), "c")).write_bytes(text.encode("utf-8-sig"))
        return camera_for(photo, path, baseline)

    def depth(self, camera, disparity=20.0):
        return geometry.depth_of(np.array([[disparity]]), camera).item()

    @parameterized.named_parameters(*FILES.items())
    def test_each_format_gives_the_same_rig(self, text):
        camera = self.camera(text)
        self.assertAlmostEqual(self.depth(camera), 3, places=5)
        np.testing.assert_array_equal(camera.matrix, [[500, 0, 48], [0, 500, 32], [0, 0, 1]])

    def test_grey_photos_are_of_kittis_grey_cameras(self):
        self.assertAlmostEqual(self.depth(self.camera(KITTI, PHOTO * 0)), 4)

    def test_depth_counts_the_offset_of_the_principal_points_at_any_size(self):
        self.assertAlmostEqual(self.depth(self.camera(MIDDLEBURY)), 60 / 36, places=5)
        half = self.camera(MIDDLEBURY, PHOTO[::2, ::2])
        self.assertAlmostEqual(self.depth(half, 10.0), 60 / 36, places=5)
        self.assertEqual(half.matrix[0].tolist(), [250, 0, 19.75])

    def test_a_matrix_and_a_baseline_from_memory_give_the_cloud(self):
        camera = camera_for(PHOTO, [[500, 0, 48], [0, 500, 32], [0, 0, 1]], 0.12)
        points, colours = geometry.cloud_of(np.full((64, 96), 20.0), PHOTO, camera)
        self.assertEqual((points.shape, colours[0].tolist()), ((64 * 76, 3), [1, 2, 3]))
        np.testing.assert_allclose(points[0], [-28 * 3 / 500, -32 * 3 / 500, 3], rtol=1e-6)

    def test_a_given_baseline_replaces_the_files(self):
        self.assertAlmostEqual(self.depth(self.camera(f"{K}\n120", baseline=0.12)), 3)

    @parameterized.parameters(
        (f"{K}\n120", "looks like millimetres"),
        (f"{K}\n2 cm", "has 2 cm"),
        (f"{K}\n0,12", "decimal comma"),
        (f"{K}\nnan", "must hold fx"),
        (K.replace("48", "480") + "\n0.12", r"\(480, 32\), outside the image of 96x64"),
        (ROS.format(LEFT), "right camera's"),
        (ROS.format(K), "9 numbers for projection_matrix"),
        (ROS.format(RIGHT).replace("64", "96"), "cropped or stretched"),
        (YAML.format("P1", RIGHT) + YAML.format("P2", LEFT), "swapped"),
        (YAML.format("M1", K) + YAML.format("T", "-0.12, 0, 0"), "not rectified"),
    )
    def test_what_cannot_be_right_is_refused_with_the_reason(self, text, reason):
        with self.assertRaisesRegex(InputError, reason):
            self.camera(text)
