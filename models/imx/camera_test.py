from absl.testing import parameterized

from enginesmith.models.imx import camera
from enginesmith.models.imx.card import Card, Framing


class CameraTest(parameterized.TestCase):
    @parameterized.parameters(5, 999, 1000, 1001)
    def test_the_classification_demo_finds_each_label_at_its_index(self, classes):
        names = tuple(f"class {index}" for index in range(classes))
        card = Card("classify", Framing("crop", 8, 8), names, gives_logits=True)
        command = camera.instructions(card)[1].split()
        lines = camera.label_files(card)[command[command.index("--labels") + 1]]
        self.assertIn(len(lines), (1000, 1001))  # The demo asserts this,
        self.assertSequenceEqual(lines[classes == 1000 :][:classes], names)  # and drops this.
        self.assertContainsSubset(["--softmax", "--preserve-aspect-ratio"], command)

    @parameterized.parameters("detect", "pose", "segment")
    def test_the_detection_demo_is_told_that_boxes_are_corners_in_pixels(self, task):
        square, wide = (Card(task, Framing("stretch", 64, width)) for width in (64, 96))
        self.assertEndsWith(
            camera.instructions(square)[1], "labels.txt --bbox-normalization --bbox-order xy"
        )
        self.assertIn("only for a square input", camera.instructions(wide)[1])
