"""Parses numbers as spreadsheets write them in different countries."""

import re
from dataclasses import dataclass, field

_GROUPED = re.compile(
    r"(?P<whole>[-+]?[1-9]\d{0,2}(?P<mark>[.,'’ \u00a0\u202f])\d{3}(?:(?P=mark)\d{3})*)"
    r"(?P<fraction>(?!(?P=mark))[.,]\d+)?"
)
_UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # The mark may be decimal or for thousands.
_OTHER_MARK = {".": ",", ",": "."}


def has_decimal_point(text: str) -> bool:
    """Returns whether `text` is a number whose point cannot be a thousands separator."""
    text = text.strip()
    return bool(re.fullmatch(r"[-+]?\d*\.\d+", text)) and not _UNCLEAR.fullmatch(text)


@dataclass
class Numerals:
    """Reads the numbers of one file, which may have decimal points or commas, but not both.

    Attributes:
        commas_expected: Whether `1,234` is a decimal, as in a file with semicolons as delimiters.
    """

    commas_expected: bool = False
    _first_use: dict[str, str] = field(default_factory=dict)

    def read(self, text: str) -> float:
        """Returns the number, or raises a ValueError whose message says what is wrong."""
        written = text.strip().replace("−", "-")
        is_unclear = bool(_UNCLEAR.fullmatch(written))
        if is_unclear and ("," in written) != self.commas_expected:
            name, usual = ("point", ",") if self.commas_expected else ("comma", ".")
            raise ValueError(
                f"whose {name} may be decimal or mark thousands. Write 1{usual}234 or 1234"
            )
        plain, implied = written, ""
        if not is_unclear and (grouped := _GROUPED.fullmatch(written)):
            plain = grouped["whole"].replace(grouped["mark"], "") + (grouped["fraction"] or "")
            implied = _OTHER_MARK.get(grouped["mark"], "")
        try:
            # Python itself would read 1_0 as ten.
            number = float(plain.replace(",", ".").replace("_", "?"))
        except ValueError:
            raise ValueError("not a finite number such as 1.5. Fix or remove the row") from None
        for mark, other in _OTHER_MARK.items():
            if mark in plain + implied and other in self._first_use:
                raise ValueError(
                    f"but the file also has {self._first_use[other]!r}, so one of the marks may "
                    "be for thousands. Use one decimal mark, and none for thousands"
                )
            if mark in plain + implied:
                self._first_use.setdefault(mark, written)
        return number
