"""Numbers as spreadsheets write them in different countries."""

import re
from dataclasses import dataclass, field

_GROUPED = re.compile(
    r"(?P<whole>[-+]?[1-9]\d{0,2}(?P<mark>[.,'’ \u00a0\u202f])\d{3}(?:(?P=mark)\d{3})*)"
    r"(?P<fraction>(?!(?P=mark))[.,]\d+)?"
)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_OTHER = {".": ",", ",": "."}


def has_decimal_point(text: str) -> bool:
    """Whether it is a number with a point that cannot mark thousands."""
    return bool(re.fullmatch(r"\s*[-+]?\d*\.\d+\s*", text)) and not _EITHER.fullmatch(text.strip())


@dataclass
class Numerals:
    """Reads the numbers of one file, which may have decimal points or commas, but not both.

    Attributes:
        commas_expected: Spreadsheets separate fields by semicolons where the comma is decimal.
    """

    commas_expected: bool = False
    _first_with: dict[str, str] = field(default_factory=dict)

    def read(self, text: str) -> float:
        """Raises ValueError, whose text says why."""
        written = text.strip().replace("−", "-")
        is_unclear = bool(_EITHER.fullmatch(written))
        if is_unclear and ("," in written) != self.commas_expected:
            name, usual = ("point", ",") if self.commas_expected else ("comma", ".")
            raise ValueError(
                f"whose {name} may be decimal or mark thousands. Write 1{usual}234 or 1234"
            )
        plain, implied = written, ""
        if not is_unclear and (grouped := _GROUPED.fullmatch(written)):
            plain = grouped["whole"].replace(grouped["mark"], "") + (grouped["fraction"] or "")
            implied = _OTHER.get(grouped["mark"], "")
        try:
            # Python itself would read 1_0 as ten.
            number = float(plain.replace(",", ".").replace("_", "?"))
        except ValueError:
            raise ValueError("not a finite number such as 1.5. Fix or remove the row") from None
        for mark, other in _OTHER.items():
            if mark in plain + implied and other in self._first_with:
                raise ValueError(
                    f"but the file also has {self._first_with[other]!r}, so one of the marks may "
                    "be for thousands. Use one decimal mark, and none for thousands"
                )
            if mark in plain + implied:
                self._first_with.setdefault(mark, written)
        return number
