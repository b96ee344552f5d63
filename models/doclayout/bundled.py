"""Four pages to export with, typeset here, so that no document's licence comes with them."""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from enginesmith.models.doclayout.pages import Page

_SIZE, _MARGIN, _GUTTER = (1224, 1584), 100, 44  # US Letter at 144 dpi
_PROSE = (
    "the a of in and to with for each every this camera sensor depth image frame signal method "
    "result error measure distance light surface model value shows gives follows remains varies "
    "between under across although because small larger first second average stable calibration"
)
# A page's name, its columns, and its blocks from the top.
_LAYOUTS = {
    "article": (2, "title heading text photo text heading text table text heading text text text"),
    "report": (1, "title text heading text table text chart"),
    "newsletter": (3, "title photo text heading text text chart text heading photo text"),
    "manual": (2, "heading text chart text table heading text photo text heading text text"),
}


def bundled_pages() -> Iterator[Page]:
    for number, (name, (columns, blocks)) in enumerate(_LAYOUTS.items(), 1):
        sheet = _Sheet(name, columns)
        for block in blocks.split():
            getattr(sheet, block)()
        sheet.pen.text((_SIZE[0] / 2, _SIZE[1] - 60), str(number), "black", _font(18))
        yield Page(Path(name), None, np.asarray(sheet.picture, np.float32))


def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


class _Sheet:
    """Fills columns with blocks, top to bottom and then left to right."""

    def __init__(self, name: str, columns: int) -> None:
        self.picture = Image.new("RGB", _SIZE, "white")
        self.pen = ImageDraw.Draw(self.picture)
        self._chance = random.Random(name)
        self._width = (_SIZE[0] - 2 * _MARGIN + _GUTTER) // columns - _GUTTER
        self._x = self._y = self._top = _MARGIN

    def title(self) -> None:
        self.pen.text(self._room(60), self._words(5).title(), "black", _font(44), stroke_width=1)
        self._top = self._y

    def heading(self) -> None:
        self.pen.text(self._room(26), self._words(2).title(), "black", _font(24), stroke_width=0.5)

    def text(self) -> None:
        lines, font = [""], _font(19)
        for word in (self._words(self._chance.randint(45, 85)).capitalize() + ".").split():
            if font.getlength(lines[-1] + word) > self._width:
                lines.append("")
            lines[-1] += word + " "
        self.pen.multiline_text(self._room(25 * len(lines)), "\n".join(lines), "black", font)

    def photo(self) -> None:
        source = getattr(data, self._chance.choice(["astronaut", "chelsea", "coffee", "rocket"]))
        size = self._width, min(self._width * 2 // 3, 300)
        self.picture.paste(Image.fromarray(source()).resize(size), self._captioned(size[1]))

    def table(self) -> None:
        x, y = self._captioned(6 * 32)
        step = self._width // 4
        for row, column in np.ndindex(6, 4):
            left, top = x + column * step, y + row * 32
            self.pen.rectangle((left, top, left + step, top + 32), outline="black")
            cell = f"{self._chance.uniform(0, 99):.2f}" if row and column else self._words(1)
            self.pen.text((left + 8, top + 6), cell, "black", _font(17))

    def chart(self) -> None:
        x, y = self._captioned(220)
        self.pen.line([(x, y), (x, y + 220), (x + self._width, y + 220)], "black", 2)
        for left in range(x + 16, x + self._width - 30, 48):
            top = y + self._chance.randint(5, 180)
            self.pen.rectangle((left, top, left + 30, y + 218), "steelblue")

    def _captioned(self, height: int) -> tuple[int, int]:
        x, y = self._room(height + 32)
        self.pen.text((x, y + height + 10), f"Exhibit: {self._words(3)}", "black", _font(16))
        return x, y

    def _room(self, height: int) -> tuple[int, int]:
        if self._y + height > _SIZE[1] - _MARGIN:
            self._x, self._y = self._x + self._width + _GUTTER, self._top
        self._y += height + 24
        return self._x, self._y - height - 24

    def _words(self, count: int) -> str:
        return " ".join(self._chance.choices(_PROSE.split(), k=count))
