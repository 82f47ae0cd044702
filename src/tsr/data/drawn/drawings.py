"""The faces of the 43 signs, drawn from simple shapes on a 100×100 grid."""

import math

from PIL import Image, ImageDraw, ImageFont

from tsr.signs import MIRROR_OF

RED, BLUE, YELLOW, GREEN = "#cc1a22", "#1553a8", "#f5c211", "#1a9a48"
WHITE, GRAY, BLACK = "#f5f5f5", "#777777", "#161616"
SCALE = 2
SPEED_LIMITS = {0: "20", 1: "30", 2: "50", 3: "60", 4: "70", 5: "80", 7: "100", 8: "120"}


class Pen:
    """Points are given flat: x, y, x, y…"""

    def __init__(self) -> None:
        self.image = Image.new("RGBA", (100 * SCALE, 100 * SCALE), (128, 128, 128, 0))
        self.draw = ImageDraw.Draw(self.image)

    def disc(self, x: float, y: float, radius: float, colour: str = BLACK) -> None:
        self.draw.circle((x * SCALE, y * SCALE), radius * SCALE, colour)

    def shape(self, *points: float, colour: str = BLACK) -> None:
        self.draw.polygon([value * SCALE for value in points], colour)

    def box(self, left: float, top: float, right: float, bottom: float, colour: str = BLACK) -> None:
        self.shape(left, top, right, top, right, bottom, left, bottom, colour=colour)

    def line(self, *points: float, width: float = 4, colour: str = BLACK) -> None:
        self.draw.line([value * SCALE for value in points], colour, round(width * SCALE), joint="curve")

    def text(self, text: str, height: float, colour: str = BLACK) -> None:
        font = ImageFont.load_default(height * SCALE)
        self.draw.text((50 * SCALE, 50 * SCALE), text, colour, font, anchor="mm", stroke_width=SCALE)

    def stamp(
        self, mask: Image.Image, width: float, height: float, colour: str, y: float = 50, stretch: bool = False
    ) -> None:
        """Paint through a mask, as large as fits into this width and height."""
        across, down = width * SCALE / mask.width, height * SCALE / mask.height
        if not stretch:
            across = down = min(across, down)
        mask = mask.resize((math.ceil(mask.width * across), math.ceil(mask.height * down)), Image.Resampling.BILINEAR)
        self.image.paste(colour, (50 * SCALE - mask.width // 2, round(y * SCALE) - mask.height // 2), mask)

    def polygon(self, sides: int, radius: float, colour: str, turn: float = 0, y: float = 50) -> None:
        self.draw.regular_polygon((50 * SCALE, y * SCALE, radius * SCALE), sides, turn, colour)

    def arrow(self, *points: float, width: float = 11) -> None:
        """A white line whose head stands on its last point."""
        self.line(*points, width=width, colour=WHITE)
        x, y = points[-2:]
        angle = math.atan2(y - points[-3], x - points[-4])
        dx, dy = 1.3 * width * math.cos(angle), 1.3 * width * math.sin(angle)
        self.shape(x - dy, y + dx, x + dy, y - dx, x + 1.4 * dx, y + 1.4 * dy, colour=WHITE)


def draw_sign(label: int) -> Image.Image:
    """The sign of a class, on a transparent square."""
    if label in MIRROR_OF:
        return draw_sign(MIRROR_OF[label]).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pen = Pen()
    if label in (12, 13, 14, 17):
        _unique(pen, label)
    elif label in (6, 32, 41, 42):
        _end_of_restriction(pen, label)
    elif label == 11 or 18 <= label <= 31:
        _warning(pen, label)
    elif label >= 33:
        _mandatory(pen, label)
    else:
        _prohibition(pen, label)
    return pen.image


def _unique(pen: Pen, label: int) -> None:
    match label:
        case 12:
            pen.polygon(4, 49, WHITE, turn=45)
            pen.polygon(4, 31, YELLOW, turn=45)
        case 13:
            pen.polygon(3, 57, RED, turn=180, y=36)
            pen.polygon(3, 36, WHITE, turn=180, y=36)
        case 14:
            pen.polygon(8, 52, WHITE)
            pen.polygon(8, 49, RED)
            pen.text("STOP", 31, WHITE)
        case 17:
            pen.disc(50, 50, 48, RED)
            pen.box(14, 42, 86, 58, WHITE)


def _prohibition(pen: Pen, label: int) -> None:
    pen.disc(50, 50, 48, RED)
    pen.disc(50, 50, 37, WHITE)
    if label in SPEED_LIMITS:
        pen.text(SPEED_LIMITS[label], 46 if label < 7 else 36)
    elif label in (9, 10):
        _overtaking(pen, label == 10, RED, BLACK)
    elif label == 16:
        pen.box(40, 35, 77, 56)
        pen.shape(23, 58, 23, 48, 28, 41, 38, 41, 38, 58)
        pen.disc(32, 61, 5)
        pen.disc(66, 61, 5)


def _end_of_restriction(pen: Pen, label: int) -> None:
    pen.disc(50, 50, 48, GRAY)
    pen.disc(50, 50, 46, WHITE)
    if label == 6:
        pen.text("80", 50, GRAY)
    elif label != 32:
        _overtaking(pen, label == 42, GRAY, GRAY)
    for shift in (-6, -3, 0, 3, 6):
        pen.line(82 + shift, 18 + shift, 18 + shift, 82 + shift, width=2)


def _overtaking(pen: Pen, lorry: bool, left: str, right: str) -> None:
    for x, colour in ((34, left), (66, right)):
        pen.shape(x - 12, 58, x - 12, 49, x - 8, 40, x + 8, 40, x + 12, 49, x + 12, 58, colour=colour)
        pen.box(x - 6, 43, x + 6, 48, WHITE)
        pen.box(x - 11, 58, x - 6, 63, colour)
        pen.box(x + 6, 58, x + 11, 63, colour)
    if lorry:
        pen.box(22, 32, 46, 57, left)


def _warning(pen: Pen, label: int) -> None:
    pen.polygon(3, 57, RED, y=64)
    pen.polygon(3, 39, WHITE, y=64)
    match label:
        case 11:
            pen.shape(44, 80, 44, 52, 50, 42, 56, 52, 56, 80)
            pen.line(36, 64, 64, 64)
        case 18:
            pen.shape(46, 42, 54, 42, 52, 69, 48, 69)
            pen.disc(50, 76, 4)
        case 19:
            pen.line(55, 80, 55, 64, 52, 57, 42, 52, width=7)
        case 21:
            pen.line(55, 80, 55, 70, 45, 64, 45, 57, 54, 47, width=6)
        case 22:
            pen.shape(28, 80, 28, 76, 35, 73, 40, 67, 50, 75, 60, 67, 65, 73, 72, 76, 72, 80)
        case 23:
            pen.shape(41, 61, 41, 53, 45, 46, 54, 48, 59, 56, 58, 64)
            pen.line(43, 65, 36, 70, 46, 74, 36, 80, width=2)
            pen.line(56, 66, 51, 71, 62, 75, 53, 81, width=2)
        case 24:
            pen.line(44, 80, 44, 48, width=5)
            pen.line(61, 80, 61, 69, 54, 61, 54, 48, width=5)
        case 25:
            _walker(pen, 45, 48, 1)
            pen.line(41, 60, 62, 74, width=2)
            pen.shape(55, 80, 64, 67, 73, 80)
        case 26:
            for y, colour in ((48, RED), (62, YELLOW), (76, GREEN)):
                pen.disc(50, y, 6, colour)
        case 27:
            _walker(pen, 50, 45, 1.1)
        case 28:
            _walker(pen, 55, 50, 0.95)
            _walker(pen, 40, 60, 0.65)
        case 29:
            for x in (38, 62):
                pen.disc(x, 73, 8)
                pen.disc(x, 73, 6, WHITE)
            pen.line(44, 57, 38, 73, 43, 62, 56, 62, 51, 73, 43, 62, 56, 62, 62, 73, width=2)
        case 30:
            for dx, dy in ((0, 16), (14, 8), (14, -8)):
                pen.line(50 - dx, 65 - dy, 50 + dx, 65 + dy, width=3)
        case 31:
            pen.line(45, 62, 59, 69, width=8)
            pen.line(39, 58, 45, 56, 45, 62, 35, 69, 38, 73, width=3)
            pen.line(59, 69, 63, 75, 70, 80, width=3)
            pen.line(44, 48, 45, 56, 52, 48, width=2)


def _walker(pen: Pen, x: float, y: float, size: float) -> None:
    pen.disc(x, y, 3.5 * size)
    for limb in ((0, 5, 0, 18), (-7, 32, 0, 18, 7, 32), (-7, 16, 0, 7, 7, 16)):
        pen.line(*[(y if index % 2 else x) + value * size for index, value in enumerate(limb)], width=4 * size)


def _mandatory(pen: Pen, label: int) -> None:
    pen.disc(50, 50, 48, BLUE)
    match label:
        case 33:
            pen.arrow(38, 82, 38, 50, 41, 42, 49, 38, 62, 38)
        case 35:
            pen.arrow(50, 86, 50, 33, width=12)
        case 36:
            pen.arrow(39, 84, 39, 30, width=10)
            pen.arrow(39, 70, 45, 60, 54, 57, 67, 57, width=10)
        case 38:
            pen.arrow(25, 25, 61, 61, width=12)
        case 40:
            for start in (0, 120, 240):
                angles = [math.radians(start - step) for step in range(0, 70, 10)]
                pen.arrow(*[50 + 28 * wave(angle) for angle in angles for wave in (math.cos, math.sin)], width=8)
