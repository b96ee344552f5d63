from pathlib import Path

from absl.testing import parameterized

from enginesmith.common.base.errors import InputError
from enginesmith.models.hf import media


class TextsTest(parameterized.TestCase):
    def read(self, content):
        (path := Path(self.create_tempdir(), "texts.txt")).write_bytes(content)
        return media.texts([str(path)])

    @parameterized.parameters("\n", "\r\n", "\r", " \r\n\r\n")
    def test_a_file_has_one_text_to_a_line_however_it_was_saved(self, end):
        texts = ["a café", "one\N{LINE SEPARATOR}text"]
        self.assertEqual(self.read((end.join(texts) + end).encode("utf-8-sig")), texts)

    @parameterized.parameters("utf-16", "utf-16-le")
    def test_another_encoding_is_named(self, encoding):
        with self.assertRaisesRegex(InputError, "not UTF-8"):
            self.read("a text".encode(encoding))

    def test_a_lone_surrogate_is_refused(self):
        with self.assertRaisesRegex(InputError, "at place 3, a lone surrogate"):
            media.texts(["caf\udce9"])
