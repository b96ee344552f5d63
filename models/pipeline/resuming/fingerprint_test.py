from absl.testing import parameterized

from enginesmith.models.pipeline.resuming.fingerprint import fingerprint

USERS_FILE = """
import functools, numpy as np
SCALE, TABLE = 2, np.arange(5000)
def helper(x): return x + 3
class Error:
    def __init__(self): self.power = 4
    def __call__(self, c): return c ** self.power - 5
def made(offset):
    def measure(c, gain=6): return [helper(v) * SCALE * TABLE + offset + 7 for v in c]
    return measure
metrics = [made(8), Error(), functools.partial(max, 9)]
"""


def metrics_in(text):
    names = {"__name__": "users_file"}
    exec(text, names)
    return fingerprint(names["metrics"])


class FingerprintTest(parameterized.TestCase):
    def test_the_same_code_loaded_again_is_the_same(self):
        self.assertEqual(metrics_in(USERS_FILE), metrics_in(f"# A comment\n{USERS_FILE}"))

    @parameterized.parameters("2", "3", "4", "- 5", "6", "7", "8", "9", "5000", "+ offset")
    def test_a_change_to_anything_that_a_metric_uses_shows(self, part):
        self.assertNotEqual(
            metrics_in(USERS_FILE), metrics_in(USERS_FILE.replace(part, f"{part}+1"))
        )
